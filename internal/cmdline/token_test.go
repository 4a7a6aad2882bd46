package cmdline_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/internal/cmdline"
)

func guard(t *testing.T, text string) (http.Handler, error) {
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return cmdline.Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), file)
}

func status(h http.Handler, token string) int {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("Authorization", "Bearer "+token)
	h.ServeHTTP(w, r)
	return w.Code
}

func TestTheTokenIsWhatAnEditorShows(t *testing.T) {
	for name, text := range map[string]string{
		"Notepad":                "\ufeffabc\r\n",
		"PowerShell":             "\xff\xfea\x00b\x00c\x00\r\x00\n\x00",
		"big-endian UTF-16":      "\xfe\xff\x00a\x00b\x00c",
		"copied from a web page": "\u00a0abc\u200b\n",
		"two byte-order marks":   "\ufeff\n\ufeffabc",
		"DOS":                    "abc\r\n\x1a",
	} {
		t.Run(name, func(t *testing.T) {
			h, err := guard(t, text)
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, status(h, "abc"))
			assert.Equal(t, http.StatusOK, status(h, "\ufeffabc"), "as sent by $(cat file)")
			for _, wrong := range []string{"", "\ufeff", "ab", "abcd"} {
				assert.Equal(t, http.StatusUnauthorized, status(h, wrong), "%q", wrong)
			}
		})
	}
}

func TestATokenThatNobodyCouldTypeIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff\r\n":          "has 0 words",
		"\xff\xfe":            "has 0 words",
		"s3cret\nold\n":       "has 2 words",
		"s3cret\u200bs3cret":  "invisible character U+200B",
		"a\x00b\x00c\x00":     "save it as UTF-8", // UTF-16 without a byte-order mark
		"s3cret\xa0":          "save it as UTF-8", // a non-breaking space in Windows-1252
		"\xff\xfea\x00b":      "save it as UTF-8", // cut off within a character
		"\x1b[32ms3cret\x1b[": "invisible character U+001B",
	} {
		_, err := guard(t, text)
		require.ErrorContains(t, err, want, "%q", text)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestWithoutATokenOnlyALoopbackHostIsServed(t *testing.T) {
	h, err := cmdline.Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "")
	require.NoError(t, err)
	for host, want := range map[string]int{
		"127.0.0.1:8081": http.StatusOK, "[::1]:8081": http.StatusOK, "localhost": http.StatusOK, "LOCALHOST:9000": http.StatusOK,
		"shop.example:8081": http.StatusForbidden, "127.0.0.1.shop.example": http.StatusForbidden, "": http.StatusForbidden,
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/reconcile", nil)
		r.Host = host
		h.ServeHTTP(w, r)
		assert.Equal(t, want, w.Code, host)
	}
}

func TestABrowserSendsTheTokenAsAPasswordButNotForAnotherSite(t *testing.T) {
	h, err := guard(t, "a:bc")
	require.NoError(t, err)
	post := func(password, site string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/reconcile", nil)
		r.SetBasicAuth("anyone", password)
		r.Header.Set("Sec-Fetch-Site", site)
		h.ServeHTTP(w, r)
		return w
	}
	assert.Equal(t, http.StatusOK, post("a:bc", "same-origin").Code)
	assert.Equal(t, http.StatusForbidden, post("a:bc", "cross-site").Code)
	assert.Equal(t, http.StatusUnauthorized, post("bc", "same-origin").Code)
	assert.Regexp(t, "^Basic realm=", post("", "none").Header().Values("WWW-Authenticate")[1])
}
