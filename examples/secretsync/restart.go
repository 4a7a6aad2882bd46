package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/informer"
)

// restartUsers puts the delivered version in the pod template of each Deployment that uses the
// target. Kubernetes replaces the pods when that changes, so a repeated run restarts nothing.
// A digest of the values would do too, but would let whoever reads Deployments test guesses at them.
//
// The annotation is never taken out, as it would be by app.Patch. That would replace
// working pods at the moment when their Secret goes.
func (c controller) restartUsers(ctx context.Context, s *SecretSync) error {
	users, err := c.users.Track(ctx, informer.GenerationChanged).ListIn(s.Namespace, s.Spec.Target)
	if err != nil {
		return err
	}
	annotation, version := versionAnnotation(s.Name), s.Spec.Source+"@"+s.Status.Version
	var errs []error
	for _, d := range users {
		if d.Spec.Template.Annotations[annotation] != version {
			metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, annotation, version)
			_, err := c.deployments.Update(ctx, d, metav1.UpdateOptions{})
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// versionAnnotation differs for each SecretSync, because a Deployment may use several.
// The name itself may be too long for an annotation's key.
func versionAnnotation(name string) string {
	return fmt.Sprintf("secretsync.setpoint.example/%.8x", sha256.Sum256([]byte(name)))
}

// secretsUsedBy names the Secrets that a Deployment's pods mount or read variables from.
func secretsUsedBy(d *appsv1.Deployment) (names []string) {
	pod := d.Spec.Template.Spec
	for _, volume := range pod.Volumes {
		if volume.Secret != nil {
			names = append(names, volume.Secret.SecretName)
		}
		if volume.Projected != nil {
			for _, source := range volume.Projected.Sources {
				if source.Secret != nil {
					names = append(names, source.Secret.Name)
				}
			}
		}
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, from := range container.EnvFrom {
			if from.SecretRef != nil {
				names = append(names, from.SecretRef.Name)
			}
		}
		for _, env := range container.Env {
			if env.ValueFrom != nil && env.ValueFrom.SecretKeyRef != nil {
				names = append(names, env.ValueFrom.SecretKeyRef.Name)
			}
		}
	}
	return names
}
