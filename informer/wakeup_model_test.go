package informer_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/seeds"
	"github.com/setpoint/setpoint/reconcile"
)

var (
	ownerNames = []string{"o1", "o2"}
	worldNames = []string{"o1", "o2", "c1", "c2", "c3"}
)

// A world is a controller of two owners and their children, and everything that can
// happen around it. One seed decides each choice.
type world struct {
	*server
	t        *testing.T
	pods     *informer.Informer[*corev1.Pod]
	children func(ctx context.Context, owner string) ([]*corev1.Pod, error)
	writing  sync.Mutex // makes the server's check and write one step

	mu      sync.Mutex
	random  *rand.Rand
	quiet   bool // runs write nothing and ask for nothing
	sent    map[string]int
	running map[string]bool
	last    map[string]view
	closed  bool // the gate
	cancels []context.CancelFunc
	onOpen  func(func(informer.Key) bool)
}

// A view is what a run knew when it ended: what it read, changed by its own writes.
type view struct {
	versions map[string]string // of the owner and its living children; empty if there is no owner
	outside  int               // how many triggers had been sent by hand
	again    bool              // it asked for another run, or was interrupted
}

func (w *world) roll(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

func (w *world) pause() { time.Sleep(time.Duration(w.roll(3)) * 7 * time.Millisecond) }

func (w *world) Update(ctx context.Context, p *corev1.Pod, opts metav1.UpdateOptions) (*corev1.Pod, error) {
	defer w.pause() // the reply is late
	w.writing.Lock()
	defer w.writing.Unlock()
	return w.server.Update(ctx, p, opts)
}

func (w *world) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	defer w.pause()
	w.writing.Lock()
	defer w.writing.Unlock()
	return w.server.Delete(ctx, name, opts)
}

// Patch changes nothing, and so answers with the version of whoever wrote last.
func (w *world) Patch(_ context.Context, name string, _ types.PatchType, _ []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Pod, error) {
	defer w.pause()
	if p := w.get(name); p != nil {
		return p, nil
	}
	return nil, apierrors.NewNotFound(podsResource, name)
}

func (w *world) Enter(ctx context.Context, _ informer.Key) (context.Context, func(), bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, nil, false
	}
	ctx, cancel := context.WithCancel(ctx)
	w.cancels = append(w.cancels, cancel)
	return ctx, cancel, true
}

func (w *world) OnOpen(f func(func(informer.Key) bool)) func() {
	w.onOpen = f
	return func() {}
}

func (w *world) setGate(closed bool) {
	w.mu.Lock()
	opens := w.closed && !closed
	w.closed = closed
	for n := 0; closed && n < len(w.cancels); n++ {
		w.cancels[n]()
	}
	w.mu.Unlock()
	if opens {
		w.onOpen(func(informer.Key) bool { return true })
	}
}

func ownerOf(p *corev1.Pod) []string {
	if ref := metav1.GetControllerOf(p); ref != nil {
		return []string{ref.Name}
	}
	return nil
}

func giveTo(p *corev1.Pod, owner string) {
	ownedBy("v1", "Pod", owner)(p)
	p.Labels["owner"] = owner
}

func (w *world) reconcile(ctx context.Context, req *reconcile.Request) (err error) {
	name := req.Key.Name
	if name[0] != 'o' {
		return nil
	}
	w.mu.Lock()
	assert.False(w.t, w.running[name], "%s runs twice at once", name)
	w.running[name] = true
	seen, quiet := view{versions: map[string]string{}, outside: w.sent[name]}, w.quiet
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		_, requeued := req.Requeued()
		seen.again = ctx.Err() != nil || !reconcile.IsFatal(err) && (err != nil || requeued)
		w.running[name], w.last[name] = false, seen
	}()

	owner, err := w.pods.Get(req.Key)
	if apierrors.IsNotFound(err) {
		return nil
	}
	children, err := w.children(ctx, name)
	assert.NoError(w.t, err)
	seen.versions = versionsOf(owner, children)
	w.pause()
	if !quiet {
		w.writeSomething(ctx, owner, seen.versions)
		w.pause()
	}
	switch roll := w.roll(8); {
	case roll == 0 && !quiet:
		return errors.New("again")
	case roll == 1 && !quiet:
		req.RequeueAfter(time.Duration(w.roll(3)) * time.Second)
		return nil
	case roll < 4:
		return nil
	}
	return reconcile.Fatal(errors.New("for good"))
}

func versionsOf(owner *corev1.Pod, children []*corev1.Pod) map[string]string {
	versions := map[string]string{owner.Name: owner.ResourceVersion}
	for _, child := range children {
		if child.DeletionTimestamp == nil {
			versions[child.Name] = child.ResourceVersion
		}
	}
	return versions
}

// writeSomething updates the owner, adopts a child, deletes either, or patches either to no effect.
func (w *world) writeSomething(ctx context.Context, owner *corev1.Pod, seen map[string]string) {
	p, err := w.pods.Get(key([]string{owner.Name, "c1", "c2", "c3"}[w.roll(4)]))
	if err != nil || p.DeletionTimestamp != nil {
		return
	}
	switch roll := w.roll(6); {
	case roll == 3: // it does not look at the reply, so it learns nothing
		_, _ = w.pods.Patch(ctx, key(p.Name), types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	case roll == 0:
		if w.roll(2) == 0 {
			p = pod(p.Name) // by its key alone
		}
		if w.pods.Delete(ctx, p, metav1.DeleteOptions{}) == nil && p.Name != owner.Name {
			delete(seen, p.Name)
		}
	case roll < 3:
		if p.Name == owner.Name {
			p.Status.Message += "."
		} else {
			giveTo(p, owner.Name)
		}
		if reply, err := w.pods.Update(ctx, p, metav1.UpdateOptions{}); err == nil {
			seen[reply.Name] = reply.ResourceVersion
		}
	}
}

func (w *world) step(byHand chan<- informer.Key, gated bool) {
	name, owner := worldNames[w.roll(len(worldNames))], ownerNames[w.roll(2)]
	switch op := w.roll(23); {
	case op < 7:
		p := pod(name, labelled([]string{"x", "x", "x", "z"}[w.roll(4)]))
		if name[0] == 'c' && w.roll(3) > 0 {
			giveTo(p, owner)
		}
		if w.roll(3) == 0 {
			p.Finalizers = []string{"test/hold"}
		}
		w.writing.Lock()
		w.put(p)
		w.writing.Unlock()
	case op < 8:
		w.writing.Lock()
		w.remove(name)
		w.writing.Unlock()
	case op < 13:
		w.deliver(w.roll(6))
	case op < 14:
		w.expire()
	case op < 15:
		w.bookmark()
	case op < 16:
		time.Sleep(time.Duration(w.roll(3000)) * time.Millisecond)
	case op < 17:
		w.mu.Lock()
		w.sent[owner]++
		w.mu.Unlock()
		byHand <- key(owner)
	case op < 19 && gated:
		w.setGate(op == 17)
	case op >= 20: // another writer of the status
		w.writing.Lock()
		if p := w.get(name); p != nil {
			p.Status.Reason += "."
			w.put(p)
		}
		w.writing.Unlock()
	}
	w.pause()
}

// settleAndCheck lets everything arrive, and then compares each last run with the server.
func (w *world) settleAndCheck(opts metav1.ListOptions) {
	w.mu.Lock()
	w.quiet = true
	w.mu.Unlock()
	w.setGate(false)
	time.Sleep(time.Minute)
	w.deliver(1000)
	w.bookmark()
	time.Sleep(time.Minute)
	synctest.Wait()

	list, _ := w.List(w.t.Context(), opts)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range ownerNames {
		want := map[string]string{}
		var children []*corev1.Pod
		for n := range list.Items {
			if p := &list.Items[n]; p.Labels["owner"] == name {
				children = append(children, p)
			}
		}
		if owner := w.get(name); selects(opts, owner) {
			want = versionsOf(owner, children)
		}
		last := w.last[name]
		require.True(w.t, maps.Equal(want, last.versions), "the last run of %s saw %v, and not %v", name, last.versions, want)
		require.Equal(w.t, w.sent[name], last.outside, "%s missed a trigger", name)
		require.False(w.t, last.again, "%s never got the run that it asked for", name)
	}
	w.quiet = false
}

// Once things are quiet, each key's last run has seen the final state, and no key has
// ever run twice at once. That holds for each way to follow children, through relists,
// selectors, Fatal, timers, deletions, other writers of the status, writes that change
// nothing, and a gate.
func TestWakeUpModel(t *testing.T) {
	for seed := range seeds.Count(300, 30_000) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { tryWorld(t, seed) })
		})
	}
}

func tryWorld(t *testing.T, seed uint64) {
	w := &world{
		server: newServer(pod("o1", labelled("x")), pod("o2", labelled("x"))), t: t, random: rand.New(rand.NewPCG(seed, 2)),
		sent: map[string]int{}, running: map[string]bool{}, last: map[string]view{},
	}
	opts := metav1.ListOptions{LabelSelector: []string{"", "app!=z"}[w.roll(2)]}
	w.pods = informer.New(func(string) *world { return w }, informer.Options{LabelSelector: opts.LabelSelector})
	byOwner, byHand := w.pods.NewIndex(ownerOf), make(chan informer.Key)
	sources := []informer.Source{w.pods.Changes(), informer.Channel(byHand)}
	w.children = func(_ context.Context, owner string) ([]*corev1.Pod, error) { return byOwner.List(owner) }
	switch seed % 4 {
	case 0:
		sources = append(sources, w.pods.Owners(schema.GroupKind{Kind: "Pod"}))
	case 1:
		sources = append(sources, w.pods.Map(func(_ context.Context, p *corev1.Pod) (keys []informer.Key, _ error) {
			w.pause()
			for _, owner := range ownerOf(p) {
				keys = append(keys, key(owner))
			}
			return keys, nil
		}))
	case 2:
		w.children = func(ctx context.Context, owner string) ([]*corev1.Pod, error) { return byOwner.Track(ctx).List(owner) }
	case 3:
		w.children = func(ctx context.Context, owner string) ([]*corev1.Pod, error) {
			return w.pods.Track(ctx).List("ns", labels.SelectorFromSet(labels.Set{"owner": owner}))
		}
	}
	c, err := reconcile.New("model", w.reconcile, reconcile.Options{Sources: sources, Gate: w})
	require.NoError(t, err)
	w.hold()
	background(t, func(ctx context.Context) error { return reconcile.Run(ctx, w.pods, c) })
	gated := w.roll(3) == 0
	for range 4 {
		for range 15 {
			w.step(byHand, gated)
		}
		w.settleAndCheck(opts)
	}
}
