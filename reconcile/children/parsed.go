package children

import (
	"sync"

	"github.com/setpoint/setpoint/internal/bounded"
)

const (
	maxParsed     = 64
	maxParsedText = 8 << 10
)

// parsed remembers what the latest short texts were parsed into. Nobody may edit a result.
// The zero value is ready to use.
type parsed[T any] struct {
	mu      sync.Mutex
	results bounded.Recent[string, T]
}

// get returns what parse makes of text. All calls must pass the same function.
func (p *parsed[T]) get(text string, parse func(string) (T, error)) (T, error) {
	p.mu.Lock()
	if p.results.Has(text) {
		defer p.mu.Unlock()
		return *p.results.Touch(text), nil
	}
	p.mu.Unlock()
	result, err := parse(text)
	if err == nil && len(text) <= maxParsedText {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.results.Limit = maxParsed
		p.results.Set(text, result)
	}
	return result, err
}
