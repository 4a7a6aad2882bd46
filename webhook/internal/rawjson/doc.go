// Package rawjson reads JSON in place, without decoding it into Go values.
//
// Decoding is what a review costs, in time and in memory: three bytes of JSON can
// become a struct of hundreds. So the webhook first measures a review with a
// [Scanner], which copies nothing, and then decodes only the parts that a converter
// needs. Objects are compared and edited through a [Value].
//
// All syntax is left to jsontext. The package accepts exactly what encoding/json does,
// and its time and memory are linear in the length of the JSON, however deeply that nests.
package rawjson
