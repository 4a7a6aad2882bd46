// Package upkeep keeps the cluster objects that tell an API server how to reach a
// webhook: CustomResourceDefinitions and webhook configurations. Each of them carries
// the server's CA bundle, so it is called a publisher.
//
// A [Publisher] holds what all kinds have in common: the loop that reads the object
// and writes it if it is wrong, revisions, and the back-off from a rival. What
// differs by kind is behind the subject interface. Read publisher.go first, then
// crd.go or configuration.go.
package upkeep
