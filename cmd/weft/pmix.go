package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/job"
)

func init() { subcommands = append(subcommands, newPMIxRelay) }

func newPMIxRelay() *cobra.Command {
	return &cobra.Command{
		Use:     job.RelayCommand,
		Short:   "Speak PMIx for a program that cannot load the library; Join starts this itself",
		Example: "  mpirun -np 4 ./program     # whose Join runs: weft pmix-relay",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if job.LoadPMIx == nil {
				return errors.New("this build of the command cannot load libpmix")
			}
			store, err := job.LoadPMIx()
			if err != nil {
				return err
			}
			return job.Relay(store, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}
