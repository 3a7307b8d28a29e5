package collective

import (
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
)

// planKey is all that a call's plan and signature depend on, but for the block
// lengths of a v kind.
type planKey struct {
	bytes          int64
	typeID, counts uint64
	root           int32
	kind           schedule.Kind
	op             uint8
}

type plan struct {
	schedule.Plan
	key       planKey
	signature signature
	shortcut  *Shortcut
}

// plans keeps a channel's recent plans, since programs repeat a few calls.
type plans struct {
	recent  [32]*plan
	lengths []int64
}

// find returns the plan for a call, which is valid until the next find.
func (ps *plans) find(table *schedule.Table, layout *schedule.Layout, c *Call, buffers [][]byte) *plan {
	key := planKey{c.bytes, c.Type.ID, c.counts, int32(c.Root), c.Kind, c.Op.ID}
	slot := &ps.recent[(uint64(key.bytes)*0x9e3779b97f4a7c15>>59+uint64(key.kind)*5+uint64(key.root)+uint64(key.op)*11+key.typeID)%32]
	p := *slot
	if p == nil {
		p = new(plan)
		*slot = p
	} else if p.key == key && !c.Kind.Parted() {
		return p
	}
	var lengths []int64
	if c.Kind.Parted() {
		ps.lengths = ps.lengths[:0]
		for _, b := range buffers {
			ps.lengths = append(ps.lengths, int64(len(b)))
		}
		lengths = ps.lengths
	}
	shape := schedule.Shape{Kind: c.Kind, Ordered: c.Op.ID == reduce.Custom, Root: c.Root, Bytes: c.bytes, Elem: int64(c.Type.Size)}
	shape.Wide, shape.Averages = c.Op.Wide(), c.Op.Averages()
	table.Build(&p.Plan, *layout, shape, lengths)
	p.key, p.signature, p.shortcut = key, key.signature(), nil
	return p
}

// Table returns the table that plans are built from.
func (g *Group) Table() *schedule.Table { return g.table }

// SetTable changes the table of a group that has made no call. Every rank sets the same.
func (g *Group) SetTable(table *schedule.Table) { g.table = table }
