//go:build e2e && browser

// Package page_test looks at the status page of an operator on a real API server, in Chromium.
package page_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/setpoint/setpoint/app"
	"github.com/setpoint/setpoint/internal/test/e2e"
	"github.com/setpoint/setpoint/internal/test/operatortest"
)

func TestMain(m *testing.M) { e2e.Main(m) }

// value stands in objects, and must never be shown.
const value = "hunter2"

func kubectl(t *testing.T, input, args string) {
	t.Helper()
	cmd := e2e.Shared(t).Kubectl(t.Context(), strings.Fields(args)...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func site(namespace, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: shop.example/v1, kind: Site, metadata: {namespace: %s, name: %s}, spec: {%s}}\n", namespace, name, spec)
}

// await waits until the text form of an answer matches.
func await(t *testing.T, admin, query, pattern string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		text, err := operatortest.Fetch(t.Context(), http.MethodGet, admin+"/debug/setpoint?"+query)
		require.NoError(c, err)
		require.Regexp(c, pattern, text)
		require.NotContains(c, text, value)
	}, time.Minute, 50*time.Millisecond)
}

// look starts a browser, which at the end must have asked only the admin address.
func look(t *testing.T, admin string) *browser {
	b := newBrowser(t)
	t.Cleanup(func() {
		require.NotEmpty(t, b.requested)
		for _, url := range b.requested {
			assert.Regexp(t, `^(data:,$|http://(\w+:\w+@)?`+admin+`/)`, url)
		}
	})
	return b
}

func TestThePage(t *testing.T) {
	cp := e2e.Shared(t)
	e2e.InstallCRD(t, cp, []byte(crd))
	for _, namespace := range []string{"shop", "blog"} {
		kubectl(t, "", "create namespace "+namespace)
		kubectl(t, "", "create secret generic database --from-literal=password="+value+" -n "+namespace)
	}
	kubectl(t, "", "create service clusterip web --tcp=80 -n shop")
	kubectl(t, site("shop", "web", "pages: home sale")+site("shop", "checkout", "pages: cart")+site("blog", "news", "pages: front"), "apply -f -")

	t.Run("an operator with its rights", func(t *testing.T) {
		admin := runOperator(t, app.Options{Config: cp.Config(), Namespace: "shop"})
		await(t, admin, "", `(?s)role +leader.*(idle +True.*){3}`)
		b := look(t, admin)
		b.open("http://" + admin)
		b.screenshot("healthy")
		assert.Equal(t, []string{"Nothing is in trouble"}, b.texts(".banner"))
		assert.Equal(t, []string{"leader"}, b.texts("#role"))
		assert.Contains(t, b.texts("#caches tr"), "Secret synced 2", "a cache that is only tracked")

		// A blocked child.
		kubectl(t, "", "create configmap web-about -n shop")
		kubectl(t, site("shop", "web", "pages: home about"), "apply -f -")
		await(t, admin, "namespace=shop&name=web", `(?s)ready +False.*web-about +blocked.*web-sale +held back`)
		b.open("http://" + admin)
		b.screenshot("trouble")
		assert.Equal(t, []string{"shop/web", "blog/news", "shop/checkout"}, b.texts(".object a"), "trouble comes first")
		b.click(".object a")
		b.screenshot("blocked")
		assert.Equal(t, []string{"Secret shop/database 1 found", "every Service in shop 1 found"}, b.texts(".reads .card"))
		assert.Regexp(t, "^ConfigMap shop/web-about blocked .*not owned.*\nConfigMap shop/web-sale held back .*\nConfigMap shop/web-home right\nDeployment shop/web right$",
			strings.Join(b.texts(".keeps .card"), "\n"))
		assert.IsIncreasing(t, eval[[]float64](b, `[".reads .card", ".subject", ".keeps .card"].map(s => document.querySelector(s).getBoundingClientRect()).flatMap(r => [r.left, r.right])`))
		assert.Contains(t, b.texts(".runs .action"), "blocked ConfigMap shop/web-about")
		assert.Contains(t, b.texts(".runs .action"), "write Site shop/web", "its status")

		// Users' text, and a value that the server quotes.
		kubectl(t, site("blog", "markup", `failWith: "<img src=/x><script>document.title='run'</script>\u202e"`)+site("blog", "refused", "pull: "+value), "apply -f -")
		await(t, admin, "in=blog&state=trouble", `(?s)OBJECT.*blog/markup.*blog/refused`)
		for query, want := range map[string]string{
			"namespace=blog&name=markup": `<img src=/x><script>document.title='run'</script>\u202e`, "namespace=blog&name=refused": "imagePullPolicy",
			"": "<img src=/x>", "contains=%22%3E%3Cimg+src%3D/x%3E": "No more objects match",
		} {
			b.open("http://" + admin + "/?" + query)
			assert.Contains(t, b.texts("main")[0], want)
			assert.Empty(t, b.texts("img, script"))
			assert.NotContains(t, eval[string](b, "document.documentElement.outerHTML"), value)
		}

		// The filter and the pages.
		var many strings.Builder
		for n := range 60 {
			many.WriteString(site("default", fmt.Sprintf("site-%02d", n), ""))
		}
		kubectl(t, many.String(), "create -f -")
		await(t, admin, "", "63 in trouble")
		b.open("http://" + admin)
		b.fill("in", "default")
		b.fill("contains", "site-")
		b.fill("state", "trouble")
		b.click("form button")
		assert.Len(t, b.texts(".object"), 50)
		b.click("[rel=next]")
		assert.Equal(t, []string{"51 to 60 of 60 First page"}, b.texts("footer"))
		b.click(".object a")
		assert.Equal(t, []string{"Secret default/database missing"}, b.texts(".reads .card"))
	})

	for n, resource := range []string{"secrets", "leases"} {
		t.Run("with no right to "+resource, func(t *testing.T) {
			user := "without-" + resource
			kubectl(t, "", "create clusterrole "+user+" --verb=* --resource=sites,services,deployments,configmaps,"+[]string{"leases", "secrets"}[n])
			kubectl(t, "", "create clusterrolebinding "+user+" --clusterrole="+user+" --user="+user)
			admin := runOperator(t, app.Options{Config: cp.ConfigFor(user), Namespace: "shop", WatchNamespaces: []string{"shop"}})
			await(t, admin, "namespace=shop&name=web", `(?s)state +cannot run.*note [^\n]*`+resource+`\S* [^\n]*is forbidden`)
			await(t, admin, "", `(?s)([A-Z]\w+ +synced.*){4}OBJECT.*shop/web`)
			b := look(t, admin)
			b.open("http://" + admin)
			b.screenshot(user)
			assert.Regexp(t, resource+`\S* .*is forbidden`, b.texts(".banner")[0])
			assert.Equal(t, []string{"cannot take the lease"}, b.texts("#role"))
			assert.Equal(t, []string{"shop/checkout", "shop/web"}, b.texts(".object a"))
			assert.Equal(t, []string{"cannot run", "cannot run"}, b.texts(".object td:nth-child(3)"))
			assert.Len(t, b.texts("[role=alert]"), 1, "each cause is given once")
		})
	}

	t.Run("with a token", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "token")
		require.NoError(t, os.WriteFile(file, []byte("opensesame\n"), 0o600))
		admin := runOperator(t, app.Options{Config: cp.Config(), Namespace: "shop", WatchNamespaces: []string{"shop"}, AdminTokenFile: file})
		await(t, "anyone:opensesame@"+admin, "", "(?s)OBJECT.*shop/web")
		_, err := operatortest.Fetch(t.Context(), http.MethodGet, admin)
		require.ErrorContains(t, err, "401")

		// A browser sends a password only after the server has asked for one, and then keeps it.
		b := look(t, admin)
		b.open("http://anyone:opensesame@" + admin)
		b.open("http://" + admin + "/?contains=checkout")
		b.click(".object a")
		assert.Equal(t, []string{"shop/checkout"}, b.texts(".subject .name"))
	})
}
