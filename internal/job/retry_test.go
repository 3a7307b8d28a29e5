package job

import (
	"context"
	"errors"
	"testing"

	"github.com/weft/weft/internal/fault"
)

// A replacement learns that its job is healing from the welcome. One that gets none must
// learn it from the failure, or it gives up while the survivors start over.
func TestAReplacementThatGetsNoWelcomeTriesAgain(t *testing.T) {
	survivor := &round{member: &member{size: 2}, id: 8, healing: true}
	for name, m := range map[string]message{
		"too late": (&round{member: survivor.member}).tooLate(7),
		"failure":  survivor.failure(survivor.failureOf(message{Lost: true})),
	} {
		j := new(simJob)
		zero, one := &simNode{job: j}, &simNode{job: j, rank: 1}
		root, _ := one.connect(zero)
		m.Round = 7
		one.inbox = []delivery{{root.(*simConn), m.encode()}}
		r := &round{member: &member{rank: 1, size: 2, self: simAddress(1)}, net: one, id: 7}
		if err := r.run(context.Background(), root); !errors.Is(err, fault.PeerLost) || !r.healing {
			t.Errorf("%s: healing is %v after %v", name, r.healing, err)
		}
	}
}

func TestAJobThatAScriptMakesOfSomeRanksIgnoresTheOthersEnds(t *testing.T) {
	for change, watches := range map[string]bool{"": true, "WORLD_SIZE=2": false, "MASTER_PORT=7001": false} {
		setEnvironment(t, "RANK=1,LOCAL_RANK=1,"+runMonitor+"=127.0.0.1:1")
		addEnvironment(t, append(Environ(4, 7000), change)...)
		m, _, err := start(t, Config{})
		if err != nil || (m.monitor != "") != watches {
			t.Errorf("with %q: %+v, %v", change, m, err)
		}
	}
}
