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

// Guard makes admin require the token in tokenFile, if one is named. A program sends it as a
// bearer token, and a browser asks for it as a password. The file is read for each request,
// so the token can change without a restart.
func Guard(admin http.Handler, tokenFile string) (http.Handler, error) {
	// A page from elsewhere can have the browser send a request to loopback, or with a saved password.
	admin = http.NewCrossOriginProtection().Handler(admin)
	if tokenFile == "" {
		return onlyLoopbackHosts(admin), nil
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
		// A caller who sends "Bearer $(cat file)" sends the file's byte-order mark too.
		if got := strings.TrimFunc(tokenOf(r), isBlank); subtle.ConstantTimeCompare([]byte(got), []byte(want)) != 1 {
			w.Header()["Www-Authenticate"] = []string{"Bearer", `Basic realm="admin token", charset="UTF-8"`}
			http.Error(w, "send the token in --admin-token-file: as Authorization: Bearer, or in a browser as the password of any user", http.StatusUnauthorized)
			return
		}
		admin.ServeHTTP(w, r)
	}), nil
}

func tokenOf(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	_, password, _ := r.BasicAuth()
	return password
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
