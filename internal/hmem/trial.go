package hmem

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
)

// Try moves bytes to a device and back, the way that operations will, and
// describes that device or says why none works. The outcome is remembered. A
// device that the process did not use before is left as it was.
func Try() (string, error) {
	return first(func(v *vendor) (string, error) { return v.trial() })
}

// LocalRank returns the place of this process among its job's on this host, if a launcher
// has told it. Ranks commonly use the device with that ordinal.
func LocalRank() (rank int, known bool) {
	for _, name := range [...]string{"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"} {
		if rank, err := strconv.Atoi(os.Getenv(name)); err == nil && rank >= 0 {
			return rank, true
		}
	}
	return 0, false
}

func (v *vendor) try() (string, error) {
	rank, _ := LocalRank() // the contexts of all the ranks would take gigabytes of device 0
	ordinals, err := v.Devices(rank)
	for _, ordinal := range ordinals {
		description, failure := v.tryDevice(ordinal)
		if failure == nil {
			return description, nil
		}
		err = cmp.Or(err, fmt.Errorf("the trial on device %d failed: %w", ordinal, failure))
	}
	return "", cmp.Or(err, errors.New("there is no device"))
}

func (v *vendor) tryDevice(ordinal int) (string, error) {
	const size = 4 << 10
	d, err := v.Open(ordinal)
	if err != nil {
		return "", err
	}
	defer d.Close()
	address, err := d.Alloc(size)
	if err != nil {
		return "", err
	}
	defer d.Free(address) //nolint:errcheck // the trial is over
	if a, err := v.Locate(address); err != nil || a.Size < size {
		return "", cmp.Or(err, errors.New("the driver does not know its own memory"))
	}
	pinned, err := d.Pin(2 * size)
	if err != nil {
		return "", err
	}
	defer d.Unpin(pinned)
	q, err := d.NewQueue()
	if err != nil {
		return "", err
	}
	defer q.Close()
	sent, back := pinned[:size], pinned[size:]
	_, _ = rand.Read(sent) // it never fails
	if err := cmp.Or(q.Upload(address, sent), q.Download(back, address), q.Wait()); err != nil {
		return "", err
	}
	if !bytes.Equal(sent, back) {
		return "", errors.New("the bytes came back changed")
	}
	return v.Describe(ordinal).Model, nil
}

// Survey describes each device, by its ordinal, or says why there is none.
func Survey() ([]Description, error) {
	return first(func(v *vendor) (all []Description, err error) {
		ordinals, err := v.Devices(0)
		for ordinal := range ordinals {
			all = append(all, v.Describe(ordinal))
		}
		if all == nil {
			return nil, cmp.Or(err, errors.New("there is no device"))
		}
		return all, nil
	})
}
