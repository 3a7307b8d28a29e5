package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/doctor"
)

func init() { subcommands = append(subcommands, newDoctor) }

func newDoctor() *cobra.Command {
	var keyFile string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [flags] [ADDRESS]",
		Short: "Say what this host offers, what it lacks, and the remedy",
		Long: `Say what this host offers and lacks, test each provider, and give the remedy for each finding.
With the ADDRESS of a running endpoint, say which path a connection to it takes, and why.
The exit status is 1 if something does not work.`,
		Example: "  weft doctor\n  weft doctor --key-file secret node1:7000",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := readKey(keyFile)
			if err != nil {
				return err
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
			if len(args) == 0 {
				doctor.Examine(os.DirFS("/"), report)
			} else {
				findings, err := doctor.Trace(cmd.Context(), args[0], key)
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
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}
