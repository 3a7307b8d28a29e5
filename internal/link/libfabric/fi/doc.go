// Package fi calls the system's libfabric, for the one service that every
// provider has: reliable datagrams of bounded size. Where it is safe, it also reads.
package fi
