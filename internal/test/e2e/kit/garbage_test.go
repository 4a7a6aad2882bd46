//go:build e2e

package kit_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan

	held = `finalizers: [a.example/hold]`
)

// add creates an object with these fields of metadata.
func (p *prober) add(target string, metadata ...string) *object {
	p.shown = []string{"metadata.name"}
	return p.create(target, metadataWith(metadata...))
}

// release removes the finalizer of held, which is always an object's first.
func (p *prober) release(target string) {
	client, obj, _ := p.locate(target)
	_, err := client.Patch(p.t.Context(), obj.GetName(), types.JSONPatchType, []byte(`[{"op": "remove", "path": "/metadata/finalizers/0"}]`), metav1.PatchOptions{})
	p.note("release "+target, err)
}

// survivors writes down what is left of the objects that the probe created.
//
// A real collector does not tell when it is done. So this waits until the real
// server agrees with the kit, and then gives the collector the chance to go further.
func (p *prober) survivors() {
	if p.kitAnswers != nil {
		p.await(func() bool { return p.describeSurvivors() == p.kitAnswers[len(p.answers)] })
		for range 3 {
			p.awaitOneCollection()
		}
	}
	p.note(p.describeSurvivors(), nil)
}

// awaitOneCollection creates garbage, which queues behind the collector's other
// work, and waits until it is gone.
func (p *prober) awaitOneCollection() {
	client, obj, _ := p.locate("ConfigMap garbage")
	obj.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "none", UID: types.UID(p.namespace + "-none")}})
	_, err := client.Create(p.t.Context(), obj, metav1.CreateOptions{})
	require.NoError(p.t, err)
	require.True(p.t, p.await(func() bool {
		_, err := client.Get(p.t.Context(), obj.GetName(), metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	}), "the garbage collector does not run")
}

func (p *prober) await(condition func() bool) bool {
	return wait.ExponentialBackoff(wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.2, Steps: 36}, // about a minute in all
		func() (bool, error) { return condition(), nil }) == nil
}

func (p *prober) describeSurvivors() string {
	text := "survivors:"
	for _, target := range p.created {
		client, obj, _ := p.locate(target)
		obj, err := client.Get(p.t.Context(), obj.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		require.NoError(p.t, err)
		var owners []string
		for _, ref := range obj.GetOwnerReferences() {
			owners = append(owners, strings.ReplaceAll(ref.Name, p.namespace, "NS"))
		}
		text += fmt.Sprintf("\n  %s deleting=%t finalizers=%v owners=%v", target, obj.GetDeletionTimestamp() != nil, obj.GetFinalizers(), owners)
	}
	return text
}

// deleteAndLook first lets the real collector learn of the objects. It would not
// wait for a dependent, or orphan one, that its watches have yet to deliver.
func (p *prober) deleteAndLook(target string, policy metav1.DeletionPropagation) {
	p.survivors()
	p.delete(target, policy)
	p.survivors()
}

// family creates an owner, a child and a grandchild with these fields of metadata.
func (p *prober) family(block bool, ofGrandchild ...string) {
	child := p.add("ConfigMap child", ownedBy(block, p.add("Fleet owner")))
	p.add("Secret grandchild", append(ofGrandchild, ownedBy(block, child))...)
}

var garbageProbes = probes{
	"background is the default, and cascades": func(p *prober) {
		p.family(true)
		p.add("ConfigMap stranger")
		p.deleteAndLook("Fleet owner", "")
	},
	"background waits for no dependent": func(p *prober) {
		p.family(true, held)
		p.deleteAndLook("Fleet owner", background)
	},
	"an owner with a finalizer keeps its dependents": func(p *prober) {
		p.add("ConfigMap child", ownedBy(true, p.add("Fleet owner", held)))
		p.deleteAndLook("Fleet owner", background)
		p.release("Fleet owner")
		p.survivors()
	},
	"a dependent with another owner loses only the reference": func(p *prober) {
		p.add("ConfigMap child", ownedBy(true, p.add("Fleet a"), p.add("Fleet b"), p.add("Fleet c")))
		p.deleteAndLook("Fleet a", background)
		p.deleteAndLook("Fleet b", foreground)
		p.deleteAndLook("Fleet c", background)
	},
	"an owner is found by name, and checked by UID": func(p *prober) {
		owner := p.add("Fleet owner")
		p.deleteAndLook("Fleet owner", background)
		p.add("ConfigMap of-the-gone", ownedBy(false, owner))
		again := p.add("Fleet owner")
		p.add("ConfigMap of-the-earlier", ownedBy(false, owner))
		again.SetName("misnamed")
		p.add("ConfigMap of-the-misnamed", ownedBy(false, again))
		p.survivors()
	},
	"a reference that is added later counts": func(p *prober) {
		owner := p.add("Fleet owner")
		p.add("ConfigMap adopted")
		p.add("ConfigMap released", ownedBy(true, owner))
		p.patch("ConfigMap adopted", metadataWith(ownedBy(true, owner)))
		p.patch("ConfigMap released", `metadata: {ownerReferences: null}`)
		p.deleteAndLook("Fleet owner", background)
	},
	"foreground cascades, and waits for a blocking grandchild": func(p *prober) {
		p.family(true, held)
		p.deleteAndLook("Fleet owner", foreground)
		p.release("Secret grandchild")
		p.survivors()
	},
	"foreground does not wait without blockOwnerDeletion": func(p *prober) {
		p.family(false, held)
		p.deleteAndLook("Fleet owner", foreground)
	},
	"foreground ends when the reference stops blocking": func(p *prober) {
		owner := p.add("Fleet owner")
		p.add("ConfigMap child", held, ownedBy(true, owner))
		p.deleteAndLook("Fleet owner", foreground)
		p.patch("ConfigMap child", metadataWith(ownedBy(false, owner)))
		p.survivors()
	},
	"foreground gets to a late dependent last": func(p *prober) {
		owner := p.add("Fleet owner")
		p.add("ConfigMap child", held, ownedBy(true, owner))
		p.deleteAndLook("Fleet owner", foreground)
		p.add("ConfigMap late", ownedBy(true, owner))
		p.survivors()
		p.release("ConfigMap child")
		p.survivors()
	},
	"foreground leaves the owner's other finalizers": func(p *prober) {
		p.add("ConfigMap child", ownedBy(true, p.add("Fleet owner", held)))
		p.deleteAndLook("Fleet owner", foreground)
	},
	"foreground gets through a cycle": func(p *prober) {
		second := p.add("ConfigMap second", ownedBy(true, p.add("ConfigMap first")))
		p.patch("ConfigMap first", metadataWith(ownedBy(true, second)))
		p.deleteAndLook("ConfigMap first", foreground)
	},
	"a second delete changes the policy": func(p *prober) {
		p.add("ConfigMap child", held, ownedBy(true, p.add("Fleet owner")))
		p.deleteAndLook("Fleet owner", foreground)
		p.deleteAndLook("Fleet owner", "")
		p.deleteAndLook("Fleet owner", background)
	},
	"orphan strips the references": func(p *prober) {
		p.family(true)
		p.deleteAndLook("Fleet owner", orphan)
	},
	"a finalizer chooses the policy": func(p *prober) {
		child := p.add("ConfigMap child", `finalizers: [orphan]`, ownedBy(true, p.add("Fleet owner")))
		p.add("Secret grandchild", ownedBy(true, child))
		p.deleteAndLook("Fleet owner", background)
	},
	"jobs and replication controllers orphan by default": namesOnly(func(p *prober) {
		p.add("ConfigMap a", ownedBy(true, p.create("Job a", jobSpec)))
		p.add("ConfigMap b", ownedBy(true, p.create("Job b", jobSpec)))
		p.add("ConfigMap c", ownedBy(true, p.create("ReplicationController c", `spec: {selector: {a: b}, `+podTemplate+`}`)))
		p.deleteAndLook("Job a", "")
		p.deleteAndLook("Job b", background)
		p.deleteAndLook("ReplicationController c", "")
	}),
	"a collection is deleted with a policy": func(p *prober) {
		p.family(true)
		p.survivors()
		client, _, _ := p.locate("Fleet")
		p.note("delete all", client.DeleteCollection(p.t.Context(), metav1.DeleteOptions{PropagationPolicy: new(orphan)}, metav1.ListOptions{}))
		p.survivors()
	},
	"a dry run or an unknown policy deletes nothing": func(p *prober) {
		p.family(true)
		client, _, _ := p.locate("Fleet")
		p.note("dry run", client.Delete(p.t.Context(), "owner", metav1.DeleteOptions{PropagationPolicy: new(foreground), DryRun: []string{metav1.DryRunAll}}))
		p.deleteAndLook("Fleet owner", "Sideways")
	},
	"an owner without a namespace may own anything": func(p *prober) {
		owner := p.add("Depot NS")
		p.add("ConfigMap child", ownedBy(true, owner))
		p.add("Depot NS-child", ownedBy(true, owner))
		p.deleteAndLook("Depot NS", background)
	},
	"an owner in another namespace counts as gone": func(p *prober) {
		home := p.namespace
		p.add("Namespace NS-other")
		p.namespace += "-other"
		owner := p.add("Fleet owner")
		p.namespace = home
		p.add("ConfigMap child", ownedBy(true, owner))
		p.survivors()
	},
	"a dependent without a namespace outlives an owner with one": func(p *prober) {
		p.add("Depot NS", ownedBy(false, p.add("Fleet owner")))
		p.deleteAndLook("Fleet owner", background)
	},
	"an owner of an unknown kind is never gone": func(p *prober) {
		p.add("ConfigMap child", `ownerReferences: [{apiVersion: a.example/v1, kind: Unknown, name: a, uid: NS}]`)
		p.survivors()
	},
}
