package reconcile

import (
	"time"

	"github.com/setpoint/setpoint/informer"
	"github.com/setpoint/setpoint/internal/echo"
)

// state is what a controller knows about one key. The table's lock guards it.
type state struct {
	key Key

	queued   bool
	queuedAt time.Time
	cause    cause // of the queued run

	run  *run               // in progress
	held []informer.Trigger // events during it, which may turn out to be its echoes

	timer    *time.Timer
	due      time.Time
	timerFor string

	failing failing
	writes  []echo.Write // by recent runs
	streak  int          // runs in a row that the key caused itself
	warned  bool         // about this streak
	history []record     // oldest first

	unlisted bool // no cache could name this key again
	offered  bool // only an offer vouches for it
}

// failing is a key's run of bad luck. It is zero after a success.
type failing struct {
	failures  int
	conflicts int
	since     time.Time
	fatal     bool
	err       string
}

// cause is why a key runs.
type cause struct {
	reason string
	event  *echo.Event
	echo   bool
}

func (c cause) String() string {
	text := c.reason
	if c.event != nil {
		text = c.event.Resource + " " + c.event.Object.String() + " " + text
	}
	if c.echo {
		text += " (own write)"
	}
	return text
}

// run is one call of the function. Its worker owns it until the table's end.
type run struct {
	record
	key     Key
	failing failing // before it
	writes  echo.Log
}

// record is what history keeps of a run.
type record struct {
	id       uint64
	cause    cause
	began    time.Time
	duration time.Duration
	outcome  Outcome
	err      string
}

// wrote reports whether one of the key's recent writes stands in the given relation to e.
func (s *state) wrote(e *echo.Event, relation func(*echo.Write, *echo.Event) bool) bool {
	for n := range s.writes {
		if relation(&s.writes[n], e) {
			return true
		}
	}
	return false
}

func (s *state) lastRun() record {
	if len(s.history) == 0 {
		return record{}
	}
	return s.history[len(s.history)-1]
}

// busy reports whether the key has a run in progress or to come.
func (s *state) busy() bool { return s.queued || s.run != nil || s.timer != nil }

// needed reports whether forgetting the key would lose more than history.
func (s *state) needed() bool { return s.busy() || s.failing.fatal }

func (s *state) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// phase is a key's state in a word.
type phase string

const (
	idle       phase = "idle"
	waiting    phase = "waiting"
	running    phase = "running"
	backingOff phase = "backing off"
	fatal      phase = "fatal"
	slowed     phase = "slowed"
	notOwned   phase = "not owned"
)

func (s *state) phase() phase {
	switch {
	case s.run != nil:
		return running
	case s.queued:
		return waiting
	case s.timer != nil && s.timerFor == reasonSlowed:
		return slowed
	case s.failing.fatal:
		return fatal
	case s.failing != failing{}:
		return backingOff
	}
	return idle
}
