package load

import (
	"bytes"
	"context"

	"github.com/weft/weft"
)

// oneWay marks the tag of a request that wants no reply. The rest of a tag names the caller.
const oneWay = weft.Tag(1) << 63

func (s Service) open(cfg weft.Config) (*weft.Endpoint, error) {
	var err error
	cfg.Provider, cfg.Secret, cfg.Cleartext = s.Provider, s.Secret, s.Cleartext
	cfg.TLS, err = s.tls()
	if err != nil {
		return nil, err
	}
	return weft.Open(cfg)
}

func serveWeft(ctx context.Context, s Service) (string, error) {
	e, err := s.open(weft.Config{Address: s.Listen})
	if err != nil {
		return "", err
	}
	for range s.Handlers {
		buf := bytes.Repeat([]byte{1}, s.Largest)
		go func() {
			for {
				request, err := e.Recv(ctx, weft.Match{Ignore: ^weft.Tag(0)}, buf)
				if err != nil {
					return
				}
				if request.Tag&oneWay == 0 {
					_ = request.From.Send(ctx, request.Tag, buf[:request.Len]) // its caller reports that
				}
			}
		}()
	}
	return e.Addr(), nil
}

func dialWeft(ctx context.Context, o order) ([]exchange, error) {
	e, err := o.open(weft.Config{NoListen: true})
	if err != nil {
		return nil, err
	}
	server, err := e.Connect(ctx, o.Address)
	exchanges := make([]exchange, o.Callers)
	for i := range exchanges {
		tag := weft.Tag(i)
		exchanges[i] = func(buf []byte) error {
			if o.OneWay {
				return server.Send(ctx, tag|oneWay, buf)
			}
			err := server.Send(ctx, tag, buf)
			if err == nil {
				_, err = server.Recv(ctx, tag, buf)
			}
			return err
		}
	}
	return exchanges, err
}
