package main

import (
	"runtime/debug"
	"testing"
)

func TestVersionNamesTheCommitHoweverItWasBuilt(t *testing.T) {
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef0123456789abcdef01234567"}
	for want, build := range map[string]debug.BuildInfo{
		"commit 0123456789ab":           {Main: debug.Module{Version: "v0.1.0"}, Settings: []debug.BuildSetting{commit}},
		"commit 0123456789ab, modified": {Settings: []debug.BuildSetting{commit, {Key: "vcs.modified", Value: "true"}}},
		"commit abcdef012345":           {Main: debug.Module{Version: "v0.1.1-0.20260102030405-abcdef012345"}},
		"commit tagged v0.1.0":          {Main: debug.Module{Version: "v0.1.0"}},
		"commit unknown":                {Main: debug.Module{Version: "(devel)"}},
	} {
		if got := source(&build); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
