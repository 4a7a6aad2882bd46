package upkeep

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/webhook/internal/follow"
)

// installationAnnotation marks an object with the [Server.Installation] that keeps it.
// It is a stored format.
const installationAnnotation = "setpoint.example/installation"

// ErrNotOwned is in the error for an object that this server may not write.
var ErrNotOwned = errors.New("it is not this server's to keep")

func installationOf(live object) string {
	return text(live, "metadata", "annotations", installationAnnotation)
}

// checkOwner returns an error with [ErrNotOwned] unless the server may write live.
// addresses are the clientConfigs in live that a write would replace.
func (s *Server) checkOwner(ctx context.Context, live object, addresses []object) error {
	if err := s.checkLoopback(addresses); err != nil {
		return err
	}
	switch owner := installationOf(live); {
	case owner == "" && len(addresses) == 0, owner != "" && owner == s.Installation:
		return nil
	case owner == "":
		if ours, err := s.recognises(ctx, addresses); ours || err != nil {
			return err
		}
		return fmt.Errorf("%w: its webhook at %s has neither this server's address nor its CA", ErrNotOwned, describe(addresses[0]))
	case s.CertsFromFiles && slices.ContainsFunc(addresses, s.hasAddress):
		return nil // the installation has moved from the Secret that gave it its name to files
	default:
		return fmt.Errorf("%w: it belongs to the installation %q", ErrNotOwned, owner)
	}
}

// checkLoopback keeps a run on a developer's machine from redirecting a cluster's webhooks,
// even if that run shares the installation's Secret.
func (s *Server) checkLoopback(addresses []object) error {
	for _, address := range addresses {
		if isLoopback(s.Host) && !isLoopback(hostOf(address)) {
			return fmt.Errorf("%w: its webhook is at %s, and API servers that reach that may not reach this server at %s", ErrNotOwned, describe(address), s.Host)
		}
	}
	return nil
}

// recognises reports whether one of the clientConfigs has this server's address or CA.
func (s *Server) recognises(ctx context.Context, addresses []object) (bool, error) {
	if found := slices.ContainsFunc(addresses, s.hasAddress); found || s.Certs == nil {
		return found, nil
	}
	bundle, err := s.ownBundle(ctx)
	if err != nil {
		return false, err
	}
	cas, _ := certutil.ParseCertsPEM(bundle)
	for _, address := range addresses {
		// A CA in files may sign for a whole company, so the certificate must fit the address too.
		if s.CertsFromFiles && !s.certificateCovers(hostOf(address)) {
			continue
		}
		trusted, _ := certutil.ParseCertsPEM(bundleIn(address))
		for _, ca := range trusted {
			if slices.ContainsFunc(cas, ca.Equal) {
				return true, nil
			}
		}
	}
	return false, nil
}

// ownBundle returns the server's CAs, which are none while it has no Secret.
func (s *Server) ownBundle(ctx context.Context) ([]byte, error) {
	bundle, err := s.Certs.Bundle(ctx)
	if errors.Is(err, follow.ErrNotWritten) {
		return nil, nil
	}
	return bundle, err
}

func (s *Server) certificateCovers(host string) bool {
	cert, err := s.Certs.GetCertificate(nil)
	return err == nil && cert.Leaf.VerifyHostname(host) == nil
}

// hasAddress reports whether a clientConfig leads to this server, at whichever path.
func (s *Server) hasAddress(address object) bool {
	ours := s.ClientConfig("/")
	if ours["service"] != nil {
		return address["service"] != nil && hostOf(address) == hostOf(ours)
	}
	return ours != nil && strings.HasPrefix(text(address, "url")+"/", text(ours, "url"))
}

// isPlaceholder reports whether a clientConfig is still the one in the manifest, without
// a CA. That is how kubectl or Helm installs it, and it is no working webhook yet.
func isPlaceholder(address, inManifest object) bool {
	return inManifest != nil && len(bundleIn(address)) == 0 && satisfies(address, inManifest, false)
}

// hostOf returns the host that API servers dial for a clientConfig.
func hostOf(address object) string {
	if service := child(address, "service"); service != nil {
		return text(service, "name") + "." + text(service, "namespace") + ".svc"
	}
	u, err := url.Parse(text(address, "url"))
	if err != nil {
		return ""
	}
	return u.Hostname()
}

func describe(address object) string {
	if service := child(address, "service"); service != nil {
		return "the Service " + text(service, "namespace") + "/" + text(service, "name")
	}
	return fmt.Sprintf("%q", text(address, "url"))
}

func isLoopback(host string) bool {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	ip := net.ParseIP(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || ip.IsLoopback() || ip.IsUnspecified()
}
