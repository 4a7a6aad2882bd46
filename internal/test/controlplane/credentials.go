package controlplane

import (
	"crypto/rand"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// writeCredentials makes the server's keys and an administrator's kubeconfig.
func (cp *ControlPlane) writeCredentials(host string) error {
	chain, key, err := cert.GenerateSelfSignedCertKey(loopback, nil, []string{"localhost"})
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, data := range map[string][]byte{
		"tls.crt":     chain,
		"tls.key":     key,
		"signing.key": signingKey,
		"tokens.csv":  []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(cp.path(name), data, 0o600); err != nil {
			return err
		}
	}
	cp.config = &rest.Config{Host: host, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: chain}, QPS: -1}

	return cp.writeKubeconfig(cp.Kubeconfig(), "")
}

// ConfigFor returns a config for a user who has only the rights that RBAC gives that
// name. A service account is named system:serviceaccount:NAMESPACE:NAME.
func (cp *ControlPlane) ConfigFor(user string) *rest.Config {
	config := cp.Config()
	config.Impersonate.UserName = user
	return config
}

// KubeconfigFor writes ConfigFor's config to a file, and returns its path.
func (cp *ControlPlane) KubeconfigFor(user string) (string, error) {
	path := cp.path("kubeconfig-" + rand.Text())
	return path, cp.writeKubeconfig(path, user)
}

func (cp *ControlPlane) writeKubeconfig(path, impersonate string) error {
	const name = "setpoint"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: cp.config.Host, CertificateAuthorityData: cp.config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: cp.config.BearerToken, Impersonate: impersonate}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
