//go:build !race

package shm

func raceSync() {}
