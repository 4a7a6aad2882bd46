package children_test

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/reconciletest"
)

// In a model, the programs x and y keep Secrets with generated values for one ConfigMap, whose
// keys name them: x-1 is x's. Each program has two replicas with caches of their own, of which one leads.
// Every write is checked as it is made.
type model struct {
	*rig

	mu     sync.Mutex
	rng    *rand.Rand
	leader int
	wanted map[string]string // the ConfigMap's data, as the server has it
	values map[string]string // of each Secret that exists, as first stored
}

func (m *model) replica(c reconciletest.Clients, program string, number int) ([]reconcile.Runner, error) {
	hook := func(verb, name string, done bool) error { return m.check(program, verb, name, done) }
	cache := informer.Options{DropManagedFields: program == "y", LabelSelector: map[string]string{"x": "by=x"}[program]}
	configs := informer.New(c.Kube.CoreV1().ConfigMaps, informer.Options{})
	secrets := informer.New(func(namespace string) hookedClient { return hookedClient{c.Kube.CoreV1().Secrets(namespace), hook} }, cache)
	set, setErr := children.New(secrets, children.Options{Kind: secretKind, Owner: configKind, Name: program})
	controller, err := reconcile.New(fmt.Sprint(program, number), reconcile.For(configs, func(ctx context.Context, req *reconcile.Request, cm *corev1.ConfigMap) error {
		if req.RequeueAfter(3 * time.Second); !m.leads(number) {
			return nil
		}
		existing, err := set.Of(ctx, cm)
		if err != nil {
			return err
		}
		var want []*corev1.Secret
		for _, name := range slices.Sorted(maps.Keys(cm.Data)) {
			s := secret(name, cryptorand.Text())
			if n := slices.IndexFunc(existing, func(s *corev1.Secret) bool { return s.Name == name }); n >= 0 {
				s = secret(name, string(existing[n].Data["value"]))
			}
			if s.Labels = map[string]string{"by": program, "note": cm.Data[name]}; strings.HasPrefix(name, program) {
				want = append(want, s)
			}
		}
		time.Sleep(300 * time.Millisecond) // so that events come between Of and Sync, and the lead may have passed
		return set.Sync(ctx, cm, want...)
	}), reconcile.Options{Sources: []informer.Source{configs.Changes()}})
	return []reconcile.Runner{configs, secrets, controller}, errors.Join(setErr, err)
}

func (m *model) leads(number int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leader == number
}

// check judges a write that the server has made, and loses some requests and replies.
func (m *model) check(program, verb, name string, done bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if done {
		assert.True(m.t, strings.HasPrefix(name, program) && name != "x-theirs", "%s wrote %s", program, name)
		if verb == "delete" {
			assert.NotContains(m.t, m.wanted, name, "a wanted child was deleted")
			delete(m.values, name)
		} else if s, err := m.Kube.CoreV1().Secrets("shop").Get(context.Background(), name, metav1.GetOptions{}); verb == "create" && err == nil {
			m.values[name] = string(s.Data["value"])
		} else if value, known := m.values[name]; known && err == nil {
			assert.Equal(m.t, value, string(s.Data["value"]), "the generated value of %s has changed", name)
		}
	}
	if m.rng != nil && m.rng.IntN(6) == 0 {
		return apierrors.NewTimeoutError("lost", 0)
	}
	return nil
}

func (m *model) edit(change func(data map[string]string)) *corev1.ConfigMap {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m.wanted)
	var pairs []string
	for name, note := range m.wanted {
		pairs = append(pairs, name+"="+note)
	}
	return m.own(pairs...)
}

// restoreAll makes everything anew, as a backup tool does.
func (m *model) restoreAll() {
	list, err := m.Kube.CoreV1().Secrets("shop").List(m.t.Context(), metav1.ListOptions{})
	require.NoError(m.t, err)
	require.NoError(m.t, m.Kube.CoreV1().ConfigMaps("shop").Delete(m.t.Context(), "web", metav1.DeleteOptions{}))
	for _, s := range list.Items {
		m.remove(s.Name)
		m.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: s.Name, Labels: s.Labels, Annotations: s.Annotations}, Data: s.Data})
	}
	m.edit(func(map[string]string) {})
}

func TestNoWriteOfTwoProgramsDoesHarm(t *testing.T) {
	for seed := range seeds.Count(6, 500) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			reconciletest.Test(t, func(t *testing.T, h *reconciletest.Harness) { runModel(t, h, seed) })
		})
	}
}

func runModel(t *testing.T, h *reconciletest.Harness, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	m := &model{rig: &rig{t: t, Harness: h}, rng: rand.New(rand.NewPCG(seed, 1)), wanted: map[string]string{}, values: map[string]string{}}
	m.addStranger("x-theirs", *metav1.NewControllerRef(m.own(), configKind))
	h.Start(func(c reconciletest.Clients) (all []reconcile.Runner, _ error) {
		for n := range 4 {
			parts, err := m.replica(c, []string{"x", "y"}[n/2], n%2)
			if all = append(all, parts...); err != nil {
				return nil, err
			}
		}
		return all, nil
	})
	for range 60 {
		name := fmt.Sprint([]string{"x-", "y-"}[rng.IntN(2)], rng.IntN(3))
		switch rng.IntN(14) {
		case 0, 1, 2, 3:
			m.edit(func(data map[string]string) { data[name] = fmt.Sprint(rng.IntN(3)) })
		case 4, 5, 6:
			m.edit(func(data map[string]string) { delete(data, name) })
		case 7, 8, 9:
			h.DelayWatch([]string{"configmaps", "secrets"}[rng.IntN(2)], time.Duration(rng.IntN(8))*time.Second)
		case 10, 11:
			m.mu.Lock()
			m.leader = 1 - m.leader
			m.mu.Unlock()
		case 12:
			h.Restart()
		case 13:
			h.Stop()
			m.restoreAll()
			h.Restart()
		}
		h.Advance(time.Duration(rng.IntN(2000))*time.Millisecond + time.Microsecond) // never at the very instant of a run
	}
	m.mu.Lock()
	m.rng = nil
	m.mu.Unlock()
	h.Advance(5 * time.Minute)
	owner := m.edit(func(map[string]string) {})
	for name, note := range m.wanted {
		assert.Equal(t, note, m.get(name).Labels["note"])
		assert.True(t, metav1.IsControlledBy(m.get(name), owner))
	}
	assert.Equal(t, "theirs", string(m.get("x-theirs").Data["value"]))
	assert.Greater(t, len(h.Writes()), 5)
}
