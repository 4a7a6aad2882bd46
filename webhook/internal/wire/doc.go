// Package wire is the HTTP and JSON side of the webhooks.
//
// Conversion and admission share [Read], which takes in a request's body under the
// size limits and the process's one memory budget, and [Answer] and [Refuse], which
// reply. [ParseRequest], [Object] and [Response] are the ConversionReview format.
//
// It guarantees that:
//
//   - a request costs memory only as its bytes arrive, whatever length it claims;
//   - a review that does not fit the budget is refused within two seconds, with a
//     status that makes an API server try again;
//   - large reviews never take the memory that small ones need;
//   - an object's metadata goes back as it came, but for its labels and annotations.
package wire
