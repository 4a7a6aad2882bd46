// Package queue decides which key a controller runs next.
//
// A [Queue] drops in wherever client-go's rate-limiting work queue does, and
// adds ways to share the workers. There is one table of keys; shards and
// tenants are only orderings over it. When a worker is free, Get picks
//
//  1. a [Shard], by weight, among those that are under their caps;
//  2. fresh work before background work, which still gets one turn in ten;
//  3. a tenant, in strict turns;
//  4. that tenant's oldest key.
//
// # Guarantees
//
//   - A key waits once, however often it is added.
//   - A key is with one worker at a time, even while its route or the sharding
//     changes. If it is added while it runs, it runs again after Done.
//   - No start exceeds a cap, and a share that a shard leaves idle goes to the rest.
//   - Route, Tenant and Backoff never run under the queue's lock. If Route or
//     Tenant panics, the key goes to the first shard or the unnamed tenant.
//   - No goroutine runs while keys wait, and memory is returned after a burst.
//
// With one uncapped shard and one tenant, a Queue behaves as client-go's does,
// timers and shutdown included, except that it ignores a Done for a key that
// is not running.
package queue
