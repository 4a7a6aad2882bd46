package main

import (
	"fmt"
	"net/http"
)

const oldVersion = "deploymentconfigs.v1alpha1.apps.setpoint.example"

// tell is the story. Each expect is a check: the demo fails if its patterns never match.
func tell(s *stage) {
	edit := func(resource, container, image string) command {
		return s.kubectl("patch", resource, "web", "--type=merge", "-p",
			fmt.Sprintf(`{"spec":{"template":{"spec":{"containers":[{"name":%q,"image":%q}]}}}}`, container, image))
	}
	explain := func(name string) command {
		return s.curl(http.MethodGet, s.operator.Admin+"/debug/setpoint?namespace=default&name="+name)
	}
	var (
		config      = s.kubectl("get", "dc", "web")
		replicaSets = s.kubectl("get", "rs", "-o", "custom-columns=NAME:.metadata.name,REPLICAS:.spec.replicas,IMAGE:.spec.template.spec.containers[0].image")
	)

	s.scene("Start", "The cluster is empty. The operator makes its certificates, installs its CRD and takes the lease.")
	s.expect(s.curl(http.MethodGet, s.operator.HTTP+"/readyz"))
	s.expect(s.kubectl("get", "crd,secret,lease", "-o", "name"), `deploymentconfigs\.apps\.setpoint\.example$`, `^secret/`, `^lease`)

	s.scene("Create", "A DeploymentConfig gets version 1, and a ReplicaSet for it.")
	s.do(s.kubectl("apply", "-f", "cmd/demo/web.yaml"))
	s.expect(config, `^web +1 +2 +True`)
	s.expect(replicaSets, `^web-1 +2 +web:1$`)

	s.scene("Edit", "A new pod template is a new version. The one before it is scaled to zero.")
	s.do(edit("dc", "web", "web:2"))
	s.expect(replicaSets, `^web-1 +0 +web:1$`, `^web-2 +2 +web:2$`)

	s.scene("Priority", "A label moves the object to a shard of the queue that gets three starts in four under load.")
	priorityAdds := grep(s.curl(http.MethodGet, s.operator.HTTP+"/metrics"), "workqueue_adds_total.*priority")
	s.expect(priorityAdds, `"deploy".* 0$`)
	s.do(s.kubectl("label", "dc", "web", "apps.setpoint.example/priority=high"))
	s.expect(priorityAdds, `"deploy".* [1-9]\d*$`)

	s.scene("The old API version", "The operator's webhook serves v1alpha1, which has a flag in place of the list of triggers.\n"+
		"It has no revisionHistoryLimit, yet an edit through it keeps that field.")
	s.expect(s.kubectl("get", oldVersion, "web"), `REDEPLOY`, `^web +2 +2 +true`)
	s.do(edit(oldVersion, "web", "web:3"))
	s.expect(s.kubectl("get", "dc", "web", "-o", "custom-columns=VERSION:.status.latestVersion,LIMIT:.spec.revisionHistoryLimit"), `^3 +3$`)

	s.scene("A kind that may not exist", "The object asks for a PodMonitor, which this cluster has never heard of. That is no error.\n"+
		"A few seconds after the CRD appears so does the PodMonitor, with no edit and no restart.")
	s.do(s.kubectl("patch", "dc", "web", "--type=merge", "-p", `{"spec":{"monitoring":true}}`))
	s.expect(config, `^web +3 +2 +True +NotInstalled`)
	s.do(s.kubectl("apply", "-f", "cmd/demo/podmonitors.yaml"))
	s.expect(s.kubectl("get", "podmonitors"), `^web `)

	s.scene("A trigger from outside", "Anything that can POST can ask for a run. The operator remembers why each run happened.")
	s.do(s.curl(http.MethodPost, s.operator.Admin+"/reconcile?namespace=default&name=web"))
	s.expect(grep(explain("web"), "HTTP request"), `success`)

	s.scene("Fatal errors", "The server refuses a bad container name in web, and a missing image in worker.\n"+
		"No retry would change its mind, so the operator says why and waits. Version 3 of web keeps its replicas.")
	s.do(edit("dc", "Not_Valid", "web:4"))
	s.do(s.kubectl("apply", "-f", "cmd/demo/worker.yaml"))
	s.expect(s.kubectl("get", "dc"), `^web +4 +2 +False +TemplateRejected`, `^worker +1 +1 +False +TemplateRejected`)
	s.expect(s.kubectl("get", "events", "--field-selector=type=Warning,involvedObject.name=worker", "-o", "custom-columns=REASON:.reason,MESSAGE:.message"),
		`^TemplateRejected .*image: Required value`)
	s.expect(replicaSets, `^web-3 +2 +web:3\n\z`)

	s.scene("Recovery", "A mended template rolls out at once. The other broken object holds nothing up.")
	s.do(edit("dc", "web", "web:5"))
	s.expect(config, `^web +5 +2 +True`)
	s.expect(replicaSets, `^web-3 +0 +web:3$`, `^web-5 +2 +web:5$`)

	s.scene("Why is worker not running?", "Each controller explains it: the state now, the next attempt, and the last runs with their triggers.")
	s.expect(explain("worker"), `state +fatal$`, `last error .*image: Required value`)
}
