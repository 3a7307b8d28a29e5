package shm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/testing/testenv"
)

// This is a model of the ring and the doorbell, and a search of all its states.
// Each step is one load, store or system call of the code, and is named after it.
// A plain store waits in its core's buffer for any length of time, as on amd64;
// arm64's releasing stores and acquiring loads allow less than that.

// The words that each side writes, for a ring of two slots.
const (
	wordState = iota
	wordConsumed
	wordHeader
	wordBody  = wordHeader + ringSlots
	wordCount = wordBody + ringSlots

	ringSlots = 2
)

// The values of wordState.
const (
	isAwake = iota
	isRung
	isArmed
	isArmedForRoom
)

type step uint8

const (
	between step = iota // two calls
	dozing
	asleep

	reserve
	commitRouse
	storeBody
	storeHeader
	lookForArmed
	ringLoad
	ringSwap
	ringSend

	readSocket
	pollRouse
	loadHeader
	loadBody
	storeConsumed
	lookForRoom

	armSwap
	armLoadPeer
	armLoadHeader
	armLoadConsumed
)

var stepNames = strings.Fields(`between dozing asleep reserve commitRouse storeBody storeHeader lookForArmed ringLoad
	ringSwap ringSend readSocket pollRouse loadHeader loadBody storeConsumed lookForRoom armSwap armLoadPeer
	armLoadHeader armLoadConsumed`)

// flaw is a mistake made on purpose, to show that the search would find it.
type flaw string

const (
	noDoze        flaw = "sleeping for good beside a peer that is awake"
	noRouseFence  flaw = "turning awake with no fence"
	noArmFence    flaw = "arming with no fence"
	noSecondLook  flaw = "arming with no second look at the ring"
	noRoomLook    flaw = "arming with no second look for room"
	noRoomBell    flaw = "consuming with no bell"
	lateRead      flaw = "emptying the socket after the last look"
	headerFirst   flaw = "a header stored before its body"
	consumedFirst flaw = "a slot given back before it is read"
)

// core is one side: its words in memory, its store buffer and its variables.
type core struct {
	memory [wordCount]uint8
	buffer [10]uint8 // oldest first: a word's index plus one, times 16, plus its value
	bell   bool      // its socket has a byte to read

	at                       step
	written, freed, consumed uint8
	seen                     uint8 // the peer's state, as last loaded
	awake, full              bool
}

func (c *core) buffered() int { return slices.Index(c.buffer[:], 0) }

func (c *core) store(word, value uint8) { c.buffer[c.buffered()] = (word+1)<<4 | value }

// drain lets the oldest buffered store reach memory.
func (c *core) drain() {
	c.memory[c.buffer[0]>>4-1] = c.buffer[0] & 15
	copy(c.buffer[:], c.buffer[1:])
}

// setState reports whether it could be done now: a fence waits for the buffer.
func (c *core) setState(state uint8, fence bool) bool {
	switch {
	case !fence && c.buffered() < 3: // which keeps the flawed models finite
		c.store(wordState, state)
	case c.buffered() == 0:
		c.memory[wordState] = state
	default:
		return false
	}
	c.awake = state == isAwake
	return true
}

func (c *core) reclaim(peer *core) bool {
	before := c.freed
	c.freed = peer.memory[wordConsumed]
	return c.freed != before
}

func (c *core) hasSlot(peer *core) bool {
	return peer.memory[wordHeader+c.consumed%ringSlots] == c.consumed+1
}

// calls lists what the layers above may do next. A sleeper's application may send too.
func (c *core) calls(frames uint8) (next []step) {
	if c.written < frames {
		next = append(next, reserve)
	}
	switch {
	case c.at == between:
		return append(next, readSocket, pollRouse, armSwap)
	case c.at == dozing:
		return append(next, readSocket, pollRouse)
	case c.bell:
		return append(next, readSocket)
	}
	return next
}

// run takes c's next step inside a call. It returns false if that must wait.
func (c *core) run(peer *core, f flaw) (ran bool, wrong string) {
	then := func(yes bool, a, b step) {
		if c.at = b; yes {
			c.at = a
		}
	}
	switch c.at {
	case reserve:
		c.full = c.written-c.freed == ringSlots && !c.reclaim(peer)
		then(c.full, between, commitRouse)
	case commitRouse, pollRouse:
		if !c.awake && !c.setState(isAwake, f != noRouseFence) {
			return false, ""
		}
		then(c.at == pollRouse, loadHeader, storeBody)
	case storeBody, storeHeader:
		word := uint8(wordBody)
		if (c.at == storeHeader) != (f == headerFirst) {
			word = wordHeader
		}
		c.store(word+c.written%ringSlots, c.written+1)
		c.at++
	case lookForArmed:
		c.written++
		then(peer.memory[wordState] >= isArmed, ringLoad, between)
	case ringLoad:
		c.seen = peer.memory[wordState]
		then(c.seen >= isArmed, ringSwap, between)
	case ringSwap:
		if c.buffered() > 0 {
			return false, ""
		}
		if then(peer.memory[wordState] == c.seen, ringSend, between); c.at == ringSend {
			peer.memory[wordState] = isRung
		}
	case ringSend:
		peer.bell, c.at = true, between
	case readSocket:
		c.bell, c.at = false, pollRouse
	case loadHeader:
		if then(c.hasSlot(peer), loadBody, between); c.at == loadBody && f == consumedFirst {
			c.store(wordConsumed, c.consumed+1)
		}
	case loadBody:
		if peer.memory[wordBody+c.consumed%ringSlots] != c.consumed+1 {
			return true, "a frame has the wrong bytes"
		}
		c.at = storeConsumed
	case storeConsumed:
		c.consumed++
		c.store(wordConsumed, c.consumed)
		c.at = lookForRoom
	case lookForRoom:
		then(peer.memory[wordState] == isArmedForRoom && f != noRoomBell, ringLoad, between)
	case armSwap:
		state := uint8(isArmed)
		if c.full {
			state = isArmedForRoom
		}
		if !c.setState(state, f != noArmFence) {
			return false, ""
		}
		c.at = armLoadPeer
	case armLoadPeer:
		c.seen, c.at = peer.memory[wordState], armLoadHeader
	case armLoadHeader:
		then(c.hasSlot(peer) && f != noSecondLook, between, armLoadConsumed)
	case armLoadConsumed:
		if c.full && f != noRoomLook && c.reclaim(peer) {
			c.at, c.full = between, false
			break
		}
		c.bell = c.bell && f != lateRead
		then(c.seen == isAwake && f != noDoze, dozing, asleep)
	}
	if c.at <= asleep {
		c.seen = 0
	}
	return true, ""
}

// stranded reports whether c sleeps on work, though the peer need never call again.
func (c *core) stranded(peer *core) bool {
	return c.at == asleep && !c.bell && peer.at <= asleep && (peer.written > c.consumed || c.full && peer.consumed > c.freed)
}

type outcome struct {
	states  int
	wrong   string // with the shortest way there
	settles bool   // all can be delivered, and both sides then sleep for good
}

// explore visits every state of two sides that send so many frames each.
func explore(frames [2]uint8, f flaw) (result outcome) {
	type visit struct {
		cores [2]core
		from  int32
	}
	queue, seen := []visit{{}}, map[[2]core]struct{}{{}: {}}
	for i := 0; i < len(queue); i++ {
		now := queue[i].cores
		add := func(next [2]core) {
			if _, ok := seen[next]; !ok {
				seen[next] = struct{}{}
				queue = append(queue, visit{next, int32(i)})
			}
		}
		for me, c := range now {
			next, wrong := now, ""
			if c.buffered() > 0 {
				next[me].drain()
				add(next)
				next = now
			}
			if c.at <= asleep {
				for _, next[me].at = range c.calls(frames[me]) {
					add(next)
				}
			} else if ran, why := next[me].run(&next[1-me], f); ran {
				add(next)
				wrong = why
			}
			if c.stranded(&now[1-me]) {
				wrong = "a wake-up is lost"
			}
			if wrong != "" {
				for ; i > 0; i = int(queue[i].from) {
					a, b := &queue[i].cores[0], &queue[i].cores[1]
					result.wrong = fmt.Sprintf("\n%16s, %d buffered | %16s, %d buffered", stepNames[a.at], a.buffered(), stepNames[b.at], b.buffered()) + result.wrong
				}
				result.wrong = wrong + result.wrong
				return result
			}
		}
		a, b := now[0], now[1]
		result.settles = result.settles || a.at == asleep && b.at == asleep && !a.bell && !b.bell && [2]uint8{b.consumed, a.consumed} == frames
	}
	result.states = len(queue)
	return result
}

func checkInterleavings(t *testing.T, frames [2]uint8) {
	got := explore(frames, "")
	if got.wrong != "" || !got.settles {
		t.Fatalf("settles: %v; %s", got.settles, got.wrong)
	}
	t.Logf("%d states", got.states)
}

func TestNoInterleavingLosesAWakeUpOrAByte(t *testing.T) {
	checkInterleavings(t, [2]uint8{ringSlots + 2, 0})
	checkInterleavings(t, [2]uint8{1, 1})
}

func TestLongNoInterleavingOfTwoFullRingsLosesAWakeUpOrAByte(t *testing.T) {
	testenv.Long(t)
	checkInterleavings(t, [2]uint8{ringSlots + 1, ringSlots + 1})
}

func TestTheSearchFindsEachFlaw(t *testing.T) {
	const lost, corrupt = "a wake-up is lost", "a frame has the wrong bytes"
	for f, want := range map[flaw]string{
		noDoze: lost, noRouseFence: lost, noArmFence: lost, noSecondLook: lost, noRoomLook: lost, noRoomBell: lost,
		lateRead: lost, headerFirst: corrupt, consumedFirst: corrupt,
	} {
		if got := explore([2]uint8{ringSlots + 1, 0}, f).wrong; !strings.HasPrefix(got, want) {
			t.Errorf("%s: want %q, got %q", f, want, got)
		} else if f == noDoze {
			t.Logf("%s: %s", f, got)
		}
	}
}
