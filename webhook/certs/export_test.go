package certs

import "time"

// SetClock replaces the wall clock, which timers do not follow.
func (s *Secret) SetClock(now func() time.Time) { s.loop.Now = now }

// ReadCertificates is readCertificates, for the fuzzer, which needs no files.
var ReadCertificates = readCertificates
