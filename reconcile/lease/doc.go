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
// # Hand-overs
//
// When a replica stops, or gives a partition to one that has joined, it begins no more runs
// there. It gives the running ones [Options.GracePeriod] before it cancels them, and
// context.Cause says why. A release that fails, or has no answer within 2 seconds, is logged,
// and that Lease is left to expire. A frozen process is fenced like one that is cut off,
// because each run reads the clock before it begins.
//
// Retry state and timers do not move, and the new owner's cache may lack the last owner's
// latest writes. A key that came only from an outside source is in no cache, so a replica knows
// it only if it is among the last 10,000 that it was given and did not own.
//
// Clocks may differ, but must tick at about the same rate. With the defaults, another replica's
// clock may run up to 1.5 times as fast, which uses up the 5 seconds that cancelled runs have.
//
// # Failures
//
// Run begins by trying the verbs that it needs, so even a standby reports a missing right
// within 5 seconds. With one partition it tries create only if the Lease is absent. Later
// failures show in the log and in [Gate.Check]:
//
//   - If the API server is away, work stops at the fence. Afterwards each replica resumes its
//     share, since an outage does not count toward a member's expiry.
//   - If a request has waited half of RenewDeadline, the gate opens a new connection.
//   - A replica that cannot watch Leases lists them every RetryPeriod. If it cannot list them
//     either, it renews what it holds and takes nothing more, and its membership expires.
//   - A replica that cannot claim or renew a partition deletes its membership after half of
//     RenewDeadline, and others take what it does not hold. It joins again when a dry run of
//     that write succeeds.
//   - If a run ignores cancellation, its Lease is not released. In a rebalancing the replica
//     keeps the partition, and logs the key.
//
// # Leases that are edited by hand
//
// To move a partition, stop its holder. If a Lease is edited instead, its holder reacts as soon
// as its watch reports the change, and within RenewDeadline if it is cut off:
//
//   - A deleted Lease is put back at the next renewal. Only a replica that starts in between
//     takes it.
//   - If the holder is cleared, it cancels its runs, and a replica takes the Lease at once. If
//     it is replaced, the partition has no owner until the Lease expires.
//   - The next renewal repairs a shortened duration, changed times, and a removed label or
//     count.
//   - If the count is changed, replicas with another count stop work until it is right or the
//     first Lease is deleted. With several partitions, removing both the label and the count
//     does the same.
//
// # Moving from another elector
//
// With the old program's Lease name and namespace, and one partition, old and new processes
// contend for one Lease, so a rolling update is safe. Raise the count afterwards, and do not
// roll back past that, since a plain elector knows only the first Lease. A Lease that only a
// plain elector has held counts as one partition and has no label, so delete it by name.
//
// # Cost and tests
//
// Each partition is one write every RetryPeriod. With several partitions, so is each replica.
// Every replica has one watch, which delivers all of those writes: 7,650 events a second in all
// for 50 replicas and 256 partitions. A LeaseDuration of 60 seconds cuts that to a quarter. It
// slows the recovery from a crash, but not a hand-over.
//
// client-go's fake has no update conflicts and buffers 100 watch events, so with [NewForClient]
// it serves one replica with a few partitions.
//
// # Stored formats
//
// Replicas of different releases must agree on these, so they will not change.
//
//	partition 0         Lease NAME, for every count
//	partition i > 0     Lease NAME-partition-i
//	membership          Lease NAME-member-SUFFIX, with several partitions
//	holder              IDENTITY_SUFFIX; empty when released
//	label, on all       lease.setpoint.example/gate: NAME
//	on partition 0      annotation lease.setpoint.example/partitions: "COUNT"
//
// A membership's holder is the replica, and its acquireTime is when that joined. Members are
// ordered by acquireTime and then by holder, and the earlier ones get the larger shares.
// Holders keep their lowest partitions, and the rest go to the members with room, in order.
// Replicas beyond the count stand by.
//
// A key's partition is the first four bytes of the SHA-256 of namespace/name, or of the name if
// there is no namespace, read as big-endian, modulo the count. That hash is unrelated to the
// one of queue.Hashed, so a replica's keys spread over all its shards. This prints the
// partition of default/web, of 16:
//
//	echo $(( 0x$(printf %s default/web | sha256sum | cut -c1-8) % 16 ))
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
