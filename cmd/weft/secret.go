package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/param"
)

func init() { subcommands = append(subcommands, newSecret) }

func newSecret() *cobra.Command {
	return &cobra.Command{
		Use:   "secret [FILE]",
		Short: "Make the secret that lets this user's programs on several hosts talk",
		Long: `Put a new secret in a file that only you can read, and print the file's name. A file that exists is
checked and kept. With no FILE it is your own secret file, which every program on Weft reads unless it
is given another secret. Hosts that share your home directory then need nothing more; copy it to others.`,
		Example: "  weft secret\n  weft secret cluster.secret && export WEFT_SECRET_FILE=$PWD/cluster.secret",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := admit.UserFile()
			switch {
			case len(args) > 0 && args[0] == "":
				return errors.New("FILE is empty: give a name, or leave FILE out for your own secret file")
			case len(args) > 0:
				path = args[0]
			case err != nil:
				return fmt.Errorf("%w: give a FILE, and name it in %s", err, param.SecretFile.Name())
			}
			made, err := admit.MakeSecret(path)
			if err != nil {
				return err
			}
			if !made {
				fmt.Fprintln(cmd.ErrOrStderr(), "The file has a secret already, which is kept. To replace it, delete it first.")
			}
			if len(args) == 0 && (param.Secret.Get() != "" || param.SecretFile.Get() != "" || param.Insecure.Get()) {
				fmt.Fprintf(cmd.ErrOrStderr(), "Programs leave this file unread while %s, %s or %s is set.\n", param.Secret.Name(), param.SecretFile.Name(), param.Insecure.Name())
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
}
