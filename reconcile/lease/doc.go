// Package lease decides which replica of a program owns which keys.
//
// A [Gate] hashes keys to partitions, and holds each of its partitions by a
// Kubernetes Lease, through client-go's leaderelection. One partition is leader
// election. With more, every replica works on its share of the keys. Give one
// Gate to all the controllers of a process, and start it before them, so that
// it stops after them.
//
// # Guarantees
//
//   - Fence. Once the last renewal was sent more than RenewDeadline ago by the
//     local clock, no run begins and the running ones are cancelled.
//   - Hand-over. A Lease is released only after every run in its partition has
//     ended, and only if this replica still holds it. A watch wakes the successor.
//   - Balance. Shares settle within one partition of each other, and a replica
//     that joins or leaves moves no more partitions than that takes.
//   - No partition stays without an owner while some replica can hold it. A replica
//     that dies, or that cannot claim or renew, leaves its share to the others.
//   - One count. A replica whose partition count is not the recorded one takes
//     no partition.
//   - Losing a Lease or the API server does not end [Gate.Run].
//
// A Gate cannot stop a request that was already sent, or a run that ignores its
// context. Every replica still caches every object.
//
// # Reading the code
//
// Replicas never talk to each other. Each one watches the Leases, works out the
// same plan from them, and acts on its own part of that plan.
//
//		watch ─▶ view ─▶ plan ─▶ partition ─▶ term ─claim, renew, release─▶ API server
//	                         member ──────announce, withdraw──────────▶
//
// The files follow that path:
//
//   - view.go is what the watch has shown: who holds each partition, and which
//     replicas are alive.
//   - plan.go is a pure function from the view to each partition's owner.
//   - partition.go has the five states of one partition, and balancer.go the loop
//     that moves each partition toward the plan.
//   - term.go and lock.go hold one Lease through client-go's elector.
//   - member.go announces this replica, so that the others give it a share.
package lease
