package reduce

import (
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/fault"
)

// Type is a type of element. Types that are laid out alike have the same ID,
// whatever they are called.
type Type struct {
	Name   string
	ID     uint64
	Size   int
	Number atomics.Type // beyond the datatypes, for a type that is no number
	Bool   bool
	half   *half
}

// The floats of 16 bits. Their IDs are beyond those of Go's kinds.
var (
	Float16  = &Type{Name: "Float16", ID: 64, Size: 2, Number: atomics.Float16, half: &float16}
	BFloat16 = &Type{Name: "BFloat16", ID: 65, Size: 2, Number: atomics.BFloat16, half: &bfloat16}
)

// StandardFor is Standard for elements of type T, which t describes.
//
// Go has no half-precision type, so its packages define theirs over uint16, with a
// Float32 method. Integer arithmetic on those bits would succeed, and give nonsense.
func StandardFor[T any](op atomics.Op, t *Type) (Op, error) {
	if op <= atomics.Prod && t.Number <= atomics.Uint64 && hasFloat32(reflect.TypeFor[*T]()) {
		return Op{}, fmt.Errorf("%w: %v has a Float32 method, so it holds a float's bits, which Sum, Prod, Min and Max would take for an integer: "+
			"pass them through AsBFloat16 or AsFloat16, convert the elements to float32, or give an OpFunc", fault.Invalid, reflect.TypeFor[T]())
	}
	return Standard(op, t)
}

// float32Methods remembers hasFloat32's answers, because looking a method up allocates.
var float32Methods sync.Map // from reflect.Type to bool

// hasFloat32 takes a pointer type, whose methods include those of its element.
func hasFloat32(pointer reflect.Type) bool {
	if pointer.NumMethod() == 0 {
		return false
	}
	has, ok := float32Methods.Load(pointer)
	if !ok {
		_, has = pointer.MethodByName("Float32")
		float32Methods.Store(pointer, has)
	}
	return has.(bool)
}

var scalars = func() (byKind [reflect.Complex128 + 1]*Type) {
	byKind[reflect.Bool] = &Type{"bool", uint64(reflect.Bool), 1, types, true, nil}
	for number, kind := range [types]reflect.Kind{
		reflect.Int8, reflect.Uint8, reflect.Int16, reflect.Uint16, reflect.Int32, reflect.Uint32,
		reflect.Int64, reflect.Uint64, reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128,
	} {
		byKind[kind] = &Type{kind.String(), uint64(kind), atomics.Type(number).Size(), atomics.Type(number), false, nil}
	}
	word := reflect.Kind(strconv.IntSize / 64) // the 64-bit kinds follow the 32-bit ones
	byKind[reflect.Int], byKind[reflect.Uint] = byKind[reflect.Int32+word], byKind[reflect.Uint32+word]
	byKind[reflect.Uintptr] = byKind[reflect.Uint]
	return byKind
}()

// Number returns the Type of a datatype, or nil if Go has none.
func Number(t atomics.Type) *Type {
	switch t {
	case atomics.Float16:
		return Float16
	case atomics.BFloat16:
		return BFloat16
	}
	if i := slices.IndexFunc(scalars[:], func(s *Type) bool { return s != nil && s.Number == t }); i >= 0 && t < types {
		return scalars[i]
	}
	return nil
}

// Byte is the type of a call that has no other.
var Byte = scalars[reflect.Uint8]

var composites sync.Map // from reflect.Type to *Type

// TypeOf describes T, which must be numbers and booleans, or arrays and structs
// of them.
func TypeOf[T any]() (*Type, error) { return typeOf(reflect.TypeFor[T]()) }

func typeOf(t reflect.Type) (*Type, error) {
	if kind := t.Kind(); int(kind) < len(scalars) {
		return scalars[kind], nil
	}
	if known, ok := composites.Load(t); ok {
		return known.(*Type), nil
	}
	hash := fnv.New64a()
	if bad := describe(hash, t); bad != nil {
		return nil, fmt.Errorf("%w: an element of type %v holds a %v, which means nothing in another process", fault.Invalid, t, bad)
	}
	if t.Size() == 0 {
		return nil, fmt.Errorf("%w: an element of type %v is empty", fault.Invalid, t)
	}
	described := &Type{Name: t.String(), ID: hash.Sum64(), Size: int(t.Size()), Number: types}
	composites.Store(t, described)
	return described, nil
}

// describe writes t's layout, or returns the part of it that is no plain data.
func describe(w io.Writer, t reflect.Type) reflect.Type {
	switch kind := t.Kind(); {
	case int(kind) < len(scalars):
		fmt.Fprint(w, scalars[kind].Name)
	case kind == reflect.Array:
		fmt.Fprintf(w, "[%d]", t.Len())
		return describe(w, t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			fmt.Fprintf(w, "{%d ", field.Offset)
			if bad := describe(w, field.Type); bad != nil {
				return bad
			}
		}
		fmt.Fprintf(w, "}%d", t.Size())
	default:
		return t
	}
	return nil
}
