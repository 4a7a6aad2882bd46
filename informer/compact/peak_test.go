package compact_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/informer"
)

const pages, perPage = 4, 50

// A pager lists in pages. Every object has changed in every list.
type pager struct {
	feed[*corev1.ConfigMap]
	lists int
}

func (p *pager) List(_ context.Context, opts metav1.ListOptions) (kruntime.Object, error) {
	page, _ := strconv.Atoi(opts.Continue)
	if page == 0 {
		p.lists++
		p.FakeWatcher = watch.NewFake()
	}
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: fmt.Sprint(p.lists)}}
	for n := range perPage {
		list.Items = append(list.Items, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint(page, "-", n), ResourceVersion: list.ResourceVersion}})
	}
	if page+1 < pages {
		list.Continue = fmt.Sprint(page + 1)
	}
	return list, nil
}

func TestNoListHoldsAllObjectsUnpacked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []weak.Pointer[corev1.ConfigMap]
		calls, mostAlive := 0, 0
		see := func(cm *corev1.ConfigMap) {
			seen = append(seen, weak.Make(cm))
			if calls++; calls%(perPage-1) == 0 {
				runtime.GC()
				seen = slices.DeleteFunc(seen, func(p weak.Pointer[corev1.ConfigMap]) bool { return p.Value() == nil })
				mostAlive = max(mostAlive, len(seen))
			}
		}
		client := &pager{}
		configs := informer.New(func(string) *pager { return client }, informer.Options{
			Store: packingAll, Transform: func(obj metav1.Object) { see(obj.(*corev1.ConfigMap)) },
		})
		configs.NewIndex(func(cm *corev1.ConfigMap) []string { see(cm); return []string{cm.ResourceVersion} })
		edits := configs.Changes(func(before, after *corev1.ConfigMap) bool { see(before); see(after); return false })
		go func() { assert.NoError(t, configs.Run(t.Context())) }()
		require.NoError(t, configs.WaitForSync(t.Context()))
		go func() { assert.NoError(t, edits.Run(t.Context(), informer.Sink{Add: func(informer.Trigger) {}})) }()
		synctest.Wait()

		client.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		time.Sleep(10 * time.Second) // of the bubble's clock, past the back-off
		synctest.Wait()
		require.Equal(t, 2, client.lists)
		require.Equal(t, 7*pages*perPage, calls, "2 for each object in the first list, and 5 in the second")
		assert.Less(t, mostAlive, 10)
	})
}
