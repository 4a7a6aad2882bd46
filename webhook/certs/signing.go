package certs

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"
)

const (
	signingKeySize = 32
	// maxFormerKeys bounds the work that a signature which fits no key can cause.
	maxFormerKeys = 16
)

// A keyring holds the Secret's signing keys.
//
// The key is meant to stay for good. But if the Secret is deleted, a replica that is just
// starting may make a new one before the running replicas can put theirs back. Neither key
// may then be forgotten, since each has signed something. So the one in the Secret goes on
// signing, and each replica adds those that it remembers as former keys.
type keyring struct {
	current []byte   // nil if there is none
	former  [][]byte // sorted
}

func decodeKeyring(data map[string][]byte) (k keyring) {
	if len(data[keySigning]) >= signingKeySize {
		k.current = data[keySigning]
	}
	for line := range strings.FieldsSeq(string(data[keyFormerSigning])) {
		if key, err := hex.DecodeString(line); err == nil && len(key) >= signingKeySize {
			k.former = append(k.former, key)
		}
	}
	return k.with(keyring{})
}

func (k keyring) encode(data map[string][]byte) {
	if k.current != nil {
		data[keySigning] = k.current
	}
	delete(data, keyFormerSigning)
	for _, key := range k.former {
		data[keyFormerSigning] = append(hex.AppendEncode(data[keyFormerSigning], key), '\n')
	}
}

// all returns the key that signs and then the former ones, or nil if none signs.
func (k keyring) all() [][]byte {
	if k.current == nil {
		return nil
	}
	return append([][]byte{k.current}, k.former...)
}

// with returns k with the keys of remembered added. Replicas that remember different
// keys arrive at the same result in any order, so they do not undo each other's writes.
func (k keyring) with(remembered keyring) keyring {
	if k.current == nil {
		k.current = remembered.current
	}
	former := slices.DeleteFunc(slices.Concat(k.former, remembered.all()), func(key []byte) bool { return bytes.Equal(key, k.current) })
	slices.SortFunc(former, bytes.Compare)
	former = slices.CompactFunc(former, bytes.Equal)
	return keyring{k.current, former[:min(len(former), maxFormerKeys)]}
}

// orNew returns k, with a random key to sign if it has none.
func (k keyring) orNew() keyring {
	if k.current == nil {
		k.current = make([]byte, signingKeySize)
		_, _ = rand.Read(k.current) // never fails
	}
	return k
}

func (k keyring) equal(other keyring) bool {
	return slices.EqualFunc(k.all(), other.all(), bytes.Equal)
}
