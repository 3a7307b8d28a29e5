//go:build !unix

package transport

func fileLimit() string { return "the process has reached its limit of open handles" }
