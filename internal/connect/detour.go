package connect

import (
	"slices"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/param"
)

const shareADirectory = "processes in different network namespaces, or of different users, use shm through a SocketDir (WEFT_SOCKET_DIR) that they share"

// explain notes in a peer's Hello why it is reached by that provider, and not by a faster one.
// passed is why the dialler passed others over, or nil at the acceptor.
func (n *Node) explain(peer *link.Hello, provider string, passed passes) {
	local := slices.IndexFunc(n.paths, isLocal)
	sameHost := peer.Host != 0 && peer.Host == admit.ThisHost()
	switch {
	case local >= 0 && n.paths[local].Name == provider:
	case !sameHost && len(passed) > 0:
		peer.Detour = passed.Error()
	case !sameHost && peer.Host != 0:
		peer.Detour = "shm: the peer is on another host"
	case local < 0:
		peer.Detour = "shm is not among this endpoint's providers"
	case len(passed) == 0:
		peer.Detour = "the peer did not dial by shm: its own stats say why"
	default:
		peer.Detour = passed.Error()
		n.fellBack.Do(func() {
			n.cfg.Logger.Warn("a peer on this machine is not reached by shared memory; further such peers are not logged",
				param.SubsystemKey, "ep_ctrl", "peer", peer.Name, "provider", provider, "cause", peer.Detour, "remedy", shareADirectory)
		})
	}
}
