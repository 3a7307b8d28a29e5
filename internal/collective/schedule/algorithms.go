package schedule

// algorithm is one way to carry out a kind of collective.
type algorithm struct {
	name  string
	build func(builder)
	suits func(Layout, Shape) bool // nil if it suits every call
}

// commutes guards the rings, where each share's sum starts at a different rank.
func commutes(_ Layout, s Shape) bool { return !s.Ordered }

var algorithms = [kinds][]algorithm{
	Barrier: {
		{"dissemination", dissemination, nil},
		{"direct", directBarrier, nil},
	},
	Broadcast: {
		{"binomial", over(binomial, treeBroadcast), nil},
		{"direct", over(star, treeBroadcast), nil},
		{"chain", over(chain, treeBroadcast), nil},
		{"hosts", byHost, spansHosts},
	},
	Reduce: {
		{"binomial", over(binomial, treeReduce), nil},
		{"direct", over(star, treeReduce), nil},
		{"chain", over(chain, treeReduce), nil},
		{"hosts", byHost, spansHosts},
	},
	Allreduce: {
		{"doubling", onCube(doubling), nil},
		{"rabenseifner", onCube(rabenseifner), nil},
		{"ring", ringAllreduce, commutes},
		{"direct", directAllreduce, nil},
		{"hosts", byHost, spansHosts},
	},
	Gather:     {{"binomial", binomialGather, nil}, {"direct", directGather, nil}},
	Gatherv:    {{"direct", directGather, nil}},
	Scatter:    {{"binomial", binomialScatter, nil}, {"direct", directScatter, nil}},
	Scatterv:   {{"direct", directScatter, nil}},
	Allgather:  allgathers,
	Allgatherv: allgathers,
	Alltoall: {
		{"bruck", bruckAlltoall, nil},
		{"pairwise", pairwiseAlltoall, nil},
		{"direct", directAlltoall, nil},
	},
	Alltoallv: {{"pairwise", pairwiseAlltoall, nil}, {"direct", directAlltoall, nil}},
	ReduceScatter: {
		{"doubling", doublingReduceScatter, nil},
		{"pairwise", pairwiseReduceScatter, nil},
		{"ring", ringReduceScatter, commutes},
	},
	ReduceScatterv: {{"pairwise", pairwiseReduceScatter, nil}, {"ring", ringReduceScatter, commutes}},
	Scan:           {{"doubling", doublingScan, nil}, {"chain", chainScan, nil}},
	Exscan:         {{"doubling", doublingExscan, nil}, {"chain", chainScan, nil}},
}

var allgathers = []algorithm{
	{"bruck", bruckAllgather, nil},
	{"ring", ringAllgather, nil},
	{"direct", directAllgather, nil},
}
