package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/webhook/certs"
)

// Upkeep says how much of each CRD a [Server] looks after.
type Upkeep string

// The modes of upkeep.
const (
	UpkeepFull       Upkeep = "full"       // install and keep the whole CRD, by forced server-side apply
	UpkeepConversion Upkeep = "conversion" // keep only spec.conversion of a CRD that something else installs
	UpkeepOff        Upkeep = "off"        // never read or write a CRD
)

// A CRD is a CustomResourceDefinition and the handler that converts its objects.
type CRD struct {
	// Name is plural.group. The default is that of the only CRD in Manifest.
	Name string
	// Manifest is YAML or JSON, and may hold other documents too. Its
	// spec.conversion is ignored. Only UpkeepFull requires it.
	Manifest []byte
	// Handler is served at /convert/{Name}. It is usually a [*Handler].
	Handler http.Handler
	// Revision must rise with each change of Manifest or of the address. Under
	// UpkeepFull, a replica that finds a higher one in the cluster keeps only the
	// CA bundle, and so cannot roll the CRD back.
	Revision int64
}

// A Service is a Kubernetes Service that leads to every replica's [Server].
type Service struct {
	Namespace, Name string
	Port            int32 // the Service's own port; the default is 443
}

// ServerOptions configures a [Server].
type ServerOptions struct {
	// CRDs are served and kept. At least one is required.
	CRDs []CRD
	// Addr is where to listen. The default is ":9443" with a Service, and
	// "127.0.0.1:9443" otherwise.
	Addr string
	// Service or URL, not both, is how API servers reach the replicas. URL is the
	// base, without /convert/…; its default is the listener's address.
	Service Service
	URL     string
	// Secret configures self-managed certificates, and needs a Namespace and a Name.
	// The server adds its own host to Hosts, and sets Published and OnChange.
	Secret certs.SecretOptions
	// CertDir, if set, holds the certificate's files, and Secret is not used.
	CertDir string
	// Upkeep defaults to UpkeepFull.
	Upkeep Upkeep
	// FieldManager owns what is written to the CRDs. The default is "setpoint".
	FieldManager string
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
	case len(o.CRDs) == 0:
		return "", errors.New("there are no CRDs to serve")
	case o.Upkeep != UpkeepFull && o.Upkeep != UpkeepConversion && o.Upkeep != UpkeepOff:
		return "", fmt.Errorf("the Upkeep %q is not full, conversion or off", o.Upkeep)
	case o.Secret.Published != nil || o.Secret.OnChange != nil:
		return "", errors.New("Secret.Published and Secret.OnChange are the server's to set")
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

// load checks c, fills in its name, and returns its manifest if it has one.
func (c *CRD) load(mode Upkeep) (manifest *unstructured.Unstructured, err error) {
	if len(c.Manifest) > 0 {
		if manifest, err = loadCRD(c.Manifest, c.Name); err != nil {
			return nil, fmt.Errorf("the Manifest: %w", err)
		}
		c.Name = manifest.GetName()
	}
	h, typed := c.Handler.(*Handler)
	switch {
	case manifest == nil && mode == UpkeepFull:
		return nil, errors.New("the Manifest is empty, and full upkeep needs it")
	case len(validation.IsDNS1123Subdomain(c.Name)) > 0 || !strings.Contains(c.Name, "."):
		return nil, fmt.Errorf("the Name %q is not of the form plural.group", c.Name)
	case c.Handler == nil || typed && h == nil:
		return nil, errors.New("the Handler is nil")
	case c.Revision < 0:
		return nil, errors.New("the Revision is negative")
	case manifest == nil || !typed:
		return manifest, nil
	}
	if kind := (schema.GroupKind{Group: text(manifest, "spec", "group"), Kind: text(manifest, "spec", "names", "kind")}); kind != h.kind {
		return nil, fmt.Errorf("the Manifest defines %v, but the Handler converts %v", kind, h.kind)
	}
	for _, name := range versionNames(manifest) { // served or not: stored objects and managedFields may name it
		if h.hub != nil && h.hub.versions[h.kind.Group+"/"+name] == nil {
			return nil, fmt.Errorf("the Manifest has the version %s, but the Handler has no converter for it", name)
		}
	}
	return manifest, nil
}
