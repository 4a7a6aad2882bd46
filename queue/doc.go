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
//
// # Differences from client-go
//
// A seeded test compares the two queues over random operations, and finds only these
// differences:
//
//   - A Done for a key that is not running is ignored. client-go may queue the key twice.
//   - The default backoff is for each key alone. client-go also has one bucket for all keys.
//   - AddAfter never blocks.
//   - A ShutDown ends a drain, even one that followed an earlier ShutDown.
//   - Get may wait for a cap although Len is above zero.
//   - After ShutDown, Get reports shutdown where a cap would make it wait. So keys that Rate
//     holds back are left, as delayed keys are.
//   - A key that is added while it runs begins to wait at Done. client-go's metrics count from
//     the add.
//
// # Tenants and caps
//
// Tenants need no declaring, and cost memory only while they have keys. They are compared
// exactly, so two never share a turn. Groups that [Hashed] puts in one shard do share its caps,
// so one that is stuck holds up the others there. If the groups are known, list a shard for
// each.
//
// Keys that a cap holds back wait in the queue, so no worker sleeps on a limiter. Timers fire a
// little late, so a Rate of several hundred a second is not quite reached. Caps limit starts
// and interrupt no run, so after [Queue.Reshard] has lowered a cap, more keys may be running
// until some finish. Reshard holds the lock for a time that grows with the backlog.
//
// [New] and Reshard refuse a Route with no shards, several shards with no Route, a name that is
// repeated or is not UTF-8, a negative number, and a Rate of NaN. Each unknown name from Route,
// and each panic's message, is logged once, up to 32 for a sharding.
//
// # In a controller-runtime controller
//
// Make a Queue of its reconcile.Request, and return that from the controller's NewQueue option.
// controller-runtime passes priorities only to its own kind of queue, so its initial list
// arrives as fresh work. Its RateLimiter option is ignored: set [Options.Backoff], whose
// default gives the same delays. Its metrics registry already has the workqueue_* names with
// other labels, so register metrics.Queue in a registry of your own.
package queue
