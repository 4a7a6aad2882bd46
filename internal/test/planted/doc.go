// Package planted measures the test kit. Its tests plant bugs, one at a time, in a
// correct controller, and see which of them a plain test and Audit catch.
package planted
