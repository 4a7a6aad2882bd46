package children_test

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A hookedClient calls a hook before and after each write that is no dry run. An error from
// the hook is the write's, so one that comes afterwards is a lost reply.
type hookedClient struct {
	coreclient.SecretInterface
	hook func(verb, name string, done bool) error
}

func (hookedClient) IsWatchListSemanticsUnSupported() bool { return true }

func (c hookedClient) around(verb, name string, dryRun []string, write func() (*corev1.Secret, error)) (*corev1.Secret, error) {
	if len(dryRun) > 0 {
		return write()
	}
	if err := c.hook(verb, name, false); err != nil {
		return nil, err
	}
	reply, err := write()
	if err == nil {
		err = c.hook(verb, name, true)
	}
	if err != nil {
		return nil, err
	}
	return reply, nil
}

func (c hookedClient) Create(ctx context.Context, s *corev1.Secret, opts metav1.CreateOptions) (*corev1.Secret, error) {
	return c.around("create", s.Name, opts.DryRun, func() (*corev1.Secret, error) { return c.SecretInterface.Create(ctx, s, opts) })
}

func (c hookedClient) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, _ ...string) (*corev1.Secret, error) {
	return c.around("patch", name, opts.DryRun, func() (*corev1.Secret, error) { return c.SecretInterface.Patch(ctx, name, pt, data, opts) })
}

func (c hookedClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	_, err := c.around("delete", name, opts.DryRun, func() (*corev1.Secret, error) { return nil, c.SecretInterface.Delete(ctx, name, opts) })
	return err
}
