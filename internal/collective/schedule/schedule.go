package schedule

// Kind is a collective operation.
type Kind uint8

// The kinds. In those ending in v, each rank's block is a buffer of its own.
const (
	Barrier Kind = iota
	Broadcast
	Reduce
	Allreduce
	Gather
	Gatherv
	Scatter
	Scatterv
	Allgather
	Allgatherv
	Alltoall
	Alltoallv
	ReduceScatter
	ReduceScatterv
	Scan
	Exscan
	kinds
)

var kindNames = [kinds]string{
	"barrier", "broadcast", "reduce", "allreduce", "gather", "gatherv", "scatter", "scatterv",
	"allgather", "allgatherv", "alltoall", "alltoallv", "reducescatter", "reducescatterv", "scan", "exscan",
}

func (k Kind) String() string {
	if k >= kinds {
		return "unknown collective"
	}
	return kindNames[k]
}

// Parted reports whether k is a v kind.
func (k Kind) Parted() bool {
	return k == Gatherv || k == Scatterv || k == Allgatherv || k == Alltoallv || k == ReduceScatterv
}

// Reduces reports whether k takes an operation.
func (k Kind) Reduces() bool { return k == Reduce || k == Allreduce || k >= ReduceScatter }

// Shape is what ranks must agree on for their schedules to fit together.
type Shape struct {
	Kind Kind
	// Ordered says that operands must combine in rank order.
	Ordered bool
	// Wide and Averages are those of a reduce.Op.
	Wide, Averages bool
	Root           int
	// Bytes is the length of one rank's block, or of the vector in a broadcast,
	// reduction or scan. It is the mean block in Allgatherv and ReduceScatterv,
	// and zero in the other v kinds, where no rank knows every length.
	Bytes int64
	Elem  int64 // the length of an element, which no reduction splits
}

// Layout is a group as one rank sees it.
type Layout struct {
	Rank, Size int
	// Hosts gives each rank's host as the lowest rank on it. Nil means unknown.
	Hosts []int
	// Shared says that the ranks of this host can take Local steps. Caches then gives each of them,
	// as they are numbered on the host, its CacheTeam's lowest rank. Nil means unknown.
	Shared bool
	Caches []int
}

// The buffers that a Span can lie in. Rank i's block of a v kind is Parts+i in
// the input, and Parts+Size+i in the output.
const (
	In = iota
	Out
	Scratch
	Parts
)

// Span is a run of bytes in one of a call's buffers.
type Span struct {
	Buf      int
	Off, Len int64
}

func (s Span) slice(from, to int64) Span { return Span{s.Buf, s.Off + from, to - from} }

// Action is what a Step does.
type Action uint8

// The actions. Send and Recv start a transfer; those between two ranks match in
// the order started.
const (
	Send    Action = iota // A to Peer
	Recv                  // Dst from Peer, which must fill it exactly
	Wait                  // until the plan's first Count transfers have ended
	Copy                  // A to Dst
	Combine               // Dst = A op B, where Dst may be either
	Widen                 // Dst = A, as partial results
	Finish                // Dst = the result of A, the partial results of Count ranks
	Fold                  // Dst = the result of all ranks' inputs: A is this rank's, and B has a run as long for each rank
	Local                 // all of a Team run Kind in shared memory, from A to Dst, with Peer as the root and B.Len as Shape.Bytes
)

// Step is one instruction of a Plan.
type Step struct {
	Action    Action
	Kind      Kind
	Team      Team
	Final     bool // a Local reduction takes inputs and gives results, and not partial results
	Peer      int
	Count     int
	Dst, A, B Span
}

// Plan is one rank's part in a collective. Its steps run in order, and no
// transfer is under way after the last. The input may be the output, or this
// rank's block of it, or the reverse; in the Alltoall and ReduceScatter kinds
// they are apart.
type Plan struct {
	Steps     []Step
	Transfers int   // how many sends and receives there are
	Shared    bool  // some step is Local
	Scratch   int64 // the length of the Scratch buffer
}

// Build makes p the plan for a collective, reusing its memory. For a v kind,
// lengths holds the length of every buffer, indexed as Span.Buf is.
func (t *Table) Build(p *Plan, l Layout, s Shape, lengths []int64) {
	*p = Plan{Steps: p.Steps[:0]}
	b := builder{Layout: l, Shape: s, plan: p, table: t, lengths: lengths}
	b.in, b.out = Span{In, 0, s.Bytes}, Span{Out, 0, s.Bytes}
	if lengths != nil {
		b.in.Len, b.out.Len = lengths[In], lengths[Out]
	}
	b.runToResult()
}
