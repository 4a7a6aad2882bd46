package cmdline

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers that kubectl knows
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// LoadConfig finds the cluster as kubectl does, and returns it with the program's own namespace.
func (f *Flags) LoadConfig() (*rest.Config, string, error) {
	if f.Config != nil {
		// Where the process runs says nothing about the cluster that the Config leads to.
		f.NamespaceIsDefault = f.Namespace == ""
		return f.Config, cmp.Or(f.Namespace, metav1.NamespaceDefault), nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.Kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", fmt.Errorf("no cluster is configured in %q, and this is not a pod; see --kubeconfig", rules.GetLoadingPrecedence())
	}
	if err != nil {
		return nil, "", fmt.Errorf("loading the kubeconfig: %w", err)
	}

	// A kubeconfig's current namespace is not used: replicas that disagreed on it would each lead.
	namespace := metav1.NamespaceDefault
	f.NamespaceIsDefault = f.Namespace == ""
	if files, err := loader.RawConfig(); err == nil && clientcmdapi.IsConfigEmpty(&files) {
		f.NamespaceIsDefault = false
		if namespace, _, err = loader.Namespace(); err != nil {
			return nil, "", fmt.Errorf("finding the pod's namespace: %w", err)
		}
	}
	return config, cmp.Or(f.Namespace, namespace), nil
}
