package job

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// table is every rank's address. It is all that a rank holds in proportion to the job, so
// it stays as it arrived, and a row is decoded when its rank is dialled.
//
// It has a row of rowSize bytes for each rank, and then their texts. A row is the rank's ID,
// the lowest rank on its host in 2 bytes, its flags in 2, and where its text ends in 4,
// each least first. A text is Local, Via and Addrs, between spaces.
type table struct {
	size  int
	bytes []byte
}

const (
	idSize  = len(link.ID{})
	rowSize = idSize + 8
	// flagSurvivor marks a rank that was in the group which this one replaces.
	flagSurvivor = 1
)

// row is what rank 0 has learnt of a rank.
type row struct {
	address  address
	host     string // the same for ranks that share one
	survivor bool
}

func newTable(rows []row) table {
	le, lowest := binary.LittleEndian, map[string]int{}
	var fixed, texts []byte
	for rank, r := range rows {
		if _, ok := lowest[r.host]; !ok {
			lowest[r.host] = rank
		}
		var flags uint16
		if r.survivor {
			flags = flagSurvivor
		}
		id, _ := r.address.instance()
		texts = append(texts, strings.Join(append([]string{r.address.Local, r.address.Via}, r.address.Addrs...), " ")...)
		fixed = le.AppendUint16(append(fixed, id[:]...), uint16(lowest[r.host]))
		fixed = le.AppendUint32(le.AppendUint16(fixed, flags), uint32(len(texts)))
	}
	return table{len(rows), append(fixed, texts...)}
}

func parseTable(b []byte, size int) (table, error) {
	t, valid := table{size, b}, len(b) >= size*rowSize
	for rank := 0; rank < size && valid; rank++ {
		host := t.host(rank)
		valid = host <= rank && t.host(host) == host && t.end(rank-1) <= t.end(rank) && t.end(rank) <= int64(len(b))
	}
	if !valid {
		return table{}, fmt.Errorf("%w: the table of addresses is not one of %d ranks", fault.Protocol, size)
	}
	return t, nil
}

func (t table) field(rank int) []byte { return t.bytes[rank*rowSize+idSize:] }
func (t table) host(rank int) int     { return int(binary.LittleEndian.Uint16(t.field(rank))) }

func (t table) end(rank int) int64 {
	end := int64(t.size * rowSize)
	if rank >= 0 {
		end += int64(binary.LittleEndian.Uint32(t.field(rank)[4:]))
	}
	return end
}

func (t table) Size() int           { return t.size }
func (t table) ID(rank int) link.ID { return link.ID(t.bytes[rank*rowSize:]) }

func (t table) Rank(id link.ID) int {
	for rows, from := t.bytes[:t.size*rowSize], 0; ; from++ {
		at := bytes.Index(rows[from:], id[:])
		if at < 0 {
			return -1
		}
		from += at
		if from%rowSize == 0 {
			return from / rowSize
		}
	}
}

func (t table) Hosts() []int {
	hosts := make([]int, t.size)
	for rank := range hosts {
		hosts[rank] = t.host(rank)
	}
	return hosts
}

// address returns a rank's address, without its ID and Place.
func (t table) address(rank int) (a address) {
	var rest string
	a.Local, rest, _ = strings.Cut(string(t.bytes[t.end(rank-1):t.end(rank)]), " ")
	a.Via, rest, _ = strings.Cut(rest, " ")
	a.Addrs = strings.Fields(rest)
	return a
}

// replaced returns the ranks that are new, in a job that has survivors.
func (t table) replaced() (ranks []int) {
	survivor := func(rank int) bool { return t.field(rank)[2]&flagSurvivor != 0 }
	first := 0
	for first < t.size && !survivor(first) {
		first++
	}
	for rank := 0; first < t.size && rank < t.size; rank++ {
		if !survivor(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// directory is a table as one rank sees it. It implements core.Directory.
type directory struct {
	table
	vantage vantage
	self    int
}

func (d directory) Routes(rank int) []string {
	return d.vantage.routes(d.address(rank), d.host(rank) == d.host(d.self), d.host(rank) == 0)
}
