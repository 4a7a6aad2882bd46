package children_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/test/random"
	"github.com/setpoint/setpoint/reconcile/children"
)

// BenchmarkSync is for profiles. It checks a Deployment that is right, with and without a memory of it.
func BenchmarkSync(b *testing.B) {
	ctx, kube, want := b.Context(), fake.NewClientset(), random.Deployment(rand.New(rand.NewPCG(2, 0)))
	kube.PrependReactor("create", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		action.(k8stesting.CreateAction).GetObject().(*appsv1.Deployment).ResourceVersion = "1"
		return false, nil, nil
	})
	objects := informer.New(kube.AppsV1().Deployments, informer.Options{})
	go func() { _ = objects.Run(ctx) }()
	set, err := children.New(objects, children.Options{Kind: deploymentKind, Owner: configKind})
	require.NoError(b, err)
	require.NoError(b, objects.WaitForSync(ctx))
	require.NoError(b, set.Sync(ctx, someOwner, want))
	for name, prepare := range map[string]func(){"at rest": func() {}, "after a restart": set.Forget} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			requests := len(kube.Actions())
			for b.Loop() {
				prepare()
				require.NoError(b, set.Sync(ctx, someOwner, want))
			}
			require.Len(b, kube.Actions(), requests)
		})
	}
}

// BenchmarkOf reads one owner's child, among the objects of few or many namespaces.
func BenchmarkOf(b *testing.B) {
	for _, count := range []int{10, 10_000} {
		b.Run(fmt.Sprint(count, " namespaces"), func(b *testing.B) {
			var others []runtime.Object
			for n := range count - 1 {
				others = append(others, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("n", n), Name: "web"}})
			}
			ctx, objects := b.Context(), informer.New(fake.NewClientset(others...).AppsV1().Deployments, informer.Options{})
			go func() { _ = objects.Run(ctx) }()
			set, err := children.New(objects, children.Options{Kind: deploymentKind, Owner: configKind})
			require.NoError(b, err)
			require.NoError(b, objects.WaitForSync(ctx))
			require.NoError(b, set.Sync(ctx, someOwner, &appsv1.Deployment{ObjectMeta: named("web")}))
			for b.Loop() {
				if of, err := set.Of(ctx, someOwner); len(of) != 1 {
					b.Fatal(of, err)
				}
			}
		})
	}
}
