//go:build !linux

package doctor

func system(host) []Finding {
	return []Finding{found("system", "only TCP is available").but(Note, "use Linux for shared memory, UDP and RDMA")}
}
