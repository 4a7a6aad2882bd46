// Package explain turns what controllers know into answers for people and programs.
//
// Package reconcile supplies the facts, as a [Controller]. This package gathers them into an
// [Answer], and writes that as text or JSON. Package app draws the same Answer as a page.
//
// An Answer has names, reasons and errors, and no value of any object's field.
package explain

import (
	"errors"
	"strings"
	"time"

	"github.com/setpoint/setpoint/informer"
)

// An Answer is about all controllers, or about one key. Programs read the JSON names of this
// type and those below, so none may change.
type Answer struct {
	Replica   *Replica    `json:"replica,omitempty"`
	Overviews []*Overview `json:"-"`
	Keys      []*Key      `json:"-"` // one for each controller, in place of Overviews
	Table     *Table      `json:"table,omitempty"`
}

// Replica is what package app knows beyond its controllers.
type Replica struct {
	Program  string    `json:"program"`
	Role     string    `json:"role"`
	NotReady []Problem `json:"notReady,omitempty"`
	Caches   []Cache   `json:"caches"`
	Obstacle error     `json:"-"` // keeps it from taking the lease
}

// A Problem is a failing line of the readiness probe.
type Problem struct {
	Part  string `json:"part"`
	Error string `json:"error"`
}

// Overview is about a whole controller.
type Overview struct {
	Controller  string        `json:"controller"`
	NotReady    string        `json:"notReady,omitempty"`
	SourceError string        `json:"sourceError,omitempty"`
	Workers     int           `json:"workers"`
	Parked      int           `json:"parked"`
	Partitions  *Partitions   `json:"partitions,omitempty"`
	Caches      []Cache       `json:"caches"`
	Shards      []Shard       `json:"shards"`
	Counts      map[State]int `json:"counts"`
	Keys        []Key         `json:"keys"`
	Omitted     int           `json:"omitted"` // keys that were kept out of Keys
}

// Partitions says which shares of the keys this replica holds.
type Partitions struct {
	Owned []int `json:"owned"`
	Total int   `json:"total"`
}

// Cache is an informer's health.
type Cache struct {
	Resource  string `json:"resource"`
	Synced    bool   `json:"synced"`
	Installed bool   `json:"installed"`
	Objects   int    `json:"objects"`
	Error     string `json:"error,omitempty"`
}

// CacheOf describes an informer.
func CacheOf(s informer.Stats) Cache {
	if !strings.Contains(ErrorText(s.Err), ErrorText(s.Forbidden)) { // Err has it if no namespace works
		s.Err = errors.Join(s.Err, s.Forbidden)
	}
	return Cache{s.Resource, s.Synced, s.Installed, s.Objects, ErrorText(s.Err)}
}

// State is the cache's health in a word or two.
func (c Cache) State() string {
	switch {
	case !c.Synced:
		return "not synced"
	case c.Error != "":
		return "failing"
	case !c.Installed:
		return "not installed"
	}
	return "synced"
}

// Shard is a part of a controller's queue.
type Shard struct {
	Name              string  `json:"name"`
	Waiting           int     `json:"waiting"`
	InFlight          int     `json:"inFlight"`
	OldestWaitSeconds float64 `json:"oldestWaitSeconds"`
}

// State is a key's state in a word or two.
type State string

// The states of a key.
const (
	Idle       State = "idle"
	Waiting    State = "waiting"
	Running    State = "running"
	BackingOff State = "backing off"
	Fatal      State = "fatal"
	Slowed     State = "slowed"
	NotOwned   State = "not owned"  // this replica works, but does not hold the key
	CannotRun  State = "cannot run" // something, such as a missing right, keeps it from holding any
)

// IsTrouble reports whether a key in this state needs someone's attention.
func (s State) IsTrouble() bool {
	return s == BackingOff || s == Fatal || s == Slowed || s == CannotRun
}

// Key is a line of an overview, or the whole answer for one key. Only the latter has the
// fields from Shard on.
type Key struct {
	Controller string    `json:"controller"`
	Key        string    `json:"key"`
	State      State     `json:"state"`
	Since      time.Time `json:"since,omitzero"`
	Trigger    string    `json:"trigger,omitempty"`
	Next       time.Time `json:"nextAttempt,omitzero"`
	NextReason string    `json:"nextReason,omitempty"`
	Failures   int       `json:"failures,omitempty"`
	Error      string    `json:"error,omitempty"`

	Shard  string `json:"shard,omitempty"`
	Note   string `json:"note,omitempty"`
	Cached bool   `json:"cached,omitempty"` // the controller's own informer has an object of this key
	Readiness
	Tracking     []string `json:"tracking,omitempty"` // the texts of Reads, and a count of the rest
	Reads        []Read   `json:"reads,omitempty"`
	MoreReads    int      `json:"moreReads,omitempty"`
	Children     []Child  `json:"children,omitempty"` // trouble first
	MoreChildren int      `json:"moreChildren,omitempty"`
	Runs         []Run    `json:"runs,omitempty"` // newest first
}

// Readiness is an object's Ready condition. Its message may quote the object, and is left out.
type Readiness struct {
	Ready  string `json:"ready,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// A Read is a tracked read, with what it would find now.
type Read struct {
	Text    string `json:"text"`
	Found   int    `json:"found"`
	Missing bool   `json:"missing,omitempty"` // it is of one object, which does not exist
	Error   string `json:"error,omitempty"`
}

// A Child is an object that the key's runs keep.
type Child struct {
	Kind   string     `json:"kind"`
	Key    string     `json:"key"`
	State  ChildState `json:"state"`
	Detail string     `json:"detail,omitempty"`
}

// ChildState is how the last run left a child.
type ChildState string

// The states of a child.
const (
	Blocked    ChildState = "blocked"
	HeldBack   ChildState = "held back" // from pruning
	NotChecked ChildState = "not checked"
	Right      ChildState = "right"
)

// A Run is one call of a controller's function.
type Run struct {
	ID      uint64    `json:"id"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	Trigger string    `json:"trigger"`
	Outcome string    `json:"outcome"`
	Error   string    `json:"error,omitempty"`

	Actions     []Action `json:"actions,omitempty"`
	MoreActions int      `json:"moreActions,omitempty"`
}

// An Action is what a run did to another object, or had to leave undone.
type Action struct {
	Verb   string `json:"verb"`
	Kind   string `json:"kind"`
	Key    string `json:"key"`
	Detail string `json:"detail,omitempty"`
}

// ErrorText returns "" for nil.
func ErrorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
