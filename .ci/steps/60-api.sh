# The packages, the command and the parameters are as docs/api.txt has them.
go run ./internal/tools/api
