package main

import (
	"context"
	"io"
	"net"
	"net/rpc"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weft/weft"
)

// One echo service, in each contender's usual style.

const (
	requestSize = 64
	maxCallers  = 64
)

// client makes calls. Callers that run at once have different numbers.
type client struct {
	call  func(caller int, request, reply []byte)
	close func() error
}

var dialers = map[string]func(address string) client{
	"weft": dialWeft, "grpc": dialGRPC, "net/rpc": dialRPC, "net.Conn": dialConn,
}

func serveWeft() string {
	ep := must(weft.Open(weft.Config{}))
	for range maxCallers {
		go func() {
			ctx, buf := context.Background(), make([]byte, requestSize)
			for {
				request := must(ep.Recv(ctx, weft.Match{Ignore: ^weft.Tag(0)}, buf))
				check(request.From.Send(ctx, request.Tag, buf[:request.Len]))
			}
		}()
	}
	return ep.Addr()
}

// provider is the path that dialWeft takes.
var provider = "tcp"

func dialWeft(address string) client {
	ctx, cancel := context.WithCancel(context.Background())
	ep := must(weft.Open(weft.Config{Provider: provider}))
	peer := must(ep.Connect(ctx, address))
	return client{func(caller int, request, reply []byte) {
		check(peer.Send(ctx, weft.Tag(caller), request))
		must(peer.Recv(ctx, weft.Tag(caller), reply))
	}, func() error { defer cancel(); return ep.Close() }}
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

// rawCodec spares gRPC the cost of protocol buffers.
type rawCodec struct{}

func (rawCodec) Name() string                  { return "raw" }
func (rawCodec) Marshal(v any) ([]byte, error) { return *v.(*[]byte), nil }
func (rawCodec) Unmarshal(data []byte, v any) error {
	to := v.(*[]byte)
	*to = append((*to)[:0], data...)
	return nil
}

func serveGRPC() string {
	l, s := listen(), grpc.NewServer(grpc.ForceServerCodec(rawCodec{}))
	s.RegisterService(&grpc.ServiceDesc{ServiceName: "Echo", Methods: []grpc.MethodDesc{{
		MethodName: "Echo",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var request []byte
			return &request, decode(&request)
		},
	}}}, nil)
	go func() { check(s.Serve(l)) }()
	return l.Addr().String()
}

func dialGRPC(address string) client {
	conn := must(grpc.NewClient("passthrough:"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{}))))
	return client{func(_ int, request, reply []byte) {
		check(conn.Invoke(context.Background(), "/Echo/Echo", &request, &reply))
	}, conn.Close}
}

// Echo is the service for net/rpc.
type Echo struct{}

// Echo returns its request.
func (Echo) Echo(request []byte, reply *[]byte) error {
	*reply = request
	return nil
}

func serveRPC() string {
	l := listen()
	check(rpc.Register(Echo{}))
	go rpc.Accept(l)
	return l.Addr().String()
}

func dialRPC(address string) client {
	c := must(rpc.Dial("tcp", address))
	return client{func(_ int, request, reply []byte) { check(c.Call("Echo.Echo", request, &reply)) }, c.Close}
}

func serveConn() string {
	l := listen()
	go func() {
		conn, buf := must(l.Accept()), make([]byte, requestSize)
		for {
			if _, err := io.ReadFull(conn, buf); err != nil {
				return
			}
			must(conn.Write(buf))
		}
	}()
	return l.Addr().String()
}

// dialConn serves one caller.
func dialConn(address string) client {
	conn := must(net.Dial("tcp", address))
	return client{func(_ int, request, reply []byte) {
		must(conn.Write(request))
		must(io.ReadFull(conn, reply))
	}, conn.Close}
}
