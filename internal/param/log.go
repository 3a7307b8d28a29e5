package param

import (
	"context"
	"io"
	"log/slog"
	"os"
	"sync"
)

// The attributes of a record that FI_LOG_PROV and FI_LOG_SUBSYS select by. A
// record without one belongs to "core".
const (
	ProviderKey  = "provider"
	SubsystemKey = "subsys"
)

// Logger returns given if it is not nil, and else a logger on standard error
// that the FI_LOG variables filter. The first logger is also told of misspelt
// variables.
func Logger(given *slog.Logger) *slog.Logger {
	log := given
	if log == nil {
		log = newLogger(os.Stderr)
	}
	reported.Do(func() { reportStrays(log) })
	return log
}

var reported sync.Once

func reportStrays(log *slog.Logger) {
	for _, s := range Strays() {
		if s.Meant != "" {
			log.Warn("unknown environment variable: did you mean "+s.Meant+"?", "variable", s.Name)
		} else {
			log.Info("this environment variable has no effect on Weft", "variable", s.Name)
		}
	}
}

func newLogger(w io.Writer) *slog.Logger {
	return slog.New(filter{
		Handler:    slog.NewTextHandler(w, &slog.HandlerOptions{Level: LogLevel.Get()}),
		providers:  LogProv.Get(),
		subsystems: LogSubsys.Get(),
		provider:   "core",
		subsystem:  "core",
	})
}

// filter drops the records of providers and subsystems that are not wanted.
type filter struct {
	slog.Handler
	providers, subsystems Filter
	provider, subsystem   string
}

func (f *filter) note(a slog.Attr) bool {
	switch a.Key {
	case ProviderKey:
		f.provider = a.Value.String()
	case SubsystemKey:
		f.subsystem = a.Value.String()
	}
	return true
}

func (f filter) Handle(ctx context.Context, r slog.Record) error {
	r.Attrs(f.note)
	if !f.providers.allows(f.provider) || !f.subsystems.allows(f.subsystem) {
		return nil
	}
	return f.Handler.Handle(ctx, r)
}

func (f filter) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		f.note(a)
	}
	f.Handler = f.Handler.WithAttrs(attrs)
	return f
}

func (f filter) WithGroup(name string) slog.Handler {
	f.Handler = f.Handler.WithGroup(name)
	return f
}
