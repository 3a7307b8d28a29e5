package main

import (
	"fmt"
	"regexp"
	"runtime/debug"
)

// version is the release that this source is, or leads to. .ci/release reads it.
const version = "0.2.0"

// pseudoVersion is what Go calls a commit that has no tag.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

func fullVersion() string {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		build = new(debug.BuildInfo)
	}
	return fmt.Sprintf("%s (%s)", version, source(build))
}

// source names the commit that a program was built from. Of a module that it
// fetched by a tag, Go keeps only the tag.
func source(build *debug.BuildInfo) string {
	settings := map[string]string{}
	for _, s := range build.Settings {
		settings[s.Key] = s.Value
	}
	commit, module := settings["vcs.revision"], build.Main.Version
	pseudo := pseudoVersion.FindStringSubmatch(module)
	switch {
	case commit != "" && settings["vcs.modified"] == "true":
		return fmt.Sprintf("commit %.12s, modified", commit)
	case commit != "":
		return fmt.Sprintf("commit %.12s", commit)
	case pseudo != nil:
		return "commit " + pseudo[1]
	case module != "" && module != "(devel)":
		return "commit tagged " + module
	}
	return "commit unknown"
}
