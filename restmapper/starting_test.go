package restmapper_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/discovery"

	"github.com/setpoint/setpoint/restmapper"
)

var starting = map[string]reply{"/readyz": {http.StatusInternalServerError, "[+]ping ok\n[-]poststarthook/crd-informer-synced failed: reason withheld\n"}}

func TestStartingServerIsAnOutage(t *testing.T) {
	bothForms(t, func(t *testing.T, s *server) {
		s.install(widget)
		m := s.mapper(t, unlimited)
		expect(t, m, widget, found)

		s.remove(widget)
		s.setReplies(starting)
		expect(t, s.mapper(t, unlimited), widget, outage)
		for range 2 {
			expect(t, m, absent, outage)
			expect(t, m, widget, found)
		}

		s.setReplies(nil)
		expect(t, m, absent, noMatch)
		expect(t, m, widget, noMatch)
	})
}

func TestReplyFromDuringTheStartIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(widget)
		m := s.mapper(t, unlimited)
		expect(t, m, widget, found)

		s.remove(widget)
		release := s.hold()
		m.Reset()
		go expect(t, m, widget, found)
		synctest.Wait()
		s.install(widget) // the server is ready by the time that /readyz is asked
		release()
		synctest.Wait()
	})
}

func TestServerThatIsNotKnownToBeStartingIsBelieved(t *testing.T) {
	for _, readyz := range []reply{{403, "forbidden"}, {404, ""}, {500, "[-]etcd failed\n[+]poststarthook/crd-informer-synced ok\n"}} {
		s := newServer()
		s.setReplies(map[string]reply{"/readyz": readyz})
		expect(t, s.mapper(t, unlimited), absent, noMatch)
	}
}

// halfStub panics in every method, as a stub does in those that it leaves out.
type halfStub struct {
	discovery.CachedDiscoveryInterface
}

func TestPanicInTheStartCheckIsAnOutage(t *testing.T) {
	expect(t, restmapper.New(halfStub{}, unlimited), pod, outage)
}
