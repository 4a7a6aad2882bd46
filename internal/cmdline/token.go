package cmdline

import (
	"bytes"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/setpoint/setpoint/internal/textfile"
)

// Guard makes admin require the bearer token in tokenFile, if one is named. The
// file is read for each request, so the token can change without a restart.
func Guard(admin http.Handler, tokenFile string) (http.Handler, error) {
	if tokenFile == "" {
		// Loopback keeps out other machines, but not a web page open on this one.
		return http.NewCrossOriginProtection().Handler(onlyLoopbackHosts(admin)), nil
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
		// A caller who sends "Bearer $(cat file)" sends the file's byte-order mark too.
		got = strings.TrimFunc(got, isBlank)
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(got), []byte(want)) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the header Authorization: Bearer, with the token in --admin-token-file", http.StatusUnauthorized)
			return
		}
		admin.ServeHTTP(w, r)
	}), nil
}

// onlyLoopbackHosts refuses a request that was meant for another host. A web page whose DNS
// name has been pointed at loopback passes for the same origin, but its name is still in Host.
func onlyLoopbackHosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopbackHost((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "without --admin-token-file, the Host must be localhost or a loopback address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// readToken returns the token as its owner sees it in an editor. A file that
// would give a token which nobody can type is an error. No error quotes the token.
func readToken(file string) (string, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("--admin-token-file: %w", err)
	}
	text, err := textfile.Decode(data)
	if err != nil || bytes.ContainsRune(text, utf8.RuneError) {
		return "", fmt.Errorf("--admin-token-file: %s: %w", file, textfile.ErrEncoding)
	}
	token := strings.TrimFunc(string(text), isBlank)
	if words := len(strings.Fields(token)); words != 1 {
		return "", fmt.Errorf("--admin-token-file: %s must hold one token, but has %d words", file, words)
	}
	for _, r := range token {
		if !unicode.IsGraphic(r) {
			return "", fmt.Errorf("--admin-token-file: the token in %s holds the invisible character %U; save it as plain UTF-8 text", file, r)
		}
	}
	return token, nil
}

// isBlank reports whether r is space, the end-of-file mark of DOS, or a character of
// no width, such as a byte-order mark.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\x1a' || unicode.Is(unicode.Cf, r) }
