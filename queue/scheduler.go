package queue

import (
	"math"
	"time"
)

// The scheduler picks the shard that starts next, by stride scheduling: each
// start moves a shard's pass on by 1/Weight, and the lowest pass goes first.
// Giving each shard Weight starts in a row would be simpler, but 900:100 would
// then be burstier than 9:1, and a shard would forfeit its turn at every cap.
//
// The queue's lock guards it.
//
// For example, with weights 3 and 1, the first shard's pass grows by a third with each
// start and the second's by one. So the first starts three times for each start of the
// second, evenly spread.
type scheduler[K comparable] struct {
	clock  clock
	pass   float64                           // of the latest start
	ready  ranking[float64, *shard[K]]       // may start a key now; by pass
	paused ranking[time.Duration, *shard[K]] // held back only by Rate; by the end of the pause
	alarm  alarm                             // rings when the first pause ends
}

// next returns the shard whose turn it is, or nil if none may start a key.
func (sc *scheduler[K]) next() *shard[K] {
	sc.resume() // busy workers need not wait for the alarm
	if sc.ready.len() == 0 {
		return nil
	}
	return sc.ready.first().item
}

// charge records a start. The caller must update s afterwards.
func (sc *scheduler[K]) charge(s *shard[K], now time.Duration) {
	sc.pass = s.pass
	s.pass += 1 / float64(s.Weight)
	s.started, s.lastStart = true, now
}

// update files s under ready, paused or neither.
//
// It is called whenever something that decides this has changed: the shard's waiting keys,
// its running ones, or its caps.
func (sc *scheduler[K]) update(s *shard[K]) {
	switch {
	case s.waiting == 0 || s.MaxInFlight > 0 && s.busy >= s.MaxInFlight:
		sc.ready.remove(&s.turn)
		sc.paused.remove(&s.pause)
	case s.Rate > 0 && s.started && sc.clock.now() < s.nextStart():
		sc.ready.remove(&s.turn)
		sc.paused.set(&s.pause, s.nextStart())
		sc.arm()
	default:
		sc.paused.remove(&s.pause)
		s.pass = max(s.pass, sc.pass) // an idle shard saves up no credit
		sc.ready.set(&s.turn, s.pass)
	}
}

// resume readies the shards whose pause has ended.
func (sc *scheduler[K]) resume() {
	for sc.paused.len() > 0 && sc.paused.first().rank <= sc.clock.now() {
		sc.update(sc.paused.first().item)
	}
}

// arm sets the alarm for the first pause to end, in case every worker is asleep by then.
func (sc *scheduler[K]) arm() {
	if sc.paused.len() > 0 {
		sc.alarm.set(sc.paused.first().rank - sc.clock.now())
	}
}

// nextStart is the earliest time that Rate allows.
func (s *shard[K]) nextStart() time.Duration {
	gap := math.Ceil(float64(time.Second) / s.Rate)
	return s.lastStart + time.Duration(min(gap, float64(forever)))
}
