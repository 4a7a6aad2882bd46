package wire

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"sync"
)

// SmallBody is the length below which a body is read into a reused buffer. Nearly
// every review is that small. The budget is not charged for the buffer, just as it
// is not for the connection's own.
const SmallBody = 32 << 10

// buffers holds room for a small body and for its answer.
var buffers = sync.Pool{New: func() any { return new([2][SmallBody]byte) }}

// A Body is a request's body, and that request's claim on the memory budget.
type Body struct {
	Data []byte // valid until Release

	buffer *[2][SmallBody]byte
	claim  claim
}

// Read checks that the request is a POST of JSON, and reads its body of up to limit
// bytes. An error is a [*Refusal]. Without one, the caller must call Release.
func Read(w http.ResponseWriter, r *http.Request, limit int64) (*Body, error) {
	if err := checkHeader(r, limit); err != nil {
		return nil, err
	}
	b := &Body{buffer: buffers.Get().(*[2][SmallBody]byte), claim: claim{budget: &processBudget}}
	source := http.MaxBytesReader(w, r.Body, limit)
	err := b.fill(r.Context(), source, r.ContentLength)
	if err == nil && len(b.Data) > 0 {
		return b, nil
	}
	n := len(b.Data)
	b.Release()
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case err == nil:
		return nil, errEmpty()
	case Code(err) == http.StatusTooManyRequests:
		// A client that is still sending would see a broken connection, and never
		// the answer that asks it to try again.
		_, _ = io.Copy(io.Discard, source)
		return nil, err
	case tooLarge:
		return nil, errTooLarge(limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refusal(http.StatusRequestTimeout, "timed out after %d bytes of the body", n)
	}
	return nil, refusal(http.StatusBadRequest, "reading the body: %w", err)
}

func checkHeader(r *http.Request, limit int64) error {
	if r.Method != http.MethodPost {
		return refusal(http.StatusMethodNotAllowed, "the method must be POST, not %s", r.Method)
	}
	if given := r.Header.Get("Content-Type"); given != "application/json" {
		if media, _, _ := mime.ParseMediaType(given); media != "application/json" {
			return refusal(http.StatusUnsupportedMediaType, "the Content-Type must be application/json, not %q", given)
		}
	}
	switch {
	case r.ContentLength > limit:
		return errTooLarge(limit)
	case r.Body == nil:
		return errEmpty()
	}
	return nil
}

func errEmpty() error { return refusal(http.StatusBadRequest, "the body is empty") }

func errTooLarge(limit int64) error {
	return refusal(http.StatusRequestEntityTooLarge, "the body is over the limit of %d bytes", limit)
}

// fill reads source into b.Data, and charges the budget each time that has to grow.
// The declared length is only a hint: a client may declare much and send nothing.
func (b *Body) fill(ctx context.Context, source io.Reader, declared int64) error {
	b.Data = b.buffer[0][:0]
	for {
		n, err := source.Read(b.Data[len(b.Data):cap(b.Data)])
		b.Data = b.Data[:len(b.Data)+n]
		switch {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case len(b.Data) < cap(b.Data):
			continue
		}
		have := int64(len(b.Data))
		size := 2 * have
		if declared >= have && declared <= 8*have { // enough has come to believe the rest
			size = declared + 1 // the last Read needs room in which to find the end
		}
		if err := b.claim.raise(ctx, size); err != nil {
			return err
		}
		b.Data = append(make([]byte, 0, size), b.Data...)
	}
}

// Reserve claims cost bytes of the budget beside those of the body itself. If other
// reviews hold too much, it waits up to two seconds and then returns a [*Refusal].
func (b *Body) Reserve(ctx context.Context, cost int64) error {
	if cap(b.Data) > SmallBody {
		cost += int64(cap(b.Data))
	}
	return b.claim.raise(ctx, cost)
}

// AnswerRoom returns an empty buffer for the answer. It is valid until Release.
func (b *Body) AnswerRoom() []byte { return b.buffer[1][:0] }

// Release gives the memory back. Call it once, after the answer has been sent.
func (b *Body) Release() {
	b.claim.release()
	buffers.Put(b.buffer)
	b.Data, b.buffer = nil, nil
}
