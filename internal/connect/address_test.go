package connect

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/weft/weft/internal/fault"
)

var spellings = map[string]string{ // empty for a bad address
	"127.0.0.1:80":          "127.0.0.1:80",
	" 127.0.0.1:080\n":      "127.0.0.1:80",
	"[::ffff:127.0.0.1]:80": "127.0.0.1:80",
	"[0:0::1]:80":           "[::1]:80",
	"[fe80::1%eth0]:80":     "[fe80::1%eth0]:80",
	"LocalHost:80":          "localhost:80",
	":80":                   "127.0.0.1:80",
	"0.0.0.0:80":            "127.0.0.1:80",
	"[::]:80":               "[::1]:80",
	"":                      "",
	"localhost":             "",
	"::1":                   "",
	"localhost:0":           "",
	"localhost:65536":       "",
	"localhost:-1":          "",
	"localhost:http":        "",
	"127.0.0.256:80":        "",
	"a b:80":                "",
	"tcp://localhost:80":    "",
	"[fe80::1%\n]:80":       "",
	"nolisten/00":           "",
}

func TestAddressesAreReadOrRefusedByName(t *testing.T) {
	for text, want := range spellings {
		a, err := dialAddress(text)
		if want == "" {
			wantInvalid(t, err, fmt.Sprintf("%q", text))
		} else if err != nil || a.String() != want {
			t.Errorf("%q gave %v, %v", text, a, err)
		}
	}
}

func FuzzAddress(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Select(text); err != nil && !errors.Is(err, fault.Invalid) {
			t.Error(err)
		}
		a, err := dialAddress(text)
		if err != nil {
			if !errors.Is(err, fault.Invalid) || strings.ContainsAny(err.Error(), "\n\x1b") || len(err.Error()) > 4<<10 {
				t.Errorf("%q", err)
			}
			return
		}
		if again, err := dialAddress(a.String()); err != nil || again != a {
			t.Errorf("%q became %v, and then %v, %v", text, a, again, err)
		}
	})
}

func TestProviderListsMayBeSpeltManyWays(t *testing.T) {
	for _, text := range []string{"tcp", "TCP", " tcp , ", "tcp ; ofi_rxm", "sockets", "net", "psm3,tcp", "^shm", "^ SM2, ^psm3"} {
		if got, err := Select(text); err != nil || len(got) != 1 || got[0].Name != "tcp" {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"tpc", "shm,tpc", "^smh", "tcp,verbs;rmx", "^tcp,shm", "tcp,^shm"} {
		_, err := Select(text)
		wantInvalid(t, err, text)
	}
}

func TestTheInterfaceThatOthersCanReachComesFirst(t *testing.T) {
	at := func(name, ip string, flags net.Flags) HostAddr {
		return HostAddr{Interface: net.Interface{Name: name, Flags: flags}, IP: netip.MustParseAddr(ip)}
	}
	best := []HostAddr{
		at("eth0", "192.0.2.1", net.FlagRunning),
		at("eth0", "2001:db8::1", net.FlagRunning),
		at("tun0", "192.0.2.2", net.FlagRunning|net.FlagPointToPoint),
		at("eth0", "fe80::1", net.FlagRunning),
		at("docker0", "192.0.2.3", net.FlagRunning),
		at("lo", "127.0.0.1", net.FlagRunning),
		at("eth1", "192.0.2.4", 0),
	}
	for i := range best[1:] {
		if best[i].penalty() >= best[i+1].penalty() {
			t.Errorf("%v does not beat %v", best[i], best[i+1])
		}
	}
}

func wantInvalid(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an invalid argument with %q", err, text)
	}
}
