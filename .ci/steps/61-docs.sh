# The manual's programs run, its fragments have the right types, and its links lead somewhere.
go run ./internal/tools/doccheck
