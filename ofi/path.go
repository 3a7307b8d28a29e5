package ofi

// Path returns the provider that carries the endpoint's operations to a peer, such
// as "shm" or "tcp". It is empty while there is no connection: one is made by the
// first operation. libfabric has no such call.
func (ep *Endpoint) Path(peer Addr) string {
	ep.group.Lock()
	defer ep.group.Unlock()
	p := ep.conn.peer
	switch {
	case ep.native != nil:
		return ep.info.Fabric.ProvName
	case ep.state == enabled && ep.lane.av != nil:
		p, _ = ep.lane.peer("path", peer)
	}
	if p == nil {
		return ""
	}
	return p.Resolve().Path()
}
