// Package upstream runs controller-runtime's own cache tests on package crcache.
//
// Those tests stay in the module cache. The test here reads them, swaps the constructor, and
// runs them as part of this package through an overlay, with suite_test.go as their set-up.
package upstream
