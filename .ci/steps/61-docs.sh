# The manual's commands and programs run, its fragments have the right types, and its links lead
# somewhere. A page that needs more than these packages is run by the step that installs them.
apt_install git openssl
go run ./internal/tools/doccheck
