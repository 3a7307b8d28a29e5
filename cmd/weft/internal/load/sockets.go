package load

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"math/big"
	"net"
	"time"
)

// A caller's connection opens with its terms. Requests then need no framing, which
// flatters the sockets.
type terms struct {
	Size   int32
	OneWay bool
}

func (s Service) network() string {
	if s.Provider == "shm" {
		return "unix"
	}
	return "tcp"
}

func serveSockets(_ context.Context, s Service) (string, error) {
	address := cmp.Or(s.Listen, "127.0.0.1:0")
	if s.network() == "unix" {
		address = "@weft-perf-" + rand.Text()
	}
	cfg, err := s.tls()
	if err != nil {
		return "", err
	}
	l, err := net.Listen(s.network(), address)
	if err != nil {
		return "", err
	}
	if cfg != nil {
		l = tls.NewListener(l, cfg)
	}
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go echo(c, s.Largest)
		}
	}()
	return l.Addr().String(), nil
}

func echo(c net.Conn, largest int) {
	defer c.Close()
	var t terms
	err := binary.Read(c, binary.LittleEndian, &t)
	buf := bytes.Repeat([]byte{1}, min(max(int(t.Size), 1), largest))
	for err == nil {
		_, err = io.ReadFull(c, buf)
		if err == nil && !t.OneWay {
			_, err = c.Write(buf)
		}
	}
}

func dialSockets(_ context.Context, o order) ([]exchange, error) {
	cfg, err := o.tls()
	if err != nil {
		return nil, err
	}
	exchanges := make([]exchange, o.Callers)
	for i := range exchanges {
		c, err := net.Dial(o.network(), o.Address)
		if err == nil && cfg != nil {
			c = tls.Client(c, cfg)
		}
		if err == nil {
			err = binary.Write(c, binary.LittleEndian, terms{int32(o.Size), o.OneWay})
		}
		if err != nil {
			return nil, err
		}
		exchanges[i] = func(buf []byte) error {
			_, err := c.Write(buf)
			if err == nil && !o.OneWay {
				_, err = io.ReadFull(c, buf)
			}
			return err
		}
	}
	return exchanges, nil
}

const serverName = "weft-perf"

// Encrypt gives the service a new certificate, which both ends present and trust.
func (s *Service) Encrypt() error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{serverName}, NotAfter: time.Now().Add(24 * time.Hour)}
	s.Key = private
	s.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, public, private)
	return err
}

// tls returns nil if the service has no certificate.
func (s Service) tls() (*tls.Config, error) {
	if s.Certificate == nil {
		return nil, nil
	}
	parsed, err := x509.ParseCertificate(s.Certificate)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(parsed)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{s.Certificate}, PrivateKey: ed25519.PrivateKey(s.Key)}},
		RootCAs:      trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert, ServerName: serverName,
	}, nil
}
