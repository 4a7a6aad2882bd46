package compact_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"math/big"
	"math/rand"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unique"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apidiscoveryv2beta1 "k8s.io/api/apidiscovery/v2beta1"
	corev1 "k8s.io/api/core/v1"
	imagepolicyv1alpha1 "k8s.io/api/imagepolicy/v1alpha1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"github.com/setpoint/setpoint/informer/internal/packing"
	"github.com/setpoint/setpoint/internal/test/cluster"
	"github.com/setpoint/setpoint/internal/test/seeds"
)

// requireRoundTrips packs all the objects, and only then reads them, so that later ones
// have had the chance to disturb earlier ones.
func requireRoundTrips(t *testing.T, objects ...packing.Object) {
	t.Helper()
	packer, all := newPacker(), make([]packing.Packed, len(objects))
	for n, obj := range objects {
		all[n] = packer.Pack(obj)
		require.NotNil(t, all[n], "%T was not packed", obj)
	}
	for n, obj := range objects {
		for _, got := range []packing.Object{all[n].Copy(), all[n].Shared()} {
			if !reflect.DeepEqual(obj, got) {
				require.Equal(t, obj, got)
			}
		}
		next := objects[(n+1)%len(objects)]
		require.True(t, all[n].Equal(obj))
		require.Equal(t, reflect.DeepEqual(obj, next), all[n].Equal(next))
		require.True(t, all[n].Is(obj.GetUID(), obj.GetResourceVersion()))
		require.False(t, all[n].Is(obj.GetUID()+"x", obj.GetResourceVersion()))
		require.False(t, all[n].Is(obj.GetUID(), obj.GetResourceVersion()+"0"))
	}
}

// oddities has what generated types lack.
//
//nolint:unused // the fields are filled and read by reflection
type oddities struct {
	Exported string
	small    int8
	medium   uint16
	negative int64
	fraction float32
	complex  complex64
	wide     complex128
	nothing  struct{}
	empties  []struct{}
	array    [3]*string
	digest   [300]byte
	twice    **int
	byNumber map[int32][]string
	nested   map[corev1.ResourceName]map[string]*bool
	blobs    map[string][]byte
	when     time.Time
	amounts  []resource.Quantity
	json     any
	next     *oddities
	last     [0]int
}

// kinds has every type of object in k8s.io/api, and the others that an informer may hold.
var kinds = sync.OnceValue(func() (types []reflect.Type) {
	all := slices.Collect(maps.Values(scheme.Scheme.AllKnownTypes()))
	for _, t := range append(all,
		reflect.TypeFor[apidiscoveryv2.APIGroupDiscovery](), reflect.TypeFor[apidiscoveryv2beta1.APIGroupDiscovery](), reflect.TypeFor[imagepolicyv1alpha1.ImageReview](),
		reflect.TypeFor[metav1.PartialObjectMetadata](), reflect.TypeFor[unstructured.Unstructured](), reflect.TypeFor[holder[oddities]](),
	) {
		if _, ok := reflect.New(t).Interface().(packing.Object); ok {
			types = append(types, t)
		}
	}
	slices.SortFunc(types, func(a, b reflect.Type) int { return strings.Compare(a.PkgPath()+a.Name(), b.PkgPath()+b.Name()) })
	return slices.Compact(types)
})

func randomJSON(c randfill.Continue, depth int) any {
	choices := []any{nil, true, false, int64(c.Uint64()), c.NormFloat64(), json.Number("1e3"), c.String(0), []any{}, []any(nil), map[string]any{}, map[string]any(nil)}
	if depth == 0 || c.Bool() {
		return choices[c.Intn(len(choices))]
	}
	if c.Bool() {
		return []any{randomJSON(c, depth-1), randomJSON(c, depth-1)}
	}
	return map[string]any{c.String(0): randomJSON(c, depth-1), c.String(0): randomJSON(c, depth-1)}
}

func filling(f *randfill.Filler) *randfill.Filler {
	return f.NilChance(0.3).NumElements(0, 2).MaxDepth(24).AllowUnexportedFields(true).Funcs(
		func(v *any, c randfill.Continue) { *v = randomJSON(c, 4) },
		func(v *kruntime.RawExtension, c randfill.Continue) { c.Fill(&v.Raw) },
		func(v *metav1.FieldsV1, c randfill.Continue) { v.SetRawString(c.String(0)) },
		func(v *time.Time, c randfill.Continue) {
			*v = time.Unix(c.Int63n(1<<33), c.Int63n(1e9)).In([]*time.Location{time.Local, time.UTC, time.FixedZone(c.String(4), c.Intn(50_000))}[c.Intn(3)])
		},
		func(v *resource.Quantity, c randfill.Continue) {
			*v = resource.MustParse(fmt.Sprint(c.Int63(), []string{"", "m", "Ki", "e20", ".000000001"}[c.Intn(5)]))
		},
	)
}

// family returns random objects of one type: two strangers, and siblings of the first
// that each have one field of their own.
func family(f *randfill.Filler, t reflect.Type) (objects []packing.Object) {
	for n := range 5 {
		v := reflect.New(t)
		obj := v.Interface().(packing.Object)
		if u, ok := obj.(*unstructured.Unstructured); ok {
			var spec any
			f.Fill(&spec)
			u.Object = map[string]any{"kind": "Thing", "spec": spec, "metadata": map[string]any{"generateName": "a-", "name": fmt.Sprint(n)}}
		} else if n < 2 {
			f.Fill(obj)
			obj.SetGenerateName(fmt.Sprint(n))
		} else {
			v.Elem().Set(reflect.ValueOf(objects[0]).Elem())
			if field := v.Elem().Field(n % t.NumField()); field.CanSet() {
				f.Fill(field.Addr().Interface())
			}
			obj.SetName(fmt.Sprint(n))
		}
		objects = append(objects, obj)
	}
	return objects
}

func TestModelRandomObjectsOfEveryKindComeBackEqual(t *testing.T) {
	require.Greater(t, len(kinds()), 150)
	for seed := range seeds.Count(1, 100) {
		f := filling(randfill.New().RandSource(rand.NewSource(int64(seed))))
		for _, kind := range kinds() {
			requireRoundTrips(t, family(f, kind)...)
		}
		for range 20 {
			requireRoundTrips(t, family(f, reflect.TypeFor[holder[oddities]]())...)
			requireRoundTrips(t, family(f, reflect.TypeFor[unstructured.Unstructured]())...)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(uint16(0), []byte("a seed"))
	f.Fuzz(func(t *testing.T, kind uint16, data []byte) {
		filler := filling(randfill.NewFromGoFuzz(data))
		for _, kind := range []reflect.Type{kinds()[int(kind)%len(kinds())], reflect.TypeFor[holder[oddities]](), reflect.TypeFor[unstructured.Unstructured]()} {
			requireRoundTrips(t, family(filler, kind)...)
		}
	})
}

// Random objects share little, so this one aims at the deltas.
func FuzzSiblings(f *testing.F) {
	f.Add([]byte("the quick brown fox jumps over the lazy dog"), []byte("a lazy dog jumps over the quick brown fox"), uint8(9))
	f.Fuzz(func(t *testing.T, a, b []byte, cut uint8) {
		at := min(int(cut), len(a))
		var objects []packing.Object
		for n, data := range [][]byte{slices.Repeat(a, 3), b, slices.Concat(a[:at], b, a[at:]), slices.Concat(a[at:], a[:at]), nil, slices.Concat(b, a, a, a)} {
			objects = append(objects, hold(data))
			objects[n].SetName(fmt.Sprint(n))
		}
		requireRoundTrips(t, objects...)
	})
}

func TestObjectsOutliveAFullDictionary(t *testing.T) {
	c := cluster.New(1)
	var objects []packing.Object
	for n := range 400 {
		obj := hold(c.Secret([]int{10, 3000, 7000, 70_000}[max(n%3, n%100/99*3)]).Data)
		obj.SetGenerateName("")
		objects = append(objects, obj)
	}
	requireRoundTrips(t, objects...)
}

func TestSecretsOfAnySizeComeBackEqual(t *testing.T) {
	c := cluster.New(1)
	secret := c.Secret(0)
	objects := []packing.Object{c.Secret(1 << 20)}
	for size := 7700; size < 8200; size++ { // one of these snapshots is exactly a page
		sized := secret.DeepCopy()
		sized.Data = map[string][]byte{"key": make([]byte, size)}
		objects = append(objects, sized)
	}
	requireRoundTrips(t, objects...)
}

func nested(levels int) (value any) {
	for range levels {
		value = []any{value}
	}
	return value
}

func TestUnusualValuesComeBackEqual(t *testing.T) {
	for name, obj := range map[string]packing.Object{
		"a monotonic time":   hold(time.Now()),
		"zones":              hold([]*time.Location{nil, time.UTC, time.Local, time.FixedZone("", 19800)}),
		"a large number":     hold(new(big.Int).Lsh(big.NewInt(-3), 300)),
		"nil and empty":      hold([][]byte{nil, {}}),
		"nil and empty maps": hold([]map[string]string{nil, {}}),
		"limits":             hold([]int64{math.MinInt64, -1, math.MaxInt64}),
		"not UTF-8":          hold("\xff\x00"),
		"unique strings":     hold([]unique.Handle[string]{{}, unique.Make(""), unique.Make("a")}),
		"a nil function":     hold[func()](nil),
		"200 levels":         hold(nested(200)),
		"no content":         &unstructured.Unstructured{},
		"empty labels":       &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{}}},
	} {
		t.Run(name, func(t *testing.T) { requireRoundTrips(t, obj) })
	}
}

func TestWhatDeepEqualCannotSeeIsKeptToo(t *testing.T) {
	floats := newPacker().Pack(hold([]float64{math.NaN(), math.Copysign(0, -1)})).Copy().(*holder[[]float64]).value
	assert.True(t, math.IsNaN(floats[0]) && math.Signbit(floats[1]))

	system := time.Local
	defer func() { time.Local = system }()
	time.Local = time.FixedZone("chosen by main", 3600)
	zones := []*time.Location{system, time.Local, time.UTC}
	assert.True(t, slices.Equal(zones, newPacker().Pack(hold(zones)).Copy().(*holder[[]*time.Location]).value), "the same addresses")
}

func TestWhatCannotComeBackIsRefused(t *testing.T) {
	type node struct{ left, right *node }
	cycle, tree := &node{}, &node{}
	cycle.left, cycle.right = cycle, cycle
	loop := map[string]any{}
	loop["self"] = loop
	type heavy struct {
		text        string
		left, right *heavy
	}
	vast := &heavy{text: strings.Repeat("x", 1<<20)}
	for range 60 {
		vast = &heavy{left: vast, right: vast}
	}
	for name, obj := range map[string]packing.Object{
		"a function":        hold(func() {}),
		"a channel":         hold(make(chan int)),
		"an unsafe pointer": hold(unsafe.Pointer(tree)),
		"a weak pointer":    hold(weak.Make(tree)),
		"an IP address":     hold(netip.MustParseAddr("10.0.0.1")),
		"pointers as keys":  hold(map[*node]bool{tree: true}),
		"a sentinel error":  hold(io.EOF),
		"an int in an any":  hold[any](1),
		"a cycle":           hold(cycle),
		"a cycle of maps":   hold(loop),
		"201 levels":        hold(nested(201)),
		"over 64 MiB":       hold(vast),
	} {
		assert.Nil(t, newPacker().Pack(obj), name)
	}

	packer := newPacker()
	require.NotNil(t, packer.Pack(hold(1)))
	assert.Nil(t, packer.Pack(hold("another type")))
}

func TestPackingAndReadingAtOnce(t *testing.T) {
	pods, packer := slices.Collect(cluster.New(1).Pods(40, 5)), newPacker()
	first := packer.Pack(pods[0])
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for n, pod := range pods {
				assert.Equal(t, pod, packer.Pack(pod).Copy())
				assert.Equal(t, pods[0], first.Shared())
				if n%20 == 0 {
					runtime.GC()
				}
			}
		})
	}
	all.Wait()
}
