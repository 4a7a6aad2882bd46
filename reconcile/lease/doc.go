// Package lease decides which replica of a program owns which keys.
//
// A [Gate] hashes keys to partitions, and holds each of its partitions by a
// Kubernetes Lease, through client-go's leaderelection. One partition is leader
// election. With more, every replica works on its share of the keys. Give one
// Gate to all the controllers of a process, and start it before them, so that
// it stops after them.
//
// It guarantees:
//
//   - Fence. Once the last renewal was sent more than RenewDeadline ago by the
//     local clock, no run begins and the running ones are cancelled.
//   - Hand-over. A Lease is released only after every run in its partition has
//     ended, and only if this replica still holds it. A watch wakes the successor.
//   - Balance. Shares settle within one partition of each other, and a replica
//     that joins or leaves moves no more partitions than that takes.
//   - One count. A replica whose partition count is not the recorded one takes
//     no partition.
//   - Losing a Lease or the API server does not end [Gate.Run].
//
// It cannot stop a request that was already sent, or a run that ignores its
// context. Every replica still caches every object.
package lease
