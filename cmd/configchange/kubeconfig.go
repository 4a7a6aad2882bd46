package main

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// loadConfig returns the way to the cluster, and the operator's own namespace.
func loadConfig(s *settings) (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", fmt.Errorf("no cluster is configured in %q, and this is not a pod; see --kubeconfig", rules.GetLoadingPrecedence())
	}
	if err != nil {
		return nil, "", fmt.Errorf("loading the kubeconfig: %w", err)
	}
	// The workers bound what is in flight, and the server's own flow control
	// does the rest. client-go's default would allow five requests a second.
	config.QPS = -1

	// A kubeconfig's current namespace is not used: replicas that disagreed on it would each lead.
	namespace := metav1.NamespaceDefault
	if files, err := loader.RawConfig(); err == nil && clientcmdapi.IsConfigEmpty(&files) {
		if namespace, _, err = loader.Namespace(); err != nil {
			return nil, "", fmt.Errorf("finding the pod's namespace: %w", err)
		}
	}
	return config, cmp.Or(s.namespace, namespace), nil
}
