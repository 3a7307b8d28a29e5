package reduce

import "github.com/weft/weft/internal/atomics"

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

type ordered interface{ integer | float32 | float64 }

type number interface {
	ordered | complex64 | complex128
}

func numbers[T number]() (row [ops]Func) {
	row[atomics.Sum], row[atomics.Prod] = sum[T], product[T]
	row[atomics.LOr] = logical[T](func(a, b bool) bool { return a || b })
	row[atomics.LAnd] = logical[T](func(a, b bool) bool { return a && b })
	row[atomics.LXor] = logical[T](func(a, b bool) bool { return a != b })
	return row
}

func reals[T ordered]() [ops]Func {
	row := numbers[T]()
	row[atomics.Min], row[atomics.Max] = least[T], greatest[T]
	return row
}

func integers[T integer]() [ops]Func {
	row := reals[T]()
	row[atomics.BOr], row[atomics.BAnd], row[atomics.BXor] = or[T], and[T], xor[T]
	return row
}

func logical[T number](f func(a, b bool) bool) Func {
	return Of(func(a, b T) T {
		if f(a != 0, b != 0) {
			return 1
		}
		return 0
	})
}

func sum[T number](dst, a, b []byte) {
	d, x, y := typed[T](dst, a, b)
	for i := range d {
		d[i] = x[i] + y[i]
	}
}

func product[T number](dst, a, b []byte) {
	d, x, y := typed[T](dst, a, b)
	for i := range d {
		d[i] = x[i] * y[i]
	}
}

func least[T ordered](dst, a, b []byte) {
	d, x, y := typed[T](dst, a, b)
	for i := range d {
		d[i] = min(x[i], y[i])
	}
}

func greatest[T ordered](dst, a, b []byte) {
	d, x, y := typed[T](dst, a, b)
	for i := range d {
		d[i] = max(x[i], y[i])
	}
}

func or[T integer](dst, a, b []byte) {
	d, x, y := typed[T](dst, a, b)
	for i := range d {
		d[i] = x[i] | y[i]
	}
}

func and[T integer](dst, a, b []byte) {
	d, x, y := typed[T](dst, a, b)
	for i := range d {
		d[i] = x[i] & y[i]
	}
}

func xor[T integer](dst, a, b []byte) {
	d, x, y := typed[T](dst, a, b)
	for i := range d {
		d[i] = x[i] ^ y[i]
	}
}
