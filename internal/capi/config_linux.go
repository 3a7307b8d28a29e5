//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft"
	_ "github.com/weft/weft/hmem/cuda"
	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/param"
	_ "github.com/weft/weft/provider/verbs"
)

// WithoutUnnamedRDMA returns a choice of providers that has verbs only if it names it. A Go program
// accepts RDMA, which is not encrypted, by an import, and this library has that import.
func WithoutUnnamedRDMA(providers string) string {
	choice := cmp.Or(providers, providersOfEnvironment())
	filter, err := connect.ParseFilter(choice)
	if err != nil || len(filter.Names) > 0 && !filter.Exclude {
		return choice
	}
	return "^" + strings.Join(append(filter.Names, "verbs"), ",")
}

// providersOfEnvironment returns FI_PROVIDER, unless that selects the plug-in. It is then meant
// for a libfabric in this process, such as MPI's, and the plug-in's own variable chooses.
func providersOfEnvironment() string {
	providers := param.Provider.Get()
	filter, err := connect.ParseFilter(providers)
	if err == nil && !filter.Exclude && slices.Contains(filter.Names, "weft") {
		return param.PluginProvider.Get()
	}
	return providers
}

func configOf(c *C.capi_config) (weft.Config, error) {
	if c == nil {
		c = new(C.capi_config)
	}
	secret, err := hostBytes(&c.secret, c.secret_size)
	if err != nil {
		return weft.Config{}, err
	}
	cfg := weft.Config{
		Address: C.GoString(c.address), Advertise: C.GoString(c.advertise), NoListen: bool(c.no_listen),
		SocketDir: C.GoString(c.socket_dir), Provider: WithoutUnnamedRDMA(C.GoString(c.provider)), Rails: listOf(c.rails),
		Secret: bytes.Clone(secret), Cleartext: bool(c.cleartext), Insecure: bool(c.insecure),
		PeerTimeout: time.Duration(c.peer_timeout) * time.Millisecond,
		Budget:      int64(c.budget), PeerBudget: int64(c.peer_budget), MaxPeers: int(c.max_peers),
	}
	cfg.TLS, err = tlsOf(C.GoString(c.tls_ca), C.GoString(c.tls_cert), C.GoString(c.tls_key), C.GoString(c.tls_server_name))
	return cfg, err
}

func listOf(text *C.char) []string {
	return strings.FieldsFunc(C.GoString(text), func(r rune) bool { return r == ',' || r == ' ' })
}

func tlsOf(authority, certificate, key, serverName string) (*tls.Config, error) {
	if cmp.Or(authority, certificate, key, serverName) == "" {
		return nil, nil
	}
	if authority == "" || certificate == "" || key == "" {
		return nil, invalid("TLS needs all of tls_ca, tls_cert and tls_key")
	}
	pair, err := tls.LoadX509KeyPair(certificate, key)
	if err != nil {
		return nil, invalid("tls_cert and tls_key: %v", err)
	}
	text, err := os.ReadFile(authority)
	if err != nil {
		return nil, invalid("tls_ca: %v", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, invalid("tls_ca: %s has no certificate in PEM form", authority)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, ServerName: serverName,
		RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}
