// Package store holds the objects of one watched namespace, with their indexes and this
// process's pending writes. It makes no request, starts no goroutine and tells nobody:
// a method that changes what readers see returns the differences, and its caller
// publishes them when no lock is held.
package store
