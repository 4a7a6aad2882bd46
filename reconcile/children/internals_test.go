package children

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/tools/cache"
)

// The JSON of the second value has "enabled": false, so the two must not share a SHAPE.
func TestAnOutlineShowsWhetherAnEmbeddedPointerIsSet(t *testing.T) {
	type Switch struct {
		Enabled bool `json:"enabled"`
	}
	type spec struct {
		*Switch
		Name string `json:"name"`
	}
	l := layouts{}.of(reflect.TypeFor[spec]())
	assert.NotEqual(t, l.outline(reflect.ValueOf(spec{Name: "a"})), l.outline(reflect.ValueOf(spec{Switch: &Switch{}, Name: "a"})))
}

// A run that someone's label has blocked leaves the memory as it was before that label came.
func TestAPatchedObjectWakesItsOwnerWhenAChangeIsUndone(t *testing.T) {
	at := func(version string, labels map[string]string) object {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Name: "web", UID: "u", Generation: 1, ResourceVersion: version, Labels: labels,
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "colleague"}},
		}}
	}
	c, right, theirs := &call{set: &engine{guest: true}, memory: &ownerMemory{}}, at("2", nil), map[string]string{"tier": "theirs"}
	c.memory.set(cache.MetaObjectToName(right), known{uid: "u", version: "2", generation: 1, metadata: metadataOf(right, ""), sent: 1})
	wakes := c.wakingChanges()[0]
	assert.False(t, wakes(at("1", theirs), right), "the version that was found right")
	assert.False(t, wakes(right, at("3", nil)), "a change of status")
	assert.True(t, wakes(at("3", nil), at("4", theirs)))
	assert.True(t, wakes(at("4", theirs), at("5", nil)))
}

func TestARefusedWithdrawalSaysWhatToDo(t *testing.T) {
	refusal := apierrors.NewInvalid(schema.GroupKind{Kind: "Secret"}, "shared", field.ErrorList{
		field.Forbidden(field.NewPath("data"), "field is immutable when `immutable` is set"),
	})
	nothing := &child{call: &call{set: &engine{guest: true}}}
	err := nothing.explain(refusal, map[string]any{})
	assert.ErrorIs(t, err, ErrImmutable)
	assert.ErrorContains(t, err, "until the object is deleted or replaced")
}
