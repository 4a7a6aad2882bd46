package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"

	"github.com/setpoint/setpoint/internal/textfile"
)

var (
	errEmpty = errors.New("is empty")
	// pemMarker matches a line that begins or ends a block, unless it is commented out.
	pemMarker = regexp.MustCompile(`(?m)^[^#\n]*--(BEGIN|END)\b`)
)

// readPEM returns the text of a PEM file and its blocks, or an error that names the file.
//
// encoding/pem skips in silence a block that it cannot read. A chain would then load with
// a certificate missing, and fail only at a client. So each marker must belong to a block.
func readPEM(name string, data []byte) (text []byte, blocks []*pem.Block, err error) {
	text, err = textfile.Decode(data)
	if err != nil || pemMarker.Match(data) && bytes.IndexByte(data, 0) >= 0 { // or UTF-8 was appended to UTF-16
		return nil, nil, fmt.Errorf("%s is not PEM text: %w (convert DER or PKCS #12 with openssl)", name, textfile.ErrEncoding)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil, fmt.Errorf("%s %w", name, errEmpty)
	}
	for rest := text; pemMarker.Match(rest); {
		block, after := pem.Decode(rest)
		if block == nil || len(pemMarker.FindAll(rest[:len(rest)-len(after)], 3)) != 2 {
			return nil, nil, fmt.Errorf("%s: block %d cannot be read: it is damaged, cut off or indented, or its BEGIN and END lack lines of their own", name, len(blocks)+1)
		}
		if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["Proc-Type"] != "" {
			return nil, nil, fmt.Errorf("%s holds an encrypted key; remove its passphrase with openssl pkey", name)
		}
		blocks, rest = append(blocks, block), after
	}
	if blocks == nil {
		return nil, nil, fmt.Errorf(`%s holds no PEM block: no line begins with "-----BEGIN" (is it DER, or in base64 once more?)`, name)
	}
	return text, blocks, nil
}

// readCertificates returns a file's certificates. It passes over a key or its parameters.
func readCertificates(name string, data []byte) ([]*x509.Certificate, error) {
	_, blocks, err := readPEM(name, data)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for i, block := range blocks {
		switch block.Type {
		case "TRUSTED CERTIFICATE", "PKCS7":
			return nil, fmt.Errorf("%s: block %d is a %s, not a plain CERTIFICATE; convert it with openssl", name, i+1, block.Type)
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

// loadPair reads a chain and the key of its first certificate.
func loadPair(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	chain, err := readCertificates(keyCert, certPEM)
	if err != nil {
		return nil, err
	}
	if keyPEM, _, err = readPEM(keyKey, keyPEM); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(encodeCerts(chain...), keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s must be the key of the first certificate in %s: %w", keyKey, keyCert, err)
	}
	pair.Leaf = chain[0]
	return &pair, nil
}
