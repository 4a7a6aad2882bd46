package recipes

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/reconcile"
	"github.com/setpoint/setpoint/reconcile/children"
	"github.com/setpoint/setpoint/reconcile/status"
)

type archiver struct {
	kube        kubernetes.Interface
	buckets     *informer.Informer[*Bucket]
	secretNames *informer.Informer[*metav1.PartialObjectMetadata]
	settings    *children.Set[*corev1.Secret]
}

func (c archiver) sync(ctx context.Context, _ *reconcile.Request, archive *Archive) error {
	bucket, err := c.buckets.Track(ctx).Get(informer.Key{Namespace: archive.Namespace, Name: archive.Spec.Bucket})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err != nil || bucket.Status.ObservedGeneration != bucket.Generation || !meta.IsStatusConditionTrue(bucket.Status.Conditions, "Ready") {
		status.Progressing(ctx, "WaitingForBucket", "Bucket "+archive.Spec.Bucket+" is not ready")
		return nil
	}

	findPassword := c.generatedPassword
	if archive.Spec.PasswordFrom != "" {
		findPassword = c.givenPassword
	}
	password, err := findPassword(ctx, archive)
	if err != nil {
		return err
	}
	return c.settings.Sync(ctx, archive, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: archive.Name},
		StringData: map[string]string{"bucket": bucketPath(bucket), "password": password},
	})
}

func (c archiver) generatedPassword(ctx context.Context, archive *Archive) (string, error) {
	existing, err := c.settings.Of(ctx, archive)
	if err != nil {
		return "", err
	}
	if len(existing) > 0 && len(existing[0].Data["password"]) > 0 {
		return string(existing[0].Data["password"]), nil
	}
	return rand.Text(), nil
}

// givenPassword subscribes to a Secret's metadata, which changes with every edit, and reads its values from the server.
func (c archiver) givenPassword(ctx context.Context, archive *Archive) (string, error) {
	key := informer.Key{Namespace: archive.Namespace, Name: archive.Spec.PasswordFrom}
	if _, err := c.secretNames.Track(ctx).Get(key); apierrors.IsNotFound(err) {
		return "", reconcile.Fatal(status.Reason("SecretMissing", err))
	} else if err != nil {
		return "", err
	}
	secret, err := c.kube.CoreV1().Secrets(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	if len(secret.Data["password"]) == 0 {
		return "", reconcile.Fatal(fmt.Errorf("the Secret %s has no password", key.Name))
	}
	return string(secret.Data["password"]), nil
}
