package schedule

// algorithm is one way to carry out a kind of collective.
type algorithm struct {
	name  string
	build func(builder)
	suits func(Layout, Shape) bool // nil if it suits every call
}

// commutes guards the rings, where each share's sum starts at a different rank.
func commutes(_ Layout, s Shape) bool { return !s.Ordered }

var (
	shared = algorithm{"shared", inSharedMemory, sharesMemory}
	caches = algorithm{"caches", byCache, sharesMemory}
	hosts  = algorithm{"hosts", byHost, spansHosts}
)

var algorithms = [kinds][]algorithm{
	Barrier: {
		{"dissemination", dissemination, nil},
		{"direct", directBarrier, nil},
		hosts, shared, caches,
	},
	Broadcast: {
		{"binomial", over(binomial, treeBroadcast), nil},
		{"direct", over(star, treeBroadcast), nil},
		{"chain", over(chain, treeBroadcast), nil},
		hosts, shared, caches,
	},
	Reduce: {
		{"binomial", over(binomial, treeReduce), nil},
		{"direct", over(star, treeReduce), nil},
		{"chain", over(chain, treeReduce), nil},
		hosts, shared,
	},
	Allreduce: {
		{"doubling", onCube(doubling), nil},
		{"rabenseifner", onCube(rabenseifner), nil},
		{"ring", ringAllreduce, commutes},
		{"direct", directAllreduce, nil},
		hosts, shared, caches,
	},
	Gather:     {{"binomial", binomialGather, nil}, {"direct", directGather, nil}, shared},
	Gatherv:    {{"direct", directGather, nil}},
	Scatter:    {{"binomial", binomialScatter, nil}, {"direct", directScatter, nil}, shared},
	Scatterv:   {{"direct", directScatter, nil}},
	Allgather:  append(allgathers[:], algorithm{"hosts", allgatherByHost, spansEqualHosts}),
	Allgatherv: allgathers[:],
	Alltoall: {
		{"bruck", bruckAlltoall, nil},
		{"pairwise", pairwiseAlltoall, nil},
		{"direct", directAlltoall, nil},
		{"hosts", alltoallByHost, spansEqualHosts},
		shared,
	},
	Alltoallv: {{"pairwise", pairwiseAlltoall, nil}, {"direct", directAlltoall, nil}},
	ReduceScatter: {
		{"doubling", doublingReduceScatter, nil},
		{"pairwise", pairwiseReduceScatter, nil},
		{"ring", ringReduceScatter, commutes},
		{"hosts", reduceScatterByHost, spansEqualHosts},
		shared,
	},
	ReduceScatterv: {{"pairwise", pairwiseReduceScatter, nil}, {"ring", ringReduceScatter, commutes}, shared},
	Scan:           {{"doubling", doublingScan, nil}, {"chain", chainScan, nil}, shared},
	Exscan:         {{"doubling", doublingExscan, nil}, {"chain", chainScan, nil}, shared},
}

var allgathers = [...]algorithm{
	{"bruck", bruckAllgather, nil},
	{"ring", ringAllgather, nil},
	{"direct", directAllgather, nil},
	shared,
}
