package reconcile

import (
	"maps"
	"sync"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/bounded"
)

const (
	maxParked        = 10_000
	reasonGateOpened = "gate opened"
)

// park sets aside a key that the gate refused. Its timer and failures are dropped,
// because another replica runs it now.
//
// The order matters. The key is parked first and the gate is asked again second. If the
// gate opens before the second step, this call triggers the key. If it opens afterwards,
// the revisit finds the key parked.
func (c *Controller) park(key Key) {
	from := min(c.forget(key), fromOutside)
	c.parking.add(key, from)
	// Ask the gate again: if it opened just now, the revisit has missed this key.
	if c.gate.admits(key) {
		c.schedule.trigger(informer.Trigger{Key: key, Reason: reasonGateOpened}, from)
	}
}

// parking keeps the names of refused keys until they run.
//
// A key stays after the gate has opened, until its run begins, so a gate that closes again
// at once loses nothing.
type parking struct {
	mu sync.Mutex
	// A cache can name its keys again, and other sources cannot. The two are kept
	// apart so that a busy cache cannot push out a key that would be lost for good.
	byOrigin [fromOutside + 1]bounded.Recent[Key, origin]
}

func (p *parking) add(key Key, from origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byOrigin[from].Set(key, from)
}

func (p *parking) remove(key Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byOrigin[fromCache].Take(key)
	p.byOrigin[fromOutside].Take(key)
}

func (p *parking) len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byOrigin[fromCache].Len() + p.byOrigin[fromOutside].Len()
}

func (p *parking) all() map[Key]origin {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := maps.Collect(p.byOrigin[fromCache].All())
	maps.Insert(all, p.byOrigin[fromOutside].All())
	return all
}
