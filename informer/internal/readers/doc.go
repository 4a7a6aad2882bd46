// Package readers files an informer's tracked reads, and finds those that an object concerns.
// It wakes nobody: its caller does, when no lock is held.
//
// The cost of a look-up follows the object's labels and the number of matches, and not the
// number of subscriptions. A cancelled subscription leaves nothing behind.
package readers
