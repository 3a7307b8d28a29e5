package main

import (
	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/doctor"
)

func init() {
	subcommands = append(subcommands, func() *cobra.Command {
		return &cobra.Command{Use: doctor.SideCommand, Hidden: true, Example: "  weft doctor --test      starts it", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			return doctor.Side(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		}}
	})
}
