# The CRD is not here: the operator installs it, with its webhook's address and CA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: configchange
resources:
- namespace.yaml
- rbac.yaml
- service.yaml
- networkpolicy.yaml
- deployment.yaml
labels:
- pairs: {app.kubernetes.io/name: configchange}
  includeSelectors: true
images:
# No image is published. Build one from ../Dockerfile and name it here.
- name: configchange
  newName: registry.example/configchange
  newTag: dev
