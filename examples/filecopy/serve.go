package main

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/weft/weft"
)

const (
	// clientBudget is plenty, since chunks are written to their files and never held.
	clientBudget = 256 << 10
	// sweepEvery bounds how long a client outlasts its certificate.
	sweepEvery = 250 * time.Millisecond
)

// server takes one request on each connection.
type server struct {
	endpoint *weft.Endpoint
	dir      *os.Root
	revoked  string // a file, read afresh for each decision
	idle     time.Duration
	bySecret bool // there are no certificates, and whoever Weft admits has every right

	digests   sync.Map // of []byte, by version, so that a file is read only the first time that it is fetched
	serving   sync.Map // of *weft.Peer
	transfers sync.WaitGroup
}

// serveCommand serves until ctx ends, and then until its clients have gone.
func serveCommand(ctx context.Context, args []string) error {
	var s server
	var proof credentials
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	proof.addFlags(flags)
	address := flags.String("listen", ":"+defaultPort, "the `address` to listen on")
	maxClients := flags.Int("max-clients", 64, "how many clients may be connected at once")
	flags.StringVar(&s.revoked, "revoked", "", "a `file` of revoked serial numbers in hexadecimal, which may change at any time")
	flags.DurationVar(&s.idle, "idle", 2*time.Minute, "how long a client may take over its request, or over one chunk")
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() != 1 || proof.cert == "" && s.revoked != "" {
		return errors.New("usage: filecopy serve [-cert FILE -ca FILE [-revoked FILE]] [-listen ADDRESS] DIRECTORY")
	}
	config, err := proof.load()
	if err != nil {
		return err
	}
	s.bySecret = config == nil
	if _, err := readRevocations(s.revoked); err != nil {
		return err
	}
	s.dir, err = os.OpenRoot(flags.Arg(0))
	if err != nil {
		return err
	}
	defer s.dir.Close()
	s.endpoint, err = weft.Open(weft.Config{
		Address: *address, TLS: config, MaxPeers: *maxClients, PeerBudget: clientBudget,
		Admit: func(_ context.Context, client weft.Identity) error {
			_, err := s.identify(client)
			return err
		},
	})
	if err != nil {
		return err
	}
	log.Print("listening on ", s.endpoint.Addr())

	var accepting sync.WaitGroup
	accepting.Go(s.accept)
	err = errors.Join(s.supervise(ctx), s.endpoint.Close())
	accepting.Wait()
	s.transfers.Wait()
	return err
}

// identify refuses everybody while the list of revocations cannot be read.
func (s *server) identify(client weft.Identity) (*x509.Certificate, error) {
	if s.bySecret {
		return &x509.Certificate{Subject: pkix.Name{CommonName: "a client", OrganizationalUnit: []string{"read", "write"}}}, nil
	}
	revoked, err := readRevocations(s.revoked)
	if err != nil {
		log.Print(err)
		return nil, errors.New("the server cannot read its list of revocations")
	}
	return revoked.check(client)
}

// accept takes requests until the endpoint closes. Each gets a goroutine, so that no
// client waits for another, and MaxPeers bounds those.
func (s *server) accept() {
	for {
		request := make([]byte, maxText)
		got, err := s.endpoint.Recv(context.Background(), weft.Match{Tag: tagOffer, Ignore: tagOffer ^ tagFetch}, request)
		if err != nil && !errors.Is(err, weft.ErrTruncated) {
			return
		}
		if _, again := s.serving.LoadOrStore(got.From, true); again {
			drop(got.From, errors.New("it made a second request"))
			continue
		}
		s.transfers.Go(func() {
			defer s.serving.Delete(got.From)
			defer got.From.Close() // which frees whatever else it has sent
			if err == nil {
				err = s.answer(got.From, got.Tag, request[:got.Len])
			}
			if err != nil {
				log.Printf("a request failed: %q", err.Error())
				_ = got.From.Send(context.Background(), tagVerdict, []byte(err.Error())) // it may have gone
			}
		})
	}
}

// answer needs no deadline, because supervise closes a client that stands still.
func (s *server) answer(client *weft.Peer, tag weft.Tag, request []byte) error {
	ctx, right := context.Background(), "write"
	if tag == tagFetch {
		right = "read"
	}
	cert, err := s.identify(client.Identity())
	if err != nil {
		return err
	}
	who := cert.Subject.CommonName
	if !grants(cert, right) {
		return fmt.Errorf("%q has no right to %s", who, right)
	}
	log.Printf("%q starts to %s", who, right)
	if tag == tagFetch {
		return s.deliver(ctx, client, string(request))
	}
	name, digest, err := takeOffer(ctx, s.endpoint, client, s.dir, request)
	if err != nil {
		return err
	}
	log.Printf("%q stored %q: %x", who, name, digest)
	return client.Send(ctx, tagVerdict, nil)
}

func (s *server) deliver(ctx context.Context, client *weft.Peer, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	file, size, err := openRegular(s.dir.Stat, s.dir.Open, name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := client.Send(ctx, tagVerdict, nil); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	v := version{name, size, info.ModTime().UnixNano()}
	known, _ := s.digests.Load(v)
	digest, _ := known.([]byte)
	digest, err = send(ctx, client, file, size, digest, func(int64) {})
	if err == nil {
		s.digests.Store(v, digest)
	}
	return err
}

// version tells a file from another of the same name.
type version struct {
	name           string
	size, modified int64
}

// activity is when a client was last seen to move a message.
type activity struct {
	messages uint64
	since    time.Time
}

// supervise drops the clients that have lost their rights, since Admit is asked only when
// they connect, and those that stand still. Once ctx ends it leaves the address to a
// successor, and returns when no client is left.
func (s *server) supervise(ctx context.Context) error {
	stop, ticks := ctx.Done(), time.Tick(sweepEvery)
	var seen map[*weft.Peer]activity
	for stop != nil || len(seen) > 0 {
		select {
		case <-stop:
			if err := s.endpoint.StopListening(); err != nil {
				return err
			}
			log.Print("no longer listening; waiting for the clients to finish")
			stop = nil
		case <-ticks:
		}
		seen = s.sweep(seen)
	}
	return nil
}

func (s *server) sweep(before map[*weft.Peer]activity) map[*weft.Peer]activity {
	// An unreadable list stops new requests. Transfers under way have passed it already.
	revoked, _ := readRevocations(s.revoked)
	seen := make(map[*weft.Peer]activity)
	for _, p := range s.endpoint.Stats().Peers {
		last, known := before[p.Peer]
		if messages := p.Sent + p.Received; !known || messages != last.messages {
			last = activity{messages, time.Now()}
		}
		seen[p.Peer] = last
		if _, err := revoked.check(p.Peer.Identity()); err != nil && !s.bySecret {
			drop(p.Peer, err)
		} else if time.Since(last.since) > s.idle {
			drop(p.Peer, fmt.Errorf("it was idle for %v", s.idle))
		}
	}
	return seen
}

// drop ends a client's calls in progress too.
func drop(client *weft.Peer, why error) {
	if client.Err() == nil {
		client.Close()
		log.Print("dropped a client: ", why)
	}
}
