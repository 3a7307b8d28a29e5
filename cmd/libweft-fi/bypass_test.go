//go:build plugin

package main

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/wire"
)

func TestTheBypassHasOneLayoutInCAndGo(t *testing.T) {
	var source strings.Builder
	source.WriteString("#include \"plugin.h\"\n")
	same := func(expression string, value any) {
		fmt.Fprintf(&source, "_Static_assert(%s == %v, \"in Go, %[1]s is %[2]v\");\n", expression, value)
	}
	wordStart := regexp.MustCompile(`([a-z])([A-Z])`)
	var fields func(name string, of reflect.Type, base uintptr)
	fields = func(name string, of reflect.Type, base uintptr) {
		for f := range of.Fields() {
			if f.Anonymous {
				fields(name, f.Type, base+f.Offset)
				continue
			}
			member := strings.ToLower(wordStart.ReplaceAllString(f.Name, "${1}_$2"))
			same(fmt.Sprintf("offsetof(struct %s, %s)", name, member), base+f.Offset)
			same(fmt.Sprintf("sizeof ((struct %s *)0)->%s", name, member), f.Type.Size())
		}
	}
	for name, of := range map[string]reflect.Type{
		"bypass_state": reflect.TypeFor[core.BypassState](), "bypass_link": reflect.TypeFor[core.BypassLink](),
		"bypass_send": reflect.TypeFor[core.BypassSend](), "bypass_receive": reflect.TypeFor[core.BypassReceive](),
		"bypass_add": reflect.TypeFor[core.BypassAdd](),
	} {
		same("sizeof(struct "+name+")", of.Size())
		fields(name, of, 0)
	}
	for name, value := range map[string]int{
		"BYPASS_CLOSED": core.BypassClosed, "BYPASS_OPEN": core.BypassOpen, "BYPASS_BUSY": core.BypassBusy,
		"WEFT_TAGGED": core.FormTagged, "WEFT_DATA": core.FormData, "WEFT_INJECT": core.FormInject,
		"RING_SLOTS": link.RingSlots, "RING_BODY": link.RingBody, "RING_APART": link.RingApart, "RING_DATA": link.RingData,
		"RING_LINE": link.RingLine, "RING_LONGEST": link.RingLongest, "RING_ASLEEP": link.RingAsleep, "sizeof(struct slot)": link.RingLine,
		"MESSAGE_OVERHEAD": wire.Overhead, "8 * MESSAGE_WORDS": wire.MessageSize, "sizeof(uint64_t)": wire.DataSize,
		"ADD_SIZE": wire.AccessSize + 8, "REPLY_SIZE": (&wire.Control{Kind: wire.KindReply}).Size() + 8,
	} {
		same(name, value)
	}
	compile := command(t, "gcc", "-fsyntax-only", "-I.", "-xc", "-")
	compile.Stdin = strings.NewReader(source.String())
	output(t, compile)
}

func TestTheBypassKeepsLibfabricsRules(t *testing.T) {
	program := buildC(t, "bypass", "-O1", "-pthread")
	t.Setenv("GOGC", "1")
	onBothVersions(t, func(t *testing.T) { runCases(t, program) })
}
