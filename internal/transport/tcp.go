package transport

func (n *Node) servePort() {}
