package main

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/informer"
)

// collect returns each certificate of the sources once. They are sorted, so that the
// same certificates always give the same text, and so cause no write.
func (o *operator) collect(ctx context.Context, sources []Source) ([]*x509.Certificate, error) {
	var all []*x509.Certificate
	for _, source := range sources {
		texts, err := o.read(ctx, source)
		if apierrors.IsNotFound(err) {
			return nil, fatal("SourceNotFound", fmt.Errorf("there is no %s %s/%s", source.Kind, o.sourceNamespace, source.Name))
		} else if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(maps.Keys(texts)) {
			certificates, err := parse(texts[name])
			if err != nil {
				return nil, fatal("SourceInvalid", fmt.Errorf("key %s of %s %s/%s: %w", source.Key, source.Kind, o.sourceNamespace, name, err))
			}
			all = append(all, certificates...)
		}
	}
	slices.SortFunc(all, func(a, b *x509.Certificate) int { return bytes.Compare(a.Raw, b.Raw) })
	return slices.CompactFunc(all, (*x509.Certificate).Equal), nil
}

// read returns the text under the source's key, by the name of each object.
func (o *operator) read(ctx context.Context, source Source) (map[string][]byte, error) {
	texts := map[string][]byte{}
	if source.Kind == "Secret" {
		secrets, err := find(o.secrets.Track(ctx), o.sourceNamespace, source)
		for _, secret := range secrets {
			texts[secret.Name] = secret.Data[source.Key]
		}
		return texts, err
	}
	configMaps, err := find(o.configMaps.Track(ctx), o.sourceNamespace, source)
	for _, cm := range configMaps {
		// If a Bundle's output could be a source, a certificate could never be withdrawn.
		if owner := metav1.GetControllerOf(cm); owner == nil || owner.APIVersion != groupVersion.String() {
			texts[cm.Name] = append([]byte(cm.Data[source.Key]), cm.BinaryData[source.Key]...)
		} else if source.Selector == nil {
			return nil, fatal("SourceIsOutput", fmt.Errorf("ConfigMap %s/%s is the output of Bundle %s: name that Bundle's sources instead", cm.Namespace, cm.Name, owner.Name))
		}
	}
	return texts, err
}

// find returns the objects that a source names or selects.
func find[T informer.Object](objects informer.Reader[T], namespace string, source Source) ([]T, error) {
	if source.Selector == nil {
		object, err := objects.Get(informer.Key{Namespace: namespace, Name: source.Name})
		if err != nil {
			return nil, err
		}
		return []T{object}, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(source.Selector)
	if err != nil {
		return nil, err
	}
	return objects.List(namespace, selector)
}

// parse returns the certificates in PEM text, and never a private key. Go's decoder
// silently skips a block that is damaged or follows a byte-order mark, so parse removes
// those marks and counts the blocks.
func parse(text []byte) ([]*x509.Certificate, error) {
	if len(text) == 0 {
		return nil, errors.New("it is missing or empty")
	}
	certificates, err := cert.ParseCertsPEM(bytes.ReplaceAll(text, []byte("\ufeff"), nil))
	if begun := bytes.Count(text, []byte("-----BEGIN CERTIFICATE-----")); err == nil && len(certificates) != begun {
		return nil, fmt.Errorf("only %d of its %d certificates can be read", len(certificates), begun)
	}
	return certificates, err
}
