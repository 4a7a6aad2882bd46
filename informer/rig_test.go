package informer_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/setpoint/setpoint/informer"
)

var podsResource = corev1.Resource("pods")

// server is a client for the Pods of one namespace, whose watch a test can hold
// back event by event, and break.
type server struct {
	mu       sync.Mutex
	version  int
	pods     map[string]*corev1.Pod
	log      []transition
	held     bool // events wait for deliver
	watcher  *watcher
	lists    []metav1.ListOptions
	listErr  error
	watchErr error
	stream   func() (watch.Interface, error) // answers a streaming list; nil makes this a fake
	inFlight func()                          // runs between a write and its reply
}

type transition struct {
	version       int
	before, after *corev1.Pod
}

type watcher struct {
	*watch.FakeWatcher
	server *server
	opts   metav1.ListOptions
	at     int
}

// Stop holds the server's lock, because the informer may end a watch while an event is being sent.
func (w *watcher) Stop() {
	w.server.locked(func() {
		if w.server.watcher == w {
			w.server.watcher = nil
		}
		w.FakeWatcher.Stop()
	})
}

func newServer(pods ...*corev1.Pod) *server {
	s := &server{version: 10, pods: map[string]*corev1.Pod{}}
	for _, p := range pods {
		s.put(p)
	}
	return s
}

func (s *server) client(string) *server                 { return s }
func (s *server) IsWatchListSemanticsUnSupported() bool { return s.stream == nil }

func (s *server) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func selects(opts metav1.ListOptions, p *corev1.Pod) bool {
	byLabel, _ := labels.Parse(opts.LabelSelector)
	return p != nil && byLabel.Matches(labels.Set(p.Labels)) &&
		fields.ParseSelectorOrDie(opts.FieldSelector).Matches(fields.Set{"metadata.name": p.Name, "spec.nodeName": p.Spec.NodeName})
}

func (s *server) List(_ context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lists = append(s.lists, opts)
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}}
	for _, name := range slices.Sorted(maps.Keys(s.pods)) {
		if selects(opts, s.pods[name]) {
			list.Items = append(list.Items, *s.pods[name].DeepCopy())
		}
	}
	return list, s.listErr
}

func (s *server) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if opts.SendInitialEvents != nil {
		return s.stream()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchErr != nil {
		return nil, s.watchErr
	}
	at, err := strconv.Atoi(opts.ResourceVersion)
	s.watcher = &watcher{watch.NewFakeWithChanSize(1000, false), s, opts, at}
	s.flush()
	return s.watcher, err
}

func (s *server) flush() {
	if !s.held {
		s.send(len(s.log))
	}
}

func (s *server) send(n int) {
	w := s.watcher
	for _, t := range s.log {
		if w == nil || n == 0 || t.version <= w.at {
			continue
		}
		n, w.at = n-1, t.version
		switch was, is := selects(w.opts, t.before), selects(w.opts, t.after); {
		case was && is:
			w.Modify(t.after.DeepCopy())
		case is:
			w.Add(t.after.DeepCopy())
		case was:
			last := t.before.DeepCopy()
			last.ResourceVersion = strconv.Itoa(t.version)
			w.Delete(last)
		}
	}
}

func (s *server) hold() { s.locked(func() { s.held = true }) }

func (s *server) deliver(n int) {
	s.locked(func() { s.send(n) })
	synctest.Wait()
}

func (s *server) bookmark() {
	s.locked(func() {
		if w := s.watcher; w != nil {
			w.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(w.at)}})
		}
	})
	synctest.Wait()
}

// expire drops the watch and its undelivered events, so the informer must relist.
func (s *server) expire() {
	s.locked(func() {
		if s.watcher != nil {
			s.watcher.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
			s.watcher = nil
		}
	})
}

func (s *server) commit(name string, after *corev1.Pod) {
	s.version++
	s.log = append(s.log, transition{s.version, s.pods[name], after})
	if after == nil {
		delete(s.pods, name)
	} else {
		after.ResourceVersion = strconv.Itoa(s.version)
		s.pods[name] = after
	}
	s.flush()
}

// put creates or replaces a Pod, as someone else would.
func (s *server) put(p *corev1.Pod) *corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	p = p.DeepCopy()
	old := s.pods[p.Name]
	if old == nil {
		p.UID = types.UID(fmt.Sprint("uid-", s.version+1))
	} else {
		p.UID, p.DeletionTimestamp = old.UID, old.DeletionTimestamp
	}
	if p.DeletionTimestamp != nil && len(p.Finalizers) == 0 {
		s.commit(p.Name, nil)
		p.ResourceVersion = old.ResourceVersion
		return p
	}
	s.commit(p.Name, p)
	return p.DeepCopy()
}

func (s *server) get(name string) *corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pods[name].DeepCopy()
}

func (s *server) remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p := s.pods[name].DeepCopy(); {
	case p == nil || p.DeletionTimestamp != nil:
	case len(p.Finalizers) == 0:
		s.commit(name, nil)
	default:
		p.DeletionTimestamp = new(metav1.Now())
		s.commit(name, p)
	}
}

func (s *server) reply(p *corev1.Pod) (*corev1.Pod, error) {
	if s.inFlight != nil {
		s.inFlight()
	}
	return p, nil
}

func (s *server) Create(_ context.Context, p *corev1.Pod, _ metav1.CreateOptions) (*corev1.Pod, error) {
	if s.get(p.Name) != nil {
		return nil, apierrors.NewAlreadyExists(podsResource, p.Name)
	}
	return s.reply(s.put(p))
}

func (s *server) Update(_ context.Context, p *corev1.Pod, opts metav1.UpdateOptions) (*corev1.Pod, error) {
	if old := s.get(p.Name); old == nil || old.ResourceVersion != p.ResourceVersion {
		return nil, apierrors.NewConflict(podsResource, p.Name, assert.AnError)
	}
	if len(opts.DryRun) > 0 {
		return p.DeepCopy(), nil
	}
	return s.reply(s.put(p))
}

func (s *server) Delete(_ context.Context, name string, opts metav1.DeleteOptions) error {
	if old := s.get(name); old == nil || opts.Preconditions != nil && *opts.Preconditions.UID != old.UID {
		return apierrors.NewConflict(podsResource, name, assert.AnError)
	}
	s.remove(name)
	_, err := s.reply(nil)
	return err
}

func (s *server) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*corev1.Pod, error) {
	return nil, apierrors.NewMethodNotSupported(podsResource, "patch")
}

func pod(name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
	for _, edit := range edits {
		edit(p)
	}
	return p
}

func labelled(value string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Labels = map[string]string{"app": value} }
}

func ownedBy(apiVersion, kind, name string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, Controller: new(true)}}
	}
}

func key(name string) informer.Key { return informer.Key{Namespace: "ns", Name: name} }

func names[T metav1.Object](objs []T) (names []string) {
	for _, obj := range objs {
		names = append(names, obj.GetName())
	}
	return names
}

// background runs f until the test ends, and returns a way to read its log.
func background(t *testing.T, f func(context.Context) error) (log func() string) {
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
	done := make(chan error)
	go func() { done <- f(klog.NewContext(t.Context(), logger)) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	synctest.Wait()
	return logger.GetSink().(ktesting.Underlier).GetBuffer().String
}

func (s *server) start(t *testing.T, opts informer.Options) *informer.Informer[*corev1.Pod] {
	pods := informer.New(s.client, opts)
	background(t, pods.Run)
	require.NoError(t, pods.WaitForSync(t.Context()))
	return pods
}

// triggers collects what a source adds.
type triggers struct {
	mu  sync.Mutex
	all []informer.Trigger
	log func() string
}

func listen(t *testing.T, source informer.Source) *triggers {
	got := &triggers{}
	got.log = background(t, func(ctx context.Context) error { return source.Run(ctx, informer.Sink{Add: got.add}) })
	return got
}

func (r *triggers) add(t informer.Trigger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = append(r.all, t)
}

// take returns the triggers since the last call, as "key reason".
func (r *triggers) take() (lines []string) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.all {
		line := t.Key.String() + " " + t.Reason
		if t.Background {
			line += " (background)"
		}
		lines = append(lines, line)
	}
	r.all = nil
	return lines
}
