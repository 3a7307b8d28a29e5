package pingpong

import (
	"fmt"
	"time"
)

const heading = "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n"

func row(first bool, size, trips int, took time.Duration) string {
	transfers := 2 * int64(trips)
	total, micros := transfers*int64(size), max(took.Seconds()*1e6, 1e-3)
	each := micros / float64(transfers)
	text := fmt.Sprintf("%-8s%-8s=%-8[2]s%-8s%8.2fs%10.2f%11.2f%11.2f\n",
		sizeText(int64(size)), countText(trips), sizeText(total), took.Seconds(), float64(total)/micros, each, 1/each)
	if first {
		return heading + text
	}
	return text
}

// sizeText rounds down, to a tenth of a unit below ten of them.
func sizeText(n int64) string {
	unit, suffix := int64(1), ""
	for _, next := range []string{"k", "m", "g"} {
		if n >= unit<<10 {
			unit, suffix = unit<<10, next
		}
	}
	if tenths := n % unit * 10 / unit; n/unit < 10 && tenths > 0 {
		return fmt.Sprintf("%d.%d%s", n/unit, tenths, suffix)
	}
	return fmt.Sprintf("%d%s", n/unit, suffix)
}

func countText(n int) string {
	suffix := ""
	for _, next := range []string{"k", "m", "b"} {
		if n >= 1000 {
			n, suffix = n/1000, next
		}
	}
	return fmt.Sprintf("%d%s", n, suffix)
}
