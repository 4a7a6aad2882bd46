package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/webhook/certs"
)

// Upkeep says how much of each CRD and webhook configuration a [Server] looks after.
type Upkeep string

// The modes of upkeep.
const (
	// UpkeepFull installs and keeps the whole objects, by forced server-side apply.
	UpkeepFull Upkeep = "full"
	// UpkeepConversion is for objects that something else installs. It keeps only a
	// CRD's spec.conversion, and the clientConfig of each admission webhook.
	UpkeepConversion Upkeep = "conversion"
	// UpkeepOff never reads or writes them.
	UpkeepOff Upkeep = "off"
)

// A CRD is a CustomResourceDefinition and the handler that converts its objects.
type CRD struct {
	// Name is plural.group. The default is that of the only CRD in Manifest.
	Name string
	// Manifest is YAML or JSON, and may hold other documents too. Its
	// spec.conversion is ignored. Only UpkeepFull requires it.
	Manifest []byte
	// Handler is served at /convert/{Name}. It is usually a [*Handler]. Leave it nil
	// if Manifest has one version: the CRD then gets no conversion webhook.
	Handler http.Handler
	// Removes names what full upkeep may take out of the CRD once Manifest lacks it, although
	// data may be lost with it. An entry is a version ("v1alpha1"), a field in every version
	// ("spec.color") or a field in one ("v1.spec.color"). Lists and maps add nothing to a
	// path, so "spec.ports.name" is the name of each port. Naming a field also lets all that
	// is inside it go. A version that a migration has cleared needs no entry.
	Removes []string
	// Revision is for rolling back. Full upkeep never goes back to a manifest that a later
	// one has replaced, unless that comes with a higher Revision. Never lower it. Raise it
	// too when only the address changes, or old and new replicas would undo each other's.
	Revision int64
}

// Admission is a set of admission webhooks and the configurations that register them.
type Admission struct {
	// Manifest holds MutatingWebhookConfigurations and ValidatingWebhookConfigurations,
	// as controller-gen writes them, in YAML or JSON. It may hold other documents too.
	// Each clientConfig is replaced with this server's address and CA bundle.
	Manifest []byte
	// Handlers has one handler for the name of each webhook in Manifest. Package
	// admission makes them. A handler is served at /mutate/{configuration}/{webhook} or
	// /validate/{configuration}/{webhook}. Under UpkeepOff it is also served at the path
	// in its own clientConfig, unless another webhook has that path too.
	Handlers map[string]http.Handler
	// Revision is as [CRD.Revision]. Raise it also to remove a configuration that no other
	// replaces. To remove the last one, raise a CRD's Revision instead, and keep the rights
	// to list configurations and to delete that one.
	Revision int64
	// AllowLockout accepts a webhook that seems to cover the operator's own Pods, Leases,
	// Secret, EndpointSlices or CRDs, so that no replica could start while none serves. Set it
	// if a match condition, or a label other than the namespace's name, exempts the operator.
	AllowLockout bool
}

// A Service is a Kubernetes Service that leads to every replica's [Server].
type Service struct {
	Namespace, Name string
	Port            int32 // the Service's own port; the default is 443
}

// ServerOptions configures a [Server]. It needs at least one of CRDs, Admission and
// Secret.Published.
type ServerOptions struct {
	// CRDs are kept, and their conversion is served.
	CRDs []CRD
	// Admission webhooks are served, and their configurations are kept.
	Admission []Admission
	// Addr is where to listen. The default is ":9443" with a Service, and
	// "127.0.0.1:9443" otherwise.
	Addr string
	// Service or URL, not both, is how API servers reach the replicas. URL is the
	// base, without /convert/…; its default is the listener's address.
	Service Service
	URL     string
	// Secret configures self-managed certificates, and needs a Namespace and a Name.
	// The server adds its own host to Hosts, and sets OnChange and SigningKey.
	//
	// Set Secret.Published if you put [Server.Bundle] somewhere yourself, for a handler
	// given to [Server.Handle]. A new CA is then used only once that function, and every
	// CRD and configuration that the server keeps, has it.
	Secret certs.SecretOptions
	// CertDir, if set, holds the certificate's files, and Secret is not used.
	CertDir string
	// Upkeep defaults to UpkeepFull.
	Upkeep Upkeep
	// TakeOver makes the server take, at its start, the CRDs and configurations that another
	// installation keeps. Without it, Run fails with [ErrNotOwned] and writes nothing.
	//
	// An installation is known by its Secret's namespace and name, or without those by its
	// Service or URL. A server that has none of these and no handler marks nothing as its own.
	TakeOver bool
	// FieldManager owns what is written to CRDs and configurations. The default is "setpoint".
	FieldManager string
	// OnReview is called once for each request that a conversion [Handler] or a handler
	// of package admission answers on this server, from many goroutines. It is called
	// in addition to a handler's own [HandlerOptions.OnReview].
	OnReview func(Result)
}

// serves reports whether there is any handler. A server that only keeps CRDs with one
// version has none, and so needs no port and no certificate.
func (o *ServerOptions) serves() bool {
	return len(o.Admission) > 0 || o.Secret.Published != nil || o.converts()
}

// installation returns the name by which upkeep tells this deployment of the program from
// another. It is a stored format. The Secret comes first, since it outlasts a change of address.
func (o *ServerOptions) installation(host string) string {
	switch {
	case o.Secret.Name != "":
		return o.Secret.Namespace + "/" + o.Secret.Name
	case o.Service.Name != "":
		return o.Service.Namespace + "/" + o.Service.Name
	}
	return cmp.Or(o.URL, host)
}

// converts reports whether any CRD has a conversion handler.
func (o *ServerOptions) converts() bool {
	return slices.ContainsFunc(o.CRDs, func(crd CRD) bool { return crd.Handler != nil })
}

// complete fills in the defaults, and returns the host that API servers dial. That
// is empty only if nothing needs it.
func (o *ServerOptions) complete() (host string, err error) {
	o.Upkeep, o.FieldManager = cmp.Or(o.Upkeep, UpkeepFull), cmp.Or(o.FieldManager, "setpoint")
	hasService := o.Service != Service{}
	if hasService {
		o.Addr, o.Service.Port = cmp.Or(o.Addr, ":9443"), cmp.Or(o.Service.Port, 443)
	}
	o.Addr, o.URL = cmp.Or(o.Addr, "127.0.0.1:9443"), strings.TrimRight(o.URL, "/")
	host, _, err = net.SplitHostPort(o.Addr)
	switch {
	case err != nil:
		return "", fmt.Errorf("the Addr is not host:port: %w", err)
	case len(o.CRDs) == 0 && !o.serves():
		return "", errors.New("there are no CRDs and no Admission; a server for Handle alone needs Secret.Published")
	case o.Upkeep != UpkeepFull && o.Upkeep != UpkeepConversion && o.Upkeep != UpkeepOff:
		return "", fmt.Errorf("the Upkeep %q is not full, conversion or off", o.Upkeep)
	case o.Secret.OnChange != nil:
		return "", errors.New("Secret.OnChange is the server's to set")
	case !o.serves():
		return "", nil
	case hasService && o.URL != "":
		return "", errors.New("a Service and a URL are both set; choose one")
	case hasService:
		if s := o.Service; len(validation.IsDNS1123Label(s.Namespace))+len(validation.IsDNS1123Label(s.Name))+len(validation.IsValidPortNum(int(s.Port))) > 0 {
			return "", fmt.Errorf("the Service needs a valid Namespace, Name and Port, got %+v", s)
		}
		return o.Service.Name + "." + o.Service.Namespace + ".svc", nil
	case o.URL != "":
		u, err := url.Parse(o.URL)
		if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(o.URL, "?#") {
			return "", errors.New("the URL must be https://host[:port][/path], without a user, query or fragment")
		}
		if strings.Contains(u.Path+"/", "/convert/") {
			return "", fmt.Errorf("the URL %s must be the base, without /convert/…", o.URL)
		}
		return u.Hostname(), nil
	case host != "" && !net.ParseIP(host).IsUnspecified():
		return host, nil
	case o.Upkeep == UpkeepOff && (o.CertDir != "" || len(o.Secret.Hosts) > 0):
		return "", nil
	}
	return "", fmt.Errorf("the Addr %q names no host that an API server could dial; set a Service or a URL", o.Addr)
}
