package queue_test

import (
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/queue"
)

type Key = cache.ObjectName

func add(q *queue.Queue[Key], namespace string, names ...string) {
	for _, name := range names {
		q.Add(Key{Namespace: namespace, Name: name})
	}
}

// drain stands in for a worker, and prints the keys in the order that they run.
func drain(q *queue.Queue[Key]) {
	var order []Key
	for q.Len() > 0 {
		k, _ := q.Get()
		order = append(order, k)
		q.Done(k)
	}
	fmt.Println(order)
}

// Namespaces take turns, so a burst in one does not delay the others.
func Example_fairTenants() {
	q, err := queue.New(queue.Options[Key]{
		Tenant: func(k Key) string { return k.Namespace },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer q.ShutDown()

	add(q, "noisy", "1", "2", "3")
	add(q, "quiet", "1")
	drain(q)
	// Output: [noisy/1 quiet/1 noisy/2 noisy/3]
}

// Production gets four starts in five while both shards have work.
func Example_priorityClass() {
	q, err := queue.New(queue.Options[Key]{
		Sharding: queue.Sharding[Key]{
			Shards: []queue.Shard{{Name: "normal"}, {Name: "high", Weight: 4}},
			Route: func(k Key) string {
				if k.Namespace == "prod" {
					return "high"
				}
				return "normal"
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer q.ShutDown()

	add(q, "dev", "1", "2", "3")
	add(q, "prod", "1", "2", "3", "4", "5")
	drain(q)
	// Output: [dev/1 prod/1 prod/2 prod/3 prod/4 dev/2 prod/5 dev/3]
}

// An account's keys run one at a time and in order, however many workers there are.
func ExampleHashed() {
	account := func(k Key) string { return k.Namespace }
	q, err := queue.New(queue.Options[Key]{
		Sharding: queue.Hashed(16, queue.Shard{Name: "account", MaxInFlight: 1}, account),
		Tenant:   account,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer q.ShutDown()

	add(q, "acme", "network", "database")
	add(q, "globex", "network", "database")
	first, _ := q.Get()
	second, _ := q.Get()
	q.Done(second)
	third, _ := q.Get() // acme's first key still runs, so its second is passed over
	fmt.Println(first, second, third)
	// Output: acme/network globex/network globex/database
}

// At most 20 runs start in a second, and at most 5 are under way.
func Example_rateCap() {
	q, err := queue.New(queue.Options[Key]{
		Sharding: queue.Sharding[Key]{
			Shards: []queue.Shard{{Name: "cloud", Rate: 20, MaxInFlight: 5}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer q.ShutDown()

	start := time.Now()
	add(q, "dns", "a", "b", "c")
	drain(q)
	fmt.Println("took 100 ms or more:", time.Since(start) >= 100*time.Millisecond)
	// Output:
	// [dns/a dns/b dns/c]
	// took 100 ms or more: true
}

// A namespace that floods the queue is moved to a capped shard, backlog and all.
func ExampleQueue_Reshard() {
	q, err := queue.New(queue.Options[Key]{})
	if err != nil {
		log.Fatal(err)
	}
	defer q.ShutDown()
	add(q, "noisy", "1", "2", "3")
	add(q, "quiet", "1")

	err = q.Reshard(queue.Sharding[Key]{
		Shards: []queue.Shard{{Name: "default"}, {Name: "quarantine", MaxInFlight: 1, Rate: 1}},
		Route: func(k Key) string {
			if k.Namespace == "noisy" {
				return "quarantine"
			}
			return "default"
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range q.Stats() {
		fmt.Println(s.Name, s.Waiting)
	}
	// Output:
	// default 1
	// quarantine 3
}
