package param

import (
	"log/slog"
	"time"
)

// The parameters. `weft info -e` and docs/reference/parameters.md list them in this order.
var (
	Provider = define("FI_PROVIDER", text, "", "every provider",
		"The providers to use, between commas. A leading ^ lists those to leave out.")
	PluginProvider = define("FI_WEFT_PROVIDER", text, "", "shm, then the rails if any are given or verbs under that alias, and tcp",
		"The providers that the plug-in for libfabric uses, where FI_PROVIDER is libfabric's own.")
	PluginAlias = define("FI_WEFT_ALIAS", text, "", "none",
		"The provider of libfabric's that the plug-in takes the place and the name of: tcp, tcp;ofi_rxm, or verbs, which is verbs;ofi_rxm.")
	Firewalled = define("FI_TCP_FIREWALL_ADDR", boolean, false, "no",
		"The plug-in tells a program that asks (FI_OPT_FIREWALL_ADDR) that peers cannot dial this process.")
	Iface = define("FI_TCP_IFACE", text, "", "the best one that is up",
		"The network interface to use where no address names one.")
	PortLow = define("FI_TCP_PORT_LOW_RANGE", port, 0, "the system chooses",
		"The lowest port to listen on where no address names one.")
	PortHigh = define("FI_TCP_PORT_HIGH_RANGE", port, 0, "the system chooses",
		"The highest port to listen on where no address names one.")
	Rails = define("FI_OFI_MRAIL_ADDR", text, "", "one rail",
		"The rails of ofi_mrail, between commas: each an interface or an IP address of this host, after rxd@ or verbs@ if it is not to use tcp. verbs alone stands for every fast RDMA port.")
	EagerLimit = define("FI_OFI_RXM_EAGER_LIMIT", size, 0, "each provider's own",
		"The longest message that is sent before its receive is posted, on every provider.")
	VerbsIface = define("FI_VERBS_IFACE", text, "", "every one that has RDMA",
		"The network interface whose RDMA port the verbs provider uses.")
	TrafficClass = define("WEFT_TRAFFIC_CLASS", octet, 0, "the adapter's",
		"The traffic class of the verbs provider's connections. On RoCE it is four times the DSCP, and chooses the lossless priority.")
	CacheCount = define("FI_MR_CACHE_MAX_COUNT", size, 4096, "4096",
		"How many of the program's buffers may be registered with an RDMA adapter at once. With 0 none is, and their bytes are copied.")
	CacheSize = define("FI_MR_CACHE_MAX_SIZE", size, 0, "a quarter of the host's memory, or a third of the locked-memory limit",
		"How many bytes those buffers may hold.")
	Budget = define("WEFT_BUDGET", size, 64<<20, "64MiB",
		"The memory that an endpoint may hold for messages that nobody has asked for yet.")
	PeerTimeout = define("WEFT_PEER_TIMEOUT", duration, 10*time.Second, "10s",
		"How long a peer may be unreachable before it counts as lost.")
	Secret = define("WEFT_SECRET", text, "", "none",
		"The secret that peers prove to each other, of 16 bytes or more, where neither the program nor the launcher gives one.")
	SecretFile = define("WEFT_SECRET_FILE", text, "", "the user's own, which weft secret makes",
		"The file that holds the secret, where WEFT_SECRET is not set. With none, no file is read.")
	Cleartext = define("WEFT_CLEARTEXT", boolean, false, "no",
		"Whether peers that prove a secret leave their traffic unencrypted, on a trusted network. Both must set it.")
	Insecure = define("WEFT_INSECURE", boolean, false, "no",
		"Whether an endpoint that is given no secret admits anyone who can reach it, and leaves the user's secret file unread.")
	SocketDir = define("WEFT_SOCKET_DIR", text, "", "none",
		"A directory that the containers of one host share, through which endpoints that listen beyond loopback reach each other by shm.")
	Launcher = define("WEFT_LAUNCHER", text, "", "the innermost",
		"The launcher whose variables Join reads, such as slurm. With none, the process is a job of one rank whatever started it.")
	JobID = define("WEFT_JOB_ID", text, "", "the launcher's",
		"A name that the ranks of one job share, and no other job has. Join turns away a rank that has another.")
	WaitWarning = define("WEFT_WAIT_WARNING", duration, 10*time.Second, "10s",
		"How long Join, Grow, Shrink or a collective waits before it logs what it is waiting for.")
	Collectives = define("WEFT_COLLECTIVES", text, "", "none",
		"Rows to put first in the table of collective algorithms, between semicolons.")
	LogLevel = define("FI_LOG_LEVEL", level, slog.LevelWarn, "warn",
		"How much to log on standard error: off, error, warn, trace, info or debug.")
	LogProv = define("FI_LOG_PROV", list, nil, "all",
		"The providers whose records are logged. A leading ^ lists those to leave out.")
	LogSubsys = define("FI_LOG_SUBSYS", subsystems, nil, "all",
		"The subsystems whose records are logged: core, fabric, domain, ep_ctrl, ep_data, av, cq, eq, mr or cntr. A leading ^ lists those to leave out.")
	Hook = define("FI_HOOK", hooks, Hooks{}, "none",
		"The hooks that watch each operation: perf, trace, trace=FILE, debug or noop.")
)
