package param

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// kind is a type of parameter: its name in fi_info's listing, and its syntax.
type kind[T any] struct {
	name  string
	parse func(string) (T, error)
}

var (
	text       = kind[string]{"String", func(s string) (string, error) { return s, nil }}
	boolean    = kind[bool]{"Boolean (0/1, on/off, true/false, yes/no)", ParseBool}
	port       = kind[uint16]{"Integer", ParsePort}
	octet      = kind[uint8]{"Integer", parseOctet}
	size       = kind[int64]{"size_t", ParseSize}
	duration   = kind[time.Duration]{"String", parseDuration}
	level      = kind[slog.Level]{"String", parseLevel}
	list       = kind[Filter]{"String", func(s string) (Filter, error) { return words(s), nil }}
	subsystems = kind[Filter]{"String", parseSubsystems}
	hooks      = kind[Hooks]{"String", ParseHooks}
)

// ParsePort reads a port number.
func ParsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 16)
	if err != nil {
		return 0, errors.New("want a port from 0 to 65535")
	}
	return uint16(n), nil
}

func parseOctet(s string) (uint8, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 8)
	if err != nil {
		return 0, errors.New("want a number from 0 to 255")
	}
	return uint8(n), nil
}

// ParseBool reads 1, true, yes or on, and their opposites, in any case.
func ParseBool(s string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "1", "t", "true", "y", "yes", "on":
		return true, nil
	case "0", "f", "false", "n", "no", "off":
		return false, nil
	}
	return false, errors.New("want yes or no")
}

// ParseSize reads a number of bytes, such as 4096, 0x1000, 64k, 1.5M or 1 MiB.
// Every unit is a power of 1024.
func ParseSize(s string) (int64, error) {
	s = strings.ToLower(strings.TrimSpace(s))
	if !strings.HasPrefix(s, "0x") {
		s = strings.TrimSuffix(strings.TrimSuffix(s, "b"), "i")
	}
	n, ok := scaled(s, 1024)
	if !ok {
		return 0, errors.New("want a whole number of bytes below 2^63, such as 4096, 64k or 1MiB")
	}
	return n, nil
}

// ParseCount reads a count, such as 1000, 10k or 1e6. Every unit is a power of
// 1000.
func ParseCount(s string) (int64, error) {
	n, ok := scaled(strings.ToLower(strings.TrimSpace(s)), 1000)
	if !ok {
		return 0, errors.New("want a whole number below 2^63, such as 1000, 10k or 1e6")
	}
	return n, nil
}

func scaled(s string, step int64) (int64, bool) {
	s = strings.ReplaceAll(s, "_", "")
	if digits, ok := strings.CutPrefix(s, "0x"); ok {
		n, err := strconv.ParseUint(digits, 16, 63)
		return int64(n), err == nil
	}
	parts := regexp.MustCompile(`^\+?(\d*\.?\d+(?:e\+?\d\d?)?) *([kmgt]?)$`).FindStringSubmatch(s)
	if parts == nil {
		return 0, false
	}
	n, ok := new(big.Rat).SetString(parts[1])
	if !ok {
		return 0, false
	}
	if parts[2] != "" {
		for range strings.Index("kmgt", parts[2]) + 1 {
			n.Mul(n, big.NewRat(step, 1))
		}
	}
	return n.Num().Int64(), n.IsInt() && n.Num().IsInt64()
}

func parseDuration(s string) (time.Duration, error) {
	s = strings.ReplaceAll(strings.ToLower(s), " ", "")
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		s += "s"
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return 0, errors.New("want a time above zero, such as 30, 500ms or 2m")
	}
	return d, nil
}

func parseLevel(s string) (slog.Level, error) {
	switch strings.TrimPrefix(strings.ToLower(s), "fi_log_") {
	case "off", "none":
		return math.MaxInt32, nil
	case "error":
		return slog.LevelError, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "trace": // between warn and info, in libfabric
		return slog.LevelInfo + 2, nil
	case "info":
		return slog.LevelInfo, nil
	case "debug":
		return slog.LevelDebug, nil
	}
	return 0, errors.New("want off, error, warn, trace, info or debug")
}

func words(s string) []string {
	return strings.FieldsFunc(strings.ToLower(s), func(r rune) bool { return strings.ContainsRune(",; \t", r) })
}

// Filter is a list of names to let through or, if it starts with ^, to leave
// out. An empty one lets all through.
type Filter []string

func (f Filter) allows(name string) bool {
	if len(f) == 0 || f[0] == "all" {
		return true
	}
	parts := words(name)
	listed := slices.ContainsFunc(f, func(w string) bool { return slices.Contains(parts, strings.TrimPrefix(w, "^")) })
	return listed != strings.HasPrefix(f[0], "^")
}

func parseSubsystems(s string) (Filter, error) {
	known := []string{"all", "core", "fabric", "domain", "ep_ctrl", "ep_data", "av", "cq", "eq", "mr", "cntr"}
	f := words(s)
	for _, w := range f {
		w = strings.TrimPrefix(w, "^")
		if w != "" && !slices.Contains(known, w) {
			return nil, fmt.Errorf("unknown subsystem %q: want one of %s", w, strings.Join(known, ", "))
		}
	}
	return f, nil
}

// Hooks says which hooks are on.
type Hooks struct {
	Perf, Trace, Debug, Noop bool
	TraceFile                string // empty means the log
}

// ParseHooks reads a list of hooks, with or without libfabric's prefix
// ofi_hook_. The list "none" is empty.
func ParseHooks(s string) (h Hooks, err error) {
	for item := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ',' || r == ';' }) {
		name, file, hasFile := strings.Cut(item, "=")
		name = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), "ofi_hook_")
		switch {
		case name == "trace":
			h.Trace, h.TraceFile = true, strings.TrimSpace(file)
		case hasFile:
			return Hooks{}, fmt.Errorf("hook %q: only trace takes a file", item)
		case name == "perf":
			h.Perf = true
		case name == "debug":
			h.Debug = true
		case name == "noop":
			h.Noop = true
		case name != "none" && name != "off" && name != "":
			return Hooks{}, fmt.Errorf("unknown hook %q: want perf, trace, debug or noop", name)
		}
	}
	return h, nil
}
