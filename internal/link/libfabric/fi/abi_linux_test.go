//go:build amd64 || arm64

package fi

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/weft/weft/internal/testing/testenv"
)

func TestLayoutsAndConstantsMatchTheHeaders(t *testing.T) {
	const headers = "#include <rdma/fi_cm.h>\n#include <rdma/fi_tagged.h>\n#include <rdma/fi_errno.h>\n"
	compile := func(source string) ([]byte, error) {
		cc := exec.Command("cc", "-fsyntax-only", "-w", "-x", "c", "-")
		cc.Stdin = strings.NewReader(headers + source)
		return cc.CombinedOutput()
	}
	if _, err := compile(""); err != nil {
		testenv.Missing(t, "the test needs a C compiler and libfabric's headers")
	}
	var source strings.Builder
	holds := func(format string, args ...any) {
		fmt.Fprintf(&source, "_Static_assert(%s, \"\");\n", fmt.Sprintf(format, args...))
	}
	var (
		i info
		d domainAttr
		e errorEntry
	)
	for field, offset := range map[string]uintptr{
		"fi_info, mode": unsafe.Offsetof(i.mode), "fi_info, addr_format": unsafe.Offsetof(i.addrFormat), "fi_info, src_addr": unsafe.Offsetof(i.src),
		"fi_info, rx_attr": unsafe.Offsetof(i.rx), "fi_info, fabric_attr": unsafe.Offsetof(i.fabric),
		"fi_rx_attr, size":         unsafe.Offsetof(i.rx.size),
		"fi_ep_attr, max_msg_size": unsafe.Offsetof(i.ep.maxMsgSize), "fi_ep_attr, msg_prefix_size": unsafe.Offsetof(i.ep.prefixSize),
		"fi_domain_attr, threading": unsafe.Offsetof(d.threading), "fi_domain_attr, data_progress": unsafe.Offsetof(d.dataProgress),
		"fi_domain_attr, resource_mgmt": unsafe.Offsetof(d.resourceManagement), "fi_domain_attr, mr_mode": unsafe.Offsetof(d.regModes),
		"fi_fabric_attr, prov_name": unsafe.Offsetof(i.fabric.provider), "fi_cq_attr, format": unsafe.Offsetof(cqAttr{}.format),
		"fi_cq_msg_entry, len": unsafe.Offsetof(e.length), "fi_cq_err_entry, err": unsafe.Offsetof(e.code), "fi_cq_err_entry, err_data": unsafe.Offsetof(e.data),
		"fid_mr, key": unsafe.Offsetof(region{}.key), "fi_domain_attr, mr_key_size": unsafe.Offsetof(d.keySize), "fi_fabric_attr, name": unsafe.Offsetof(i.fabric.name),
		"fid_mr, mem_desc": unsafe.Offsetof(region{}.descriptor), "fi_info, tx_attr": unsafe.Offsetof(i.tx), "fi_tx_attr, inject_size": unsafe.Offsetof(i.tx.injectSize),
	} {
		holds("offsetof(struct %s) == %d", field, offset)
	}
	holds("sizeof(struct fi_cq_msg_entry) == %d", unsafe.Sizeof(entry{}))
	for name, room := range map[string]uintptr{
		"fi_cq_attr": unsafe.Sizeof(cqAttr{}), "fi_av_attr": unsafe.Sizeof(avAttr{}), "fi_cq_err_entry": unsafe.Sizeof(e), "fi_context2": unsafe.Offsetof(context{}.index),
	} {
		holds("sizeof(struct %s) <= %d", name, room)
	}
	for m, place := range map[method][2]string{ // those that the strict provider lacks
		fiAVRemove: {"fid_av, ops", "fi_ops_av, remove"}, fiCQReadErr: {"fid_cq, ops", "fi_ops_cq, readerr"}, fiSetName: {"fid_ep, cm", "fi_ops_cm, setname"},
	} {
		holds("offsetof(struct %s) == %d && offsetof(struct %s) == %d", place[0], 16+8*m.table, place[1], 8*m.slot)
	}
	for name, value := range map[string]uint64{
		"FI_CONTEXT": modeContext, "FI_ASYNC_IOV": modeAsyncIOV, "FI_LOCAL_MR": modeLocalMR, "FI_MR_RAW": regRaw, "FI_MR_MMU_NOTIFY": regMMUNotify,
		"FI_SOCKADDR": formatSockaddr, "FI_SOCKADDR_IN6": formatSockaddrIn6, "FI_ADDR_STR": formatString, "FI_EAVAIL": uint64(errAvailable),
	} {
		holds("%s == %dULL", name, value)
	}
	if output, err := compile(source.String()); err != nil {
		t.Errorf("%s", output)
	}
}

func TestNoSearchPathLeadsToThePlugIn(t *testing.T) {
	clean, mixed := t.TempDir(), t.TempDir()
	for _, name := range []string{"libweft-fi.so", "libother-fi.so"} {
		if err := os.WriteFile(filepath.Join(mixed, name), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct{ path, standard, want string }{
		{"", clean, ""},
		{"", mixed, "SHADOW"},
		{"@", mixed, "@SHADOW"},
		{clean, mixed, clean},
		{"@" + mixed + ":" + clean, clean, "@SHADOW:" + clean},
		{"+" + mixed + "/libweft-fi.so:+/a/libother-fi.so", mixed, "+/a/libother-fi.so:SHADOW"},
	} {
		var s shadows
		got, err := s.withoutPlugIn(c.path, c.standard)
		for _, dir := range s {
			if files, _ := os.ReadDir(dir); len(files) == 1 && files[0].Name() == "libother-fi.so" {
				got = strings.ReplaceAll(got, dir, "SHADOW")
			}
		}
		s.remove()
		if got != c.want || err != nil {
			t.Errorf("%q became %q, %v; want %q", c.path, got, err, c.want)
		}
	}
}
