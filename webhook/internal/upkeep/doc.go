// Package upkeep keeps the cluster objects that tell an API server how to reach a
// webhook: CustomResourceDefinitions and webhook configurations. Each of them carries
// the server's CA bundle, so it is called a publisher.
//
// A [Publisher] is the loop that reads one object and writes it if it is wrong. Before
// each write it asks three questions:
//
//   - Is the object this installation's? See owner.go.
//   - Has a later release written it? See release.go.
//   - Would the write remove something that may hold data? See additive.go.
//
// What differs by kind is behind the subject interface, in crd.go and configuration.go.
// A [Keeper] runs all of a server's publishers, and strays.go removes the configurations
// that an earlier release left behind.
package upkeep
