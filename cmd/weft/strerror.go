package main

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weft/weft/ofi"
)

func init() {
	subcommands = append(subcommands, newStrerror)
	standIns["fi_strerror"] = newStrerror
}

func newStrerror() *cobra.Command {
	return &cobra.Command{
		Use:   "strerror CODE",
		Short: "Print the text of an error code",
		Long: `Print the text of an error code, as fi_strerror does. CODE is a name, or a decimal, octal or
hexadecimal number, whose sign is ignored.`,
		Example:            "  weft strerror -61\n  weft strerror FI_ETRUNC",
		Args:               cobra.ExactArgs(1),
		DisableFlagParsing: true, // -61 is no flag
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "-h" || args[0] == "--help" {
				return cmd.Help()
			}
			var code ofi.Errno
			if err := code.UnmarshalText([]byte(args[0])); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), errnoText(code))
			return err
		},
	}
}

// errnoText falls back on the system's text for a number that libfabric has no
// name for, as fi_strerror does.
func errnoText(code ofi.Errno) string {
	text := code.Error()
	if system := syscall.Errno(code).Error(); strings.HasPrefix(text, "Unknown") && !strings.HasPrefix(system, "errno") {
		return strings.ToUpper(system[:1]) + system[1:]
	}
	return text
}
