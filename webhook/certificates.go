package webhook

import (
	"context"
	"errors"
	"time"

	"github.com/setpoint/setpoint/webhook/certs"
	"github.com/setpoint/setpoint/webhook/internal/upkeep"
)

// A certSource is a [certs.Secret] or [certs.Files].
type certSource interface {
	upkeep.Certificates
	Stats() certs.Stats
}

// certs returns the source of the server's certificate, or nil if there is no handler to
// serve. Handle may replace it, but only before Run.
func (s *Server) certs() certSource {
	if source := s.source.Load(); source != nil {
		return *source
	}
	return nil
}

func (s *Server) setUpCerts() (err error) {
	var source certSource
	switch {
	case !s.opts.serves():
		return nil
	case s.opts.CertDir != "":
		source, err = certs.NewFiles(certs.FilesOptions{Dir: s.opts.CertDir, OnChange: s.certsChanged})
	default:
		source, err = certs.NewSecret(s.client, s.secretOptions())
	}
	if err == nil {
		s.source.Store(&source)
	}
	return err
}

func (s *Server) secretOptions() certs.SecretOptions {
	opts := s.opts.Secret
	opts.OnChange, opts.SigningKey = s.certsChanged, s.opts.converts()
	if s.host != "" {
		opts.Hosts = append([]string{s.host}, opts.Hosts...)
	}
	if s.hasUnknownClients.Load() && opts.CALifetime == 0 {
		opts.CALifetime = max(10*365*24*time.Hour, opts.Lifetime)
	}
	// With no publisher at all, Published stays nil, and the CA then never rotates.
	if s.opts.Upkeep != UpkeepOff {
		opts.Published = s.published
	}
	return opts
}

// published reports whether every publisher has the CA, the user's own included.
func (s *Server) published(ctx context.Context, ca []byte) (bool, error) {
	if s.hasUnknownClients.Load() {
		return false, errors.New("nothing would tell the clients of Server.Handle, so the present CA serves until it expires; give them Server.Bundle, and set Secret.Published")
	}
	if ok, err := s.keeper.Published(ctx, ca); !ok || s.opts.Secret.Published == nil {
		return ok, err
	}
	return s.opts.Secret.Published(ctx, ca)
}

func (s *Server) certsChanged() {
	s.keeper.Wake()
	s.closeReadyIfReady()
}

// signingKeys returns the keys that the replicas share, or nil if they have no Secret.
func (s *Server) signingKeys() [][]byte {
	if secret, ok := s.certs().(*certs.Secret); ok {
		return secret.SigningKeys()
	}
	return nil
}
