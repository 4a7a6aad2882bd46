package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/setpoint/setpoint/webhook/internal/textfile"
)

// This file reads PEM that people and other tools have written. encoding/pem is not
// used for that, because it skips in silence any block that it cannot read: one behind
// a byte-order mark, an indented one, a damaged one, or the cut-off end of a file. A
// chain would then load with a certificate missing, and fail only at a client.

var (
	pemMarker  = regexp.MustCompile(`-----(BEGIN|END)[ \x{a0}]([A-Z0-9 \x{a0}]+)-----`)
	pemComment = regexp.MustCompile(`(?m)^[ \t]*#.*$`)
)

// readPEM returns every block of a file, or an error that names the file. Text between
// the blocks is ignored, as are line ends, indentation and byte-order marks.
func readPEM(name string, data []byte) ([]*pem.Block, error) {
	text := string(pemComment.ReplaceAll(textfile.Normalize(data), nil))
	markers := pemMarker.FindAllStringSubmatchIndex(text, -1)
	word := func(marker []int) string { return text[marker[2]:marker[3]] }
	label := func(marker []int) string { return strings.Join(strings.Fields(text[marker[4]:marker[5]]), " ") }

	var blocks []*pem.Block
	rest := text
	for ; len(markers) >= 2; markers = markers[2:] {
		begin, end := markers[0], markers[1]
		if word(begin) != "BEGIN" || word(end) != "END" || label(begin) != label(end) {
			return nil, fmt.Errorf("%s: the BEGIN and END lines of block %d do not pair up", name, len(blocks)+1)
		}
		body := text[begin[1]:end[0]]
		if strings.Contains(body, "Proc-Type:") || label(begin) == "ENCRYPTED PRIVATE KEY" {
			return nil, fmt.Errorf("%s holds an encrypted key; remove its passphrase with openssl pkey", name)
		}
		der, err := decodeBase64(body)
		if err != nil {
			return nil, fmt.Errorf("%s: block %d (%s) is damaged: %w", name, len(blocks)+1, label(begin), err)
		}
		blocks, rest = append(blocks, &pem.Block{Type: label(begin), Bytes: der}), text[end[1]:]
	}
	// A file that is still being written may end inside a block, or inside the dashes that begin one.
	beginLine := "-----BEGIN" // the file may end within it
	switch rest = strings.TrimSpace(rest); {
	case len(markers) == 1 && word(markers[0]) == "END":
		return nil, fmt.Errorf("%s: block %d has no BEGIN line", name, len(blocks)+1)
	case strings.Contains(rest, beginLine) || rest != "" && strings.HasPrefix(beginLine, rest[strings.LastIndexByte(rest, '\n')+1:]):
		return nil, fmt.Errorf("%s ends in the middle of a certificate or key", name)
	case len(blocks) == 0:
		return nil, fmt.Errorf("%s %s", name, describeNonPEM(data, rest))
	}
	return blocks, nil
}

func decodeBase64(text string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.FieldsFunc(text, unicode.IsSpace), ""))
}

// describeNonPEM says what a file without any PEM block seems to be.
func describeNonPEM(data []byte, text string) string {
	decoded, _ := decodeBase64(text)
	switch {
	case text == "":
		return "is empty"
	case len(data) > 1 && data[0] == 0x30 && data[1] > 0x70: // a long ASN.1 sequence
		return "is binary (DER or PKCS #12), not PEM; convert it with openssl"
	case bytes.Contains(decoded, []byte("-----BEGIN")):
		return "is PEM that has been encoded in base64 once more; decode it"
	}
	return `holds no PEM block: no line is like "-----BEGIN CERTIFICATE-----"`
}

// readCertificates returns a file's certificates. It passes over other blocks, such as a key.
func readCertificates(name string, data []byte) ([]*x509.Certificate, error) {
	blocks, err := readPEM(name, data)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for i, block := range blocks {
		switch block.Type {
		case "TRUSTED CERTIFICATE":
			return nil, fmt.Errorf("%s: block %d is a TRUSTED CERTIFICATE, which only OpenSSL reads; convert it with openssl x509", name, i+1)
		case "CERTIFICATE", "X509 CERTIFICATE":
			cert, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("%s: block %d: %w", name, i+1, err)
			}
			certs = append(certs, cert)
		}
	}
	if certs == nil {
		return nil, fmt.Errorf("%s holds no certificate, but a %s", name, blocks[0].Type)
	}
	return certs, nil
}

// readKey returns a file's private key, as PEM that crypto/tls reads.
func readKey(name string, data []byte) ([]byte, error) {
	blocks, err := readPEM(name, data)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(blocks, func(b *pem.Block) bool { return strings.HasSuffix(b.Type, "PRIVATE KEY") })
	switch {
	case i < 0:
		return nil, fmt.Errorf("%s holds no private key, but a %s", name, blocks[0].Type)
	case blocks[i].Type == "OPENSSH PRIVATE KEY":
		return nil, errors.New(name + " holds an SSH key, not a TLS key")
	}
	return pem.EncodeToMemory(blocks[i]), nil
}

// loadPair reads a chain and its key. The chain may be in any order: the certificate
// that belongs to the key is served first, and each issuer after what it signed.
func loadPair(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	certs, err := readCertificates(keyCert, certPEM)
	if err != nil {
		return nil, err
	}
	if keyPEM, err = readKey(keyKey, keyPEM); err != nil {
		return nil, err
	}
	leaf := findKeyPair(keyPEM, certs)
	if leaf == nil {
		_, err := tls.X509KeyPair(encodeCerts(certs[0]), keyPEM)
		return nil, fmt.Errorf("%s fits no certificate in %s: %w", keyKey, keyCert, err)
	}
	pair := &tls.Certificate{PrivateKey: leaf.key, Leaf: leaf.cert}
	for next := leaf.cert; ; {
		pair.Certificate = append(pair.Certificate, next.Raw)
		if certs = slices.DeleteFunc(certs, next.Equal); len(certs) == 0 {
			return pair, nil
		}
		// Certificates that signed nothing here follow in the file's order.
		issuer := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, next.RawIssuer) })
		next = certs[max(issuer, 0)]
	}
}
