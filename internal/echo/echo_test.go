package echo_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/setpoint/setpoint/internal/echo"
)

func TestInDoubtAnEventIsNoEcho(t *testing.T) {
	update, patch := echo.Write{Before: "1", After: "2", Conditional: true}, echo.Write{After: "2"}
	for name, c := range map[string]struct {
		write       echo.Write
		event       echo.Event
		maybe, sure bool
	}{
		"update":                        {update, echo.Event{Before: "1", After: "2"}, true, true},
		"update folded into a relist":   {update, echo.Event{Before: "0", After: "2"}, true, false},
		"update that changed nothing":   {echo.Write{Before: "2", After: "2", Conditional: true}, echo.Event{Before: "1", After: "2"}, true, false},
		"a later change":                {update, echo.Event{Before: "2", After: "3"}, false, false},
		"another object":                {update, echo.Event{UID: "other", Before: "1", After: "2"}, false, false},
		"patch, own status":             {patch, echo.Event{After: "2", StatusOnly: true, OfOwnObject: true}, true, false},
		"delete of a later version":     {echo.Write{Deletes: true, After: "1"}, echo.Event{Before: "2", Deleting: true}, true, false},
		"patch, own spec":               {patch, echo.Event{After: "2", OfOwnObject: true}, true, false},
		"patch, a child's status":       {patch, echo.Event{After: "2", StatusOnly: true}, true, false},
		"delete":                        {echo.Write{Deletes: true}, echo.Event{Deleting: true}, true, true},
		"delete, finalized by another":  {echo.Write{Deletes: true}, echo.Event{Gone: true}, false, false},
		"delete, folded into a relist":  {echo.Write{Deletes: true}, echo.Event{Deleting: true, Relisted: true}, true, false},
		"delete of the own object":      {echo.Write{Deletes: true}, echo.Event{Deleting: true, OfOwnObject: true}, true, false},
		"update that drops a finalizer": {update, echo.Event{Before: "1", After: "2", OfOwnObject: true, LostFinalizer: true}, true, false},
		"removal of the last finalizer": {echo.Write{Finalizes: true}, echo.Event{Gone: true}, true, true},
	} {
		assert.Equal(t, c.maybe, c.write.MayHaveCaused(&c.event), name)
		assert.Equal(t, c.sure, c.write.Caused(&c.event), name)
	}
}

func TestWritesAreKeptForAMinuteHoweverMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log echo.Log
		var writes []echo.Write
		for n := range 10_000 {
			writes = append(writes, echo.Write{After: strconv.Itoa(n), Conditional: true})
		}
		log.Add(writes)
		for wait, want := range []bool{true, true, false} {
			for _, version := range []string{"0", "9999"} {
				_, certain := log.Match(&echo.Event{After: version})
				assert.Equal(t, want, certain, "after %d waits", wait)
			}
			time.Sleep(echo.Memory + time.Second)
			log.Add(nil)
		}
	})
}
