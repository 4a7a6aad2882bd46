// Package journal records when runs begin and end, in one file for each process,
// and finds the runs of one key that overlap.
package journal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// A Run is one call of the reconcile function. The processes share a machine,
// and so a clock.
type Run struct {
	Process   string
	ID        int64
	Key       string
	Asked     time.Time // just before the gate admitted it
	Began     time.Time
	Ended     time.Time // zero if it has not
	Cancelled bool
}

// A Writer appends to one process's journal.
type Writer struct {
	file *os.File
	runs atomic.Int64
}

// Create starts a journal.
func Create(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return &Writer{file: file}, err
}

// Record writes a line before work and another after it. Nothing is buffered, so
// a killed process loses neither.
func (w *Writer) Record(key string, asked time.Time, work func() (cancelled bool)) error {
	run := Run{Process: w.file.Name(), ID: w.runs.Add(1), Key: key, Asked: asked, Began: time.Now()}
	if err := json.NewEncoder(w.file).Encode(run); err != nil {
		return err
	}
	run.Cancelled = work()
	run.Ended = time.Now()
	return json.NewEncoder(w.file).Encode(run)
}

// Read returns a journal's runs. Those without an end get died as their end.
func Read(path string, died time.Time) ([]Run, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var runs []Run
	place := map[int64]int{}
	for line := range bytes.Lines(text) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // being written
		}
		var run Run
		if err := json.Unmarshal(line, &run); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if i, ok := place[run.ID]; ok {
			runs[i] = run
			continue
		}
		run.Ended = died
		place[run.ID] = len(runs)
		runs = append(runs, run)
	}
	return runs, nil
}

// Overlaps returns each run that began while an earlier run of its key had not
// ended, after that earlier run.
func Overlaps(runs []Run) (pairs [][2]Run) {
	latest := map[string]Run{} // of the runs so far, the one that ends last
	for _, run := range slices.SortedFunc(slices.Values(runs), func(a, b Run) int { return a.Began.Compare(b.Began) }) {
		last, ok := latest[run.Key]
		if ok && last.outlasts(run.Began) {
			pairs = append(pairs, [2]Run{last, run})
		}
		if !ok || !last.Ended.IsZero() && run.outlasts(last.Ended) {
			latest[run.Key] = run
		}
	}
	return pairs
}

func (r Run) outlasts(t time.Time) bool { return r.Ended.IsZero() || r.Ended.After(t) }
