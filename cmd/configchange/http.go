package main

import (
	"context"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/reconcile"
)

// serve returns a part that serves plain HTTP at the address given by a flag.
func serve(flagName, addr string, handler http.Handler) reconcile.RunnerFunc {
	return func(ctx context.Context) error {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			return fmt.Errorf("%s: %w", flagName, err)
		}
		klog.FromContext(ctx).Info("Listening", "flag", flagName, "address", listener.Addr().String())
		server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
		// It stops last, when no answer is left that is worth waiting for.
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		if err := server.Serve(listener); ctx.Err() == nil {
			return fmt.Errorf("%s: %w", flagName, err)
		}
		return nil
	}
}

// guard makes admin require the bearer token in tokenFile, if one is named. The
// file is read for each request, so the token can change without a restart.
func guard(admin http.Handler, tokenFile string) (http.Handler, error) {
	if tokenFile == "" {
		// Loopback keeps out other machines, but not a web page open on this one.
		return http.NewCrossOriginProtection().Handler(admin), nil
	}
	if _, err := readToken(tokenFile); err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		want, err := readToken(tokenFile)
		if err != nil {
			http.Error(w, "the server cannot read a token from --admin-token-file", http.StatusServiceUnavailable)
			return
		}
		scheme, got, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(got), []byte(want)) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the header Authorization: Bearer, with the token in --admin-token-file", http.StatusUnauthorized)
			return
		}
		admin.ServeHTTP(w, r)
	}), nil
}

func readToken(file string) (string, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("--admin-token-file: %w", err)
	}
	words := strings.Fields(string(text))
	if len(words) != 1 {
		return "", fmt.Errorf("--admin-token-file: %s must hold one token, but has %d words", file, len(words))
	}
	return words[0], nil
}
