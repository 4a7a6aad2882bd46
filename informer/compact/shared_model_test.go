package compact_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	goruntime "runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/informer/compact"
	"github.com/setpoint/setpoint/internal/test/seeds"
)

// A podServer is a ListerWatcher whose Pods the test edits.
type podServer struct {
	streams  bool
	pageSize int // what a limit is lowered to

	mu          sync.Mutex
	pods        map[string]*corev1.Pod
	version     int
	events      *watch.RaceFreeFakeWatcher
	expirePages int // so many requests for a later page fail
}

func (s *podServer) IsWatchListSemanticsUnSupported() bool { return !s.streams }

func (s *podServer) List(opts metav1.ListOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if opts.Continue != "" && s.expirePages > 0 {
		s.expirePages--
		return nil, apierrors.NewResourceExpired("the pages took too long")
	}
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}}
	for _, name := range slices.Sorted(maps.Keys(s.pods)) {
		// As a server's watch cache does, it ignores the limit if it is given a version.
		if opts.Limit > 0 && opts.ResourceVersion == "" && len(list.Items) == s.pageSize {
			list.Continue = name
			break
		}
		if name >= opts.Continue {
			list.Items = append(list.Items, *s.pods[name].DeepCopy())
		}
	}
	return list, nil
}

func (s *podServer) Watch(opts metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = watch.NewRaceFreeFake()
	if opts.SendInitialEvents != nil {
		for _, pod := range s.pods {
			s.events.Add(pod.DeepCopy())
		}
		s.events.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: strconv.Itoa(s.version), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
	}
	return s.events, nil
}

// edit changes or deletes a Pod at random. One event in four is lost.
func (s *podServer) edit(random *rand.Rand) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	number := random.IntN(8)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: strconv.Itoa(number % 2), Name: fmt.Sprint("p", number), GenerateName: "p", ResourceVersion: strconv.Itoa(s.version),
			Labels: map[string]string{"tier": strconv.Itoa(random.IntN(2))},
		},
		Spec: corev1.PodSpec{Hostname: "for the transform", NodeName: strconv.Itoa(random.IntN(2))},
	}
	event := watch.Modified
	if s.pods[pod.Name] != nil && random.IntN(3) == 0 {
		event = watch.Deleted
		delete(s.pods, pod.Name)
	} else {
		s.pods[pod.Name] = pod
	}
	if lost := random.IntN(4) == 0; !lost && s.events != nil {
		s.events.Action(event, pod.DeepCopy())
	}
}

// wrappedPod is a Pod as a transform may return it, in a type that cannot be packed.
type wrappedPod struct{ *corev1.Pod }

func podIn(item any) *corev1.Pod {
	if wrapped, ok := item.(wrappedPod); ok {
		return wrapped.Pod
	}
	return item.(*corev1.Pod)
}

func transformPod(item any) (any, error) {
	pod := podIn(item)
	pod.Spec.Hostname = ""
	if pod.Name == "p7" {
		return wrappedPod{pod}, nil
	}
	return pod, nil
}

// An observer writes down all that an informer shows to a program.
type observer struct {
	t        *testing.T
	informer cache.SharedIndexInformer
	handlers []cache.ResourceEventHandlerRegistration

	mu   sync.Mutex
	seen map[string][]string // by who saw it and the object's key, since only that order is promised
}

func (o *observer) see(who string, items ...any) {
	key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(items[0])
	if err != nil {
		key = err.Error()
	}
	var text string
	for _, item := range items {
		data, err := json.Marshal(item)
		text += fmt.Sprintf("%T %s %v ", item, data, err)
		if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			text += fmt.Sprintf("%T", tombstone.Obj)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen[who+" "+key] = append(o.seen[who+" "+key], text)
}

func (o *observer) addHandler(way int) {
	who := fmt.Sprint("handler ", len(o.handlers))
	h := cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(item any, initial bool) { o.see(who, item, "added", initial) },
		UpdateFunc: func(before, after any) { o.see(who, before, after) },
		DeleteFunc: func(item any) { o.see(who, item, "deleted") },
	}
	registration, err := []func() (cache.ResourceEventHandlerRegistration, error){
		func() (cache.ResourceEventHandlerRegistration, error) { return o.informer.AddEventHandler(h) },
		func() (cache.ResourceEventHandlerRegistration, error) {
			return o.informer.AddEventHandlerWithResyncPeriod(h, 0)
		},
		func() (cache.ResourceEventHandlerRegistration, error) {
			return o.informer.AddEventHandlerWithOptions(h, cache.HandlerOptions{ResyncPeriod: new(2 * resyncPeriod)})
		},
	}[way]()
	require.NoError(o.t, err)
	o.handlers = append(o.handlers, registration)
}

// readAll reads through each method of the indexer.
func (o *observer) readAll() {
	indexer := o.informer.GetIndexer()
	seeAll := func(who string, items []any, err error) {
		require.NoError(o.t, err)
		for _, item := range items {
			o.see(who, item)
		}
	}
	seeAll("List", o.informer.GetStore().List(), nil)
	probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "1", Name: "p1"}, Spec: corev1.PodSpec{NodeName: "0"}}
	for name := range indexer.GetIndexers() {
		items, err := indexer.ByIndex(name, "1")
		seeAll("ByIndex "+name, items, err)
		items, err = indexer.Index(name, probe)
		seeAll("Index "+name, items, err)
	}
	for _, key := range append(indexer.ListKeys(), "absent") {
		item, exists, err := indexer.GetByKey(key)
		o.see("GetByKey", item, exists, err, indexer.LastStoreSyncResourceVersion())
	}
	item, exists, err := indexer.Get(probe)
	o.see("Get", item, exists, err)
}

const resyncPeriod = 1000 * time.Hour // so long that the random waits before a relist never add up to it

type newInformer func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer

// history returns what the informer showed in each step of a random history.
func history(t *testing.T, seed uint64, build newInformer) (steps []map[string][]string) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(seed, 0))
		server := &podServer{streams: seed%2 == 0, pageSize: 2, pods: map[string]*corev1.Pod{}, version: 1}
		for range 6 {
			server.edit(random)
		}
		byNode := func(item any) ([]string, error) { return []string{podIn(item).Spec.NodeName}, nil }
		objects := build(server, &corev1.Pod{}, resyncPeriod, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc, "node": byNode})
		require.NoError(t, objects.SetTransform(transformPod))
		o := &observer{t: t, informer: objects, seen: map[string][]string{}}
		o.addHandler(0)
		go objects.RunWithContext(t.Context())
		synctest.Wait()
		require.Error(t, objects.SetTransform(nil), "it has started")

		for step := range 30 {
			switch random.IntN(12) {
			case 0:
				o.addHandler(random.IntN(3))
			case 1:
				require.NoError(t, objects.RemoveEventHandler(o.handlers[random.IntN(len(o.handlers))]))
			case 2:
				add := []func(cache.Indexers) error{objects.AddIndexers, objects.GetIndexer().AddIndexers}[random.IntN(2)]
				require.NoError(t, add(cache.Indexers{strconv.Itoa(step): byNode}))
			case 3:
				time.Sleep(resyncPeriod + 2*time.Minute)
			case 4, 5:
				server.mu.Lock()
				server.expirePages = random.IntN(2)
				server.events.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
				server.mu.Unlock()
				time.Sleep(2 * time.Minute) // past the longest back-off
			default:
				server.edit(random)
			}
			synctest.Wait()
			if random.IntN(10) == 0 {
				goruntime.GC() // so that later reads have to unpack
			}
			o.readAll()
			o.mu.Lock()
			steps, o.seen = append(steps, o.seen), map[string][]string{}
			o.mu.Unlock()
		}
	})
	return steps
}

func TestModelThePackedInformerShowsWhatTheStockOneDoes(t *testing.T) {
	for seed := range seeds.Count(30, 1000) {
		want, got := history(t, seed, cache.NewSharedIndexInformer), history(t, seed, compact.NewSharedIndexInformer)
		for step := range want {
			require.NotEmpty(t, want[step])
			require.Equal(t, want[step], got[step], "seed %d, step %d", seed, step)
		}
	}
}
