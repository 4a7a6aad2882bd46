// Package repocheck has only tests. They hold the repository to its own rules:
// which package may import which, and that the docs agree with the code.
package repocheck
