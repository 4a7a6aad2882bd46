// Package profiles serves what go tool pprof and go tool trace ask for.
//
// net/http/pprof does too, but importing it adds its routes to http.DefaultServeMux. A program
// that serves that mux to the world would then publish its profiles, just by importing package app.
package profiles

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	"github.com/setpoint/setpoint/internal/chans"
)

const maxSeconds = 600

// Serve answers with the profile that the path value "profile" names, or with a list of them.
func Serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch name := r.PathValue("profile"); {
	case name == "":
		fmt.Fprintln(w, "profile?seconds=30\ntrace?seconds=1")
		for _, p := range pprof.Profiles() {
			fmt.Fprintln(w, p.Name())
		}
	case name == "profile":
		record(w, r, "30", pprof.StartCPUProfile, pprof.StopCPUProfile)
	case name == "trace":
		record(w, r, "1", trace.Start, trace.Stop)
	case pprof.Lookup(name) == nil:
		http.NotFound(w, r)
	case r.FormValue("seconds") != "":
		http.Error(w, "only profile and trace take seconds: fetch this one twice, and compare with pprof -base", http.StatusBadRequest)
	default:
		if r.FormValue("gc") == "1" {
			runtime.GC()
		}
		debug, _ := strconv.Atoi(r.FormValue("debug"))
		_ = pprof.Lookup(name).WriteTo(w, debug) // fails only if the caller has left
	}
}

// record answers with what happens between start and stop.
func record(w http.ResponseWriter, r *http.Request, defaultSeconds string, start func(io.Writer) error, stop func()) {
	seconds, err := strconv.Atoi(cmp.Or(r.FormValue("seconds"), defaultSeconds))
	if err != nil || seconds < 1 || seconds > maxSeconds {
		http.Error(w, fmt.Sprintf("seconds must be from 1 to %d", maxSeconds), http.StatusBadRequest)
		return
	}
	// The server's own limits would cut a long recording off.
	duration, conn := time.Duration(seconds)*time.Second, http.NewResponseController(w)
	deadline := time.Now().Add(duration + 30*time.Second)
	_, _ = conn.SetReadDeadline(deadline), conn.SetWriteDeadline(deadline)

	w.Header().Set("Content-Type", "application/octet-stream")
	if err := start(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer stop()
	chans.Sleep(r.Context(), duration, nil)
}
