package rollout

import (
	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/queue"
)

// priorityLabel, with the value "high", moves an object to the priority shard.
const priorityLabel = "apps.setpoint.example/priority"

// sharding gives labelled objects three starts in four while every shard has
// work, and hashes the rest over four shards. An idle share goes to the others.
func (o *operator) sharding() queue.Sharding[informer.Key] {
	normal := queue.Hashed(4, queue.Shard{Name: "normal", Weight: 1}, informer.Key.String)
	return queue.Sharding[informer.Key]{
		Shards: append(normal.Shards, queue.Shard{Name: "priority", Weight: 12}),
		Route: func(key informer.Key) string {
			if dc, err := o.configs.Get(key); err == nil && dc.Labels[priorityLabel] == "high" {
				return "priority"
			}
			return normal.Route(key)
		},
	}
}
