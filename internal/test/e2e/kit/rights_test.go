//go:build e2e

package kit_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// rule reads "VERBS GROUP RESOURCES [NAMES]", where lists have commas and the core group is "core".
func rule(text string) rbacv1.PolicyRule {
	parts := strings.Fields(text)
	groups := map[string]string{"core": "", "kit": example.Group, "rbac": rbacv1.GroupName, "*": "*"}
	r := rbacv1.PolicyRule{Verbs: strings.Split(parts[0], ","), APIGroups: []string{groups[parts[1]]}, Resources: strings.Split(parts[2], ",")}
	if len(parts) > 3 {
		r.ResourceNames = strings.Split(parts[3], ",")
	}
	return r
}

// allow makes the probe's further calls those of a controller with these rules.
func (p *prober) allow(rules ...string) {
	var parsed []rbacv1.PolicyRule
	for _, text := range rules {
		parsed = append(parsed, rule(text))
	}
	p.shown, p.client = []string{"metadata.name"}, p.controller(parsed)
}

func (p *prober) watch(kind string, opts metav1.ListOptions) {
	client, _, _ := p.locate(kind)
	w, err := client.Watch(p.t.Context(), opts)
	if err == nil {
		w.Stop()
	}
	p.note("watch "+kind, err)
}

// everyVerb calls each verb on the Fleet a, which must exist.
func everyVerb(p *prober, a *object) {
	p.get("Fleet a")
	p.list("Fleet", "")
	p.watch("Fleet", metav1.ListOptions{})
	p.create("Fleet b", ``)
	p.update("Fleet a", a, ``)
	p.update("Fleet a/status", a, ``)
	p.patch("Fleet a", ``)
	p.patch("Fleet a/status", ``)
	p.delete("Fleet a", "")
	client, _, _ := p.locate("Fleet")
	p.note("delete all", client.DeleteCollection(p.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
}

func everyVerbWith(rules ...string) func(*prober) {
	return func(p *prober) {
		a := p.add("Fleet a")
		p.allow(rules...)
		everyVerb(p, a)
	}
}

const (
	readSecrets = `rules: [{apiGroups: [""], resources: [secrets], verbs: [get, list]}]`
	subjects    = `subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: nobody}], `
)

func bindingTo(kind, name string) string {
	return subjects + "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: " + kind + ", name: " + name + "}"
}

var rightsProbes = probes{
	"no rules":                            everyVerbWith(),
	"each verb is a right of its own":     everyVerbWith("get,watch,patch,delete kit fleets"),
	"the status is a resource of its own": everyVerbWith("update kit fleets/status"),
	"the group must match":                everyVerbWith("* core fleets"),
	"a wildcard for all":                  everyVerbWith("* * *"),
	"a wildcard for each status":          everyVerbWith("* kit */status"),
	"no wildcard for subresources":        everyVerbWith("* kit fleets/*"),
	"resourceNames never match a POST":    everyVerbWith("* kit fleets,fleets/status a,b"),
	"resourceNames match a list of one name": func(p *prober) {
		p.allow("list,watch,deletecollection kit fleets a")
		p.list("Fleet", "metadata.name=a", "metadata.name=b", "metadata.name!=a")
		p.watch("Fleet", metav1.ListOptions{FieldSelector: "metadata.name=a"})
		client, _, _ := p.locate("Fleet")
		p.note("delete all", client.DeleteCollection(p.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=a"}))
	},
	"a refusal comes before a 404": func(p *prober) {
		p.allow("get core secrets")
		p.get("Secret absent")
		p.get("ConfigMap absent")
		p.get("Unserved absent")
	},
	"a streaming list needs only watch": func(p *prober) {
		p.allow("watch core configmaps")
		p.watch("ConfigMap", metav1.ListOptions{SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})
	},
	"an apply needs create for a new object, by name": func(p *prober) {
		p.add("Fleet old")
		p.allow("patch kit fleets", "create kit fleets named")
		for _, name := range []string{"old", "new", "named"} {
			p.apply("us", "Fleet "+name, `spec: {color: red}`)
		}
	},
	"finalizers need only the object's verb": func(p *prober) {
		p.add("Fleet a")
		p.allow("patch kit fleets")
		p.patch("Fleet a", metadataWith(held))
	},
	"blockOwnerDeletion needs the owner's finalizers": func(p *prober) {
		a, b := p.add("Fleet a"), p.add("Fleet b")
		p.add("ConfigMap blocks-already", ownedBy(true, b))
		p.allow("create,patch,delete core configmaps", "update kit fleets/finalizers a")
		p.add("ConfigMap of-a", ownedBy(true, a))
		p.add("ConfigMap of-b", ownedBy(true, b))
		p.add("ConfigMap not-blocking", ownedBy(false, b))
		p.patch("ConfigMap not-blocking", metadataWith(ownedBy(true, b)))
		p.patch("ConfigMap blocks-already", metadataWith(ownedBy(true, a, b)))
	},
	"a change of owners needs delete": func(p *prober) {
		owner := p.add("Fleet owner")
		p.add("ConfigMap stray")
		p.allow("create,patch core configmaps")
		p.add("ConfigMap child", ownedBy(false, owner))
		p.patch("ConfigMap child", `data: {a: b}`)
		p.patch("ConfigMap child", `metadata: {ownerReferences: null}`)
		p.patch("ConfigMap stray", metadataWith(ownedBy(false, owner)))
	},
	"a role needs all that it grants": func(p *prober) {
		p.shown = []string{}
		p.create("Role existing", readSecrets)
		p.allow("create,patch rbac roles,clusterroles", "get core secrets", "list core secrets a")
		p.create("Role all", readSecrets)
		p.create("Role named", `rules: [{apiGroups: [""], resources: [secrets], verbs: [get, list], resourceNames: [a]}]`)
		p.create("Role wild", `rules: [{apiGroups: [""], resources: [secrets], verbs: ["*"]}]`)
		p.create("ClusterRole NS-url", `rules: [{nonResourceURLs: [/metrics], verbs: [get]}]`)
		p.create("ClusterRole NS", `aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}`)
		p.patch("Role existing", metadataWith(held))
		p.patch("Role existing", `metadata: {labels: {a: b}}`)
	},
	"escalate allows any role": func(p *prober) {
		p.allow("create,escalate rbac roles")
		p.create("Role all", readSecrets)
	},
	"a binding needs all that its role grants, or bind": func(p *prober) {
		p.shown = []string{}
		p.create("Role bindable", readSecrets)
		p.create("Role secrets", readSecrets)
		p.add("Role empty")
		p.allow("create rbac rolebindings", "bind rbac roles bindable,absent-but-bindable")
		for _, role := range []string{"bindable", "secrets", "empty", "absent", "absent-but-bindable"} {
			p.create("RoleBinding "+role, bindingTo("Role", role))
		}
	},
}

// chores each prepare something as the user, and return the work of a controller.
var chores = map[string]func(*prober) (work func()){
	"every verb": func(p *prober) func() {
		a := p.add("Fleet a")
		return func() { everyVerb(p, a) }
	},
	"applying and adopting children": func(p *prober) func() {
		owner := p.add("Fleet owner")
		p.add("Secret stray")
		return func() {
			p.apply("us", "ConfigMap child", metadataWith(ownedBy(true, owner)))
			p.apply("us", "Secret stray", metadataWith(ownedBy(false, owner)))
		}
	},
	"granting rights": func(p *prober) func() {
		return func() {
			p.create("Role reader", readSecrets)
			p.create("RoleBinding viewer", bindingTo("ClusterRole", "absent"))
		}
	},
}

func TestRightsSufficeOnTheRealServerAndEachIsNeeded(t *testing.T) {
	for name, chore := range chores {
		with := func(rules []rbacv1.PolicyRule) func(*prober) {
			return func(p *prober) {
				p.shown = []string{"metadata.name"}
				work := chore(p)
				p.client = p.controller(rules)
				work()
			}
		}
		_, rights := probeKit(t, "any", with(nil))
		for previous := []rbacv1.PolicyRule(nil); !assert.ObjectsAreEqual(previous, rights); { // a refusal hides the next right that a write needs
			previous = rights
			_, rights = probeKit(t, "any", with(previous))
		}
		require.NotEmpty(t, rights)
		t.Run(name+"/all", func(t *testing.T) {
			t.Parallel()
			assert.NotRegexp(t, refused, compare(t, with(rights)))
		})
		single := splitRules(rights)
		for i, missing := range single {
			t.Run(name+"/without "+missing.Verbs[0]+" "+missing.Resources[0], func(t *testing.T) {
				t.Parallel()
				assert.Regexp(t, refused, compare(t, with(slices.Delete(slices.Clone(single), i, i+1))))
			})
		}
	}
}

// A binding to an absent role is refused with a 404.
const refused = `403 Forbidden|404 NotFound`

// splitRules returns rules of one verb and one resource each.
func splitRules(rules []rbacv1.PolicyRule) (single []rbacv1.PolicyRule) {
	for _, r := range rules {
		for _, verb := range r.Verbs {
			for _, resource := range r.Resources {
				single = append(single, rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: r.APIGroups, Resources: []string{resource}, ResourceNames: r.ResourceNames})
			}
		}
	}
	return single
}
