package admit

import "crypto/tls"

// VerifiesClients reports whether cfg admits only the clients that its owner
// chose. The system's roots alone do not count: they vouch for strangers too.
func VerifiesClients(cfg *tls.Config) bool {
	if cfg == nil {
		return false
	}
	custom := cfg.VerifyPeerCertificate != nil || cfg.VerifyConnection != nil
	switch cfg.ClientAuth {
	case tls.RequireAndVerifyClientCert:
		return cfg.ClientCAs != nil || custom
	case tls.RequireAnyClientCert:
		return custom
	}
	return false
}
