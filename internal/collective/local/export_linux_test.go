package local

// AtCheckpoint has f called at every checkpoint.
func AtCheckpoint(f func()) { atCheckpoint = f }

// PretendToBe makes this process give out another's ID, as it would in another PID namespace.
func PretendToBe(pid int) (undo func()) {
	was := processID
	processID = pid
	return func() { processID = was }
}
