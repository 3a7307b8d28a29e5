package ofi

import "testing"

func TestOnlyADSCPBecomesTheTrafficClass(t *testing.T) {
	const bulkData, none = 0x203, -1
	for _, c := range []struct {
		tx, domain uint32
		want       int
	}{
		{0, 0, none},
		{TClassDSCP | 26, 0, 26},
		{0, TClassDSCP | 46, 46},
		{TClassDSCP, TClassDSCP | 46, 0},
		{bulkData, 0, none},
		{TClassDSCP | 64, 0, none},
	} {
		infos, err := GetInfo("", "", 0, &Info{Tx: TxAttr{TClass: c.tx}, Domain: DomainAttr{TClass: c.domain}})
		if err != nil {
			t.Fatal(err)
		}
		got := none
		if dscp := connectConfig(infos[0]).DSCP; dscp != nil {
			got = int(*dscp)
		}
		if got != c.want {
			t.Errorf("%#x and the domain's %#x give %d, want %d", c.tx, c.domain, got, c.want)
		}
	}
}
