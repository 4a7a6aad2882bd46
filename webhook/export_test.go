package webhook

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/manifest"
)

// LoadCRD reads a manifest as NewServer does.
func LoadCRD(data []byte, name string) (*unstructured.Unstructured, error) {
	return findCRD(new(manifest.Cache), data, name)
}
