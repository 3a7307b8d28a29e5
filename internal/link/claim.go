package link

// Claim is a byte in the cache line that a link of Memory will write next. A store
// there starts winning the line back from the peer, which polls it. That pays only
// in the last tens of nanoseconds before an answer is sent: any sooner, and the peer
// takes the line again. So the link leaves the store to whoever polled it.
type Claim struct {
	Due bool // At is still free to be written
	At  *byte
}

// Stake may be called whenever a method of the link may, and after Close.
func (c *Claim) Stake() {
	if c.Due {
		c.Due, *c.At = false, 0
	}
}
