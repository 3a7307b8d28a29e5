package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/doctor"
)

func init() { subcommands = append(subcommands, newDoctor) }

func newDoctor() *cobra.Command {
	var keyFile string
	var asJSON, test bool
	var pid int
	var certs certificateFlags
	cmd := &cobra.Command{
		Use:   "doctor [flags] [ADDRESS]",
		Short: "Say what this host offers, what it lacks, and the remedy",
		Long: `Say what this host offers and lacks, test each provider, and give the remedy for each finding.
With the ADDRESS of a running endpoint, say which path a connection to it takes, and why.
With --pid, list what that process's endpoints wait for, and the messages that they hold.
With --test, move checked bytes in every way that this host's GPUs and adapters have, and time each.
A driver that crashes, or hangs for two minutes, fails that route alone. FI_PROVIDER narrows the test.
The exit status is 1 if something does not work.`,
		Example: "  weft doctor\n  weft doctor --key-file secret node1:7000\n  weft doctor --pid 4242",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := readKey(keyFile)
			if err != nil {
				return err
			}
			certificates, err := certs.load()
			if err != nil {
				return err
			}
			inspects := cmd.Flags().Changed("pid")
			if inspects && len(args) > 0 || certificates != nil && len(args) == 0 {
				return errors.New("certificates go with an ADDRESS, and --pid without one")
			}
			if test && (inspects || len(args) > 0) {
				return errors.New("--test goes with neither an ADDRESS nor --pid")
			}
			failures := 0
			report := func(f doctor.Finding) {
				if f.Status == doctor.Fail {
					failures++
				}
				if asJSON {
					err = cmp.Or(err, printJSON(cmd.OutOrStdout(), f))
					return
				}
				text := fmt.Sprintf("%-5s%-12s %s\n", f.Status, f.Topic, f.Text)
				if f.Remedy != "" {
					text += fmt.Sprintf("%17s remedy: %s\n", "", f.Remedy)
				}
				_, failed := fmt.Fprint(cmd.OutOrStdout(), text)
				err = cmp.Or(err, failed)
			}
			switch {
			case inspects:
				endpoints, failure := doctor.Inspect(pid)
				if failure != nil {
					report(*failure)
				}
				err = cmp.Or(err, printPending(cmd.OutOrStdout(), endpoints, asJSON))
			case test:
				doctor.TestHardware(cmd.Context(), os.DirFS("/"), report)
			case len(args) == 0:
				doctor.Examine(os.DirFS("/"), report)
			default:
				findings, err := doctor.Trace(cmd.Context(), args[0], key, certificates)
				if err != nil {
					return err
				}
				for _, f := range findings {
					report(f)
				}
			}
			if err == nil && failures > 0 {
				err = fmt.Errorf("%d of the checks failed", failures)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&keyFile, "key-file", "", "a `FILE` with the secret of the endpoint at ADDRESS")
	cmd.Flags().BoolVar(&test, "test", false, "test and time every GPU, adapter and provider, between two processes")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().IntVar(&pid, "pid", 0, "a running `PROCESS` of this user's to look into")
	cmd.Flags().StringVar(&certs.authority, "ca", "", "use TLS, and trust the authorities in this PEM `FILE` in place of the system's")
	cmd.Flags().StringVar(&certs.certificate, "cert", "", "use TLS, and show the certificate in this PEM `FILE`")
	cmd.Flags().StringVar(&certs.key, "cert-key", "", "the PEM `FILE` with that certificate's key, if it is not in the same one")
	cmd.Flags().StringVar(&certs.serverName, "server-name", "", "use TLS, and expect this `NAME` in the endpoint's certificate")
	return cmd
}

func printPending(w io.Writer, endpoints []weft.Pending, asJSON bool) error {
	if asJSON {
		return printJSON(w, endpoints...)
	}
	for _, p := range endpoints {
		if _, err := io.WriteString(w, doctor.Describe(p)); err != nil {
			return err
		}
	}
	return nil
}

type certificateFlags struct{ authority, certificate, key, serverName string }

// load returns nil if none of the flags is given.
func (c certificateFlags) load() (*tls.Config, error) {
	if c == (certificateFlags{}) {
		return nil, nil
	}
	cfg := &tls.Config{ServerName: c.serverName}
	if c.authority != "" {
		text, err := os.ReadFile(c.authority)
		if err != nil {
			return nil, fmt.Errorf("--ca: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--ca: %s has no certificate in PEM form", c.authority)
		}
	}
	if c.certificate != "" || c.key != "" {
		pair, err := tls.LoadX509KeyPair(c.certificate, cmp.Or(c.key, c.certificate))
		if err != nil {
			return nil, fmt.Errorf("--cert and --cert-key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}
