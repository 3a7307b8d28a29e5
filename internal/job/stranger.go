package job

import (
	"context"
	"log/slog"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/param"
)

// Any process that the endpoint admits can connect while the job forms, and send
// anything. That must neither end the job, nor be there for the program to receive.
// A survivor's endpoint is the program's already, and its other peers are left alone.

// turnAway closes a stranger's connection. Only the first is worth a warning, so that
// a flood cannot fill the log.
func (j *Job) turnAway(p peer, why string) {
	level := slog.LevelDebug
	if j.refusal == "" {
		level = slog.LevelWarn
	}
	if p.Err() == nil || j.refusal == "" {
		j.refusal = why
		j.Endpoint.Node().Config().Logger.Log(context.Background(), level, "turned a stranger away from the job",
			param.SubsystemKey, "ep_ctrl", "from", p.(*core.Peer).Name(), "why", why)
	}
	if !p.IsRank() {
		p.Close()
	}
}

func (j *Job) dropStrangers(all bool) (refusal string) {
	for !j.formed {
		p := j.Endpoint.Intruder(all)
		if p == nil {
			break
		}
		j.turnAway(p, "it is no rank")
	}
	return j.refusal
}
