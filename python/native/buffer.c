// Finds an object's memory, by the buffer protocol or by DLPack.
#include "native.h"

#include <string.h>

// ---- The buffer protocol ----

static int integer_type(bool is_signed, size_t size)
{
	int first = is_signed ? WEFT_INT8 : WEFT_UINT8;
	return size == 1 ? first : size == 2 ? first + 1 : size == 4 ? first + 2 : size == 8 ? first + 3 : OTHER_TYPE;
}

static int float_type(size_t size) { return size == 2 ? WEFT_FLOAT16 : size == 4 ? WEFT_FLOAT32 : size == 8 ? WEFT_FLOAT64 : OTHER_TYPE; }

static int type_of_format(const char *format, size_t size)
{
	if (*format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>'))
		format++;
	switch (*format && !format[1] ? *format : 0) {
	case 'B': case 'H': case 'I': case 'L': case 'Q': case 'N': case 'c':
		return integer_type(false, size);
	case 'b': case 'h': case 'i': case 'l': case 'q': case 'n':
		return integer_type(true, size);
	case 'e': case 'f': case 'd':
		return float_type(size);
	case '?':
		return WEFT_BOOL;
	}
	return OTHER_TYPE;
}

// In a structure's format, the names of fields stand between colons.
static bool holds_objects(const char *format)
{
	for (bool in_name = false; *format; format++) {
		in_name ^= *format == ':';
		if (*format == 'O' && !in_name)
			return true;
	}
	return false;
}

static bool read_exported(struct view *view)
{
	const Py_buffer *b = &view->exported;
	const char *format = b->format ? b->format : "B";
	view->buffer = weft_host(b->buf, b->len);
	view->type = type_of_format(format, b->itemsize);
	view->read_only = b->readonly;
	view->contiguous = (b->ndim == 1 && b->strides && *b->strides == b->itemsize) || PyBuffer_IsContiguous(b, 'C');
	view->dimensions = b->ndim;
	view->item_size = b->itemsize;
	for (int i = 0; i < b->ndim && i < 2; i++) {
		view->shape[i] = b->shape[i];
		view->strides[i] = b->strides ? b->strides[i] : b->itemsize * (i + 1 < b->ndim ? b->shape[1] : 1);
	}
	if (view->type == OTHER_TYPE && holds_objects(format))
		return refuse("the buffer holds Python objects, whose addresses mean nothing to a peer");
	return true;
}

// ---- DLPack, whose ABI these structures follow ----

enum { CPU = 1, CUDA = 2, CUDA_HOST = 3, CUDA_MANAGED = 13 };
enum { INT = 0, UINT = 1, FLOAT = 2, BFLOAT = 4, COMPLEX = 5, BOOL = 6 };
enum { READ_ONLY = 1, COPIED = 2 };

struct tensor {
	void *data;
	int32_t device_type, device, dimensions;
	uint8_t code, bits;
	uint16_t lanes;
	const int64_t *shape, *strides; // in elements
	uint64_t byte_offset;
};

struct managed_tensor {
	uint32_t major, minor;
	void *context;
	void (*deleter)(struct managed_tensor *);
	uint64_t flags;
	struct tensor tensor;
};

// The table in a type's __dlpack_c_exchange_api__.
struct exchange {
	uint32_t major, minor;
	const struct exchange *older;
	void *allocate;
	int (*export)(void *object, struct managed_tensor **tensor);
	void *import, *borrow;
	int (*current_stream)(int32_t device_type, int32_t device, void **stream);
};

static int type_of_tensor(const struct tensor *t)
{
	if (t->lanes != 1 || t->bits % 8)
		return OTHER_TYPE;
	switch (t->code) {
	case INT: case UINT:
		return integer_type(t->code == INT, t->bits / 8);
	case FLOAT:
		return float_type(t->bits / 8);
	case BFLOAT:
		return t->bits == 16 ? WEFT_BFLOAT16 : OTHER_TYPE;
	case BOOL:
		return t->bits == 8 ? WEFT_BOOL : OTHER_TYPE;
	}
	return OTHER_TYPE;
}

static bool read_tensor(struct view *view, const struct tensor *t, uint64_t flags)
{
	bool device = t->device_type == CUDA || t->device_type == CUDA_MANAGED;
	if (!device && t->device_type != CPU && t->device_type != CUDA_HOST)
		return refuse("the buffer is on a device of DLPack's type %d, and Weft takes the CPU's memory and CUDA's", t->device_type);
	if (flags & COPIED)
		return refuse("the buffer's __dlpack__ gave a copy, and not its own memory");
	if (t->bits * t->lanes % 8)
		return refuse("the buffer's elements are not whole bytes: view it as uint8");
	view->item_size = t->bits * t->lanes / 8;
	view->contiguous = true;
	int64_t elements = 1;
	for (int i = t->dimensions - 1; i >= 0; i--) {
		int64_t stride = t->strides ? t->strides[i] : elements;
		view->contiguous &= stride == elements || t->shape[i] == 1;
		elements *= t->shape[i];
		if (i < 2) {
			view->shape[i] = t->shape[i];
			view->strides[i] = stride * (int64_t)view->item_size;
		}
	}
	view->contiguous |= !elements;
	if (elements && !t->data)
		return refuse("the tensor has no memory of its own");
	view->buffer = (struct weft_buffer){(void *)((uintptr_t)t->data + t->byte_offset), elements * view->item_size, device, 0};
	view->type = type_of_tensor(t);
	view->read_only = flags & READ_ONLY;
	view->dimensions = t->dimensions;
	return true;
}

static const struct exchange *exchange_of(PyObject *object)
{
	static PyObject *name;
	if (!name)
		name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
	PyObject *capsule = name ? PyObject_GetAttr((PyObject *)Py_TYPE(object), name) : NULL;
	const struct exchange *table = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
	Py_XDECREF(capsule); // the table lives as long as the process
	if (!table)
		PyErr_Clear();
	while (table && table->major != 1)
		table = table->older;
	return table;
}

// With no stream named, a producer makes CUDA's default stream wait for its own current one.
// Weft then orders the operation after the default stream.
static PyObject *call_dlpack(PyObject *object)
{
	PyObject *method = PyObject_GetAttrString(object, "__dlpack__"), *capsule = NULL;
	if (!method) {
		if (PyErr_ExceptionMatches(PyExc_AttributeError)) {
			PyErr_Clear();
			PyErr_Format(PyExc_TypeError, "a buffer needs the buffer protocol or DLPack, and %R has neither", Py_TYPE(object));
		}
		return NULL;
	}
	PyObject *none = PyTuple_New(0);
	PyObject *newer = Py_BuildValue("{sOs(ii)sO}", "stream", Py_None, "max_version", 1, 0, "copy", Py_False);
	PyObject *older = Py_BuildValue("{sO}", "stream", Py_None);
	if (none && newer && older) {
		capsule = PyObject_Call(method, none, newer);
		if (!capsule && PyErr_ExceptionMatches(PyExc_TypeError)) { // as DLPack says of a producer from before 1.0
			PyErr_Clear();
			capsule = PyObject_Call(method, none, older);
		}
	}
	Py_XDECREF(older);
	Py_XDECREF(newer);
	Py_XDECREF(none);
	Py_DECREF(method);
	return capsule;
}

// ask returns what a method with no arguments gives, as a number, and -1 if there is no such method or it fails.
static long long ask(PyObject *object, PyObject **name, const char *method)
{
	if (!*name)
		*name = PyUnicode_InternFromString(method);
	PyObject *answer = *name ? PyObject_CallMethodObjArgs(object, *name, NULL) : NULL;
	long long number = answer ? PyLong_AsLongLong(answer) : -1;
	Py_XDECREF(answer);
	if (number == -1 && PyErr_ExceptionMatches(PyExc_AttributeError))
		PyErr_Clear();
	return number;
}

// PyTorch exports two kinds of tensor whose values are not at the address that it gives. One that wraps
// others, as a DTensor does, has its offset for an address. A negated view has the values before negation.
static bool holds_its_values(const struct view *view, PyObject *object)
{
	static PyObject *storage_offset, *is_neg;
	long long offset = ask(object, &storage_offset, "storage_offset");
	if (offset < 0)
		return !PyErr_Occurred();
	if (view->buffer.size && (uintptr_t)view->buffer.data == offset * view->item_size)
		return refuse("the tensor has no memory of its own");
	if (ask(object, &is_neg, "is_neg") > 0)
		return refuse("the tensor is a view that PyTorch has yet to negate: call its resolve_neg");
	return !PyErr_Occurred();
}

static bool get_tensor(struct view *view, PyObject *object)
{
	// The C table takes a thirtieth of the time of __dlpack__, and names the current stream.
	const struct exchange *table = exchange_of(object);
	if (table) {
		if (table->export(object, &view->tensor))
			return false;
		const struct tensor *t = &view->tensor->tensor;
		if (t->code != COMPLEX) { // only PyTorch's __dlpack__ refuses a conjugate that it has yet to compute
			void *stream = NULL;
			if (!read_tensor(view, t, view->tensor->flags) || (view->buffer.device && table->current_stream(t->device_type, t->device, &stream)))
				return false;
			view->buffer.stream = (uintptr_t)stream;
			return true;
		}
	}
	// The capsule is kept as it is, so it frees the tensor itself.
	view->capsule = call_dlpack(object);
	if (!view->capsule)
		return false;
	if (PyCapsule_IsValid(view->capsule, "dltensor"))
		return read_tensor(view, PyCapsule_GetPointer(view->capsule, "dltensor"), 0);
	const struct managed_tensor *m = PyCapsule_GetPointer(view->capsule, "dltensor_versioned");
	if (m && m->major != 1)
		return refuse("the buffer's DLPack is of version %u, and Weft takes 1", m->major);
	return m && read_tensor(view, &m->tensor, m->flags);
}

// ---- Either ----

bool get_view(struct view *view, PyObject *object)
{
	view->exported.obj = view->capsule = NULL;
	view->tensor = NULL;
	view->strides[1] = 0;
	if (PyObject_CheckBuffer(object)) {
		if (!PyObject_GetBuffer(object, &view->exported, PyBUF_RECORDS_RO))
			return read_exported(view);
		view->exported.obj = NULL;
		// An array that is on a device may have the protocol, and refuse it.
		PyObject *type, *value, *traceback;
		PyErr_Fetch(&type, &value, &traceback);
		bool has_dlpack = PyObject_HasAttrString(object, "__dlpack__");
		PyErr_Restore(type, value, traceback);
		if (!has_dlpack)
			return false;
		PyErr_Clear();
	}
	return get_tensor(view, object) && holds_its_values(view, object);
}

bool get_bytes(struct view *view, PyObject *object, bool written)
{
	if (!get_view(view, object))
		return false;
	if (!view->contiguous)
		return refuse("the buffer is strided, and must be contiguous in row-major order");
	if (written && view->read_only)
		return refuse("the buffer is read-only, and would be written to");
	return true;
}

void release_view(struct view *view)
{
	PyObject *type = NULL, *value, *traceback; // this may run Python code, after a call has failed
	if (PyErr_Occurred())
		PyErr_Fetch(&type, &value, &traceback);
	if (view->exported.obj)
		PyBuffer_Release(&view->exported);
	Py_XDECREF(view->capsule);
	if (view->tensor && view->tensor->deleter)
		view->tensor->deleter(view->tensor);
	if (type)
		PyErr_Restore(type, value, traceback);
}

static int64_t integer_at(const char *at, int type)
{
#define READ(T) { T value; memcpy(&value, at, sizeof value); return (int64_t)value; }
	switch (type) {
	case WEFT_UINT8: READ(uint8_t)
	case WEFT_UINT16: READ(uint16_t)
	case WEFT_UINT32: READ(uint32_t)
	case WEFT_INT8: READ(int8_t)
	case WEFT_INT16: READ(int16_t)
	case WEFT_INT32: READ(int32_t)
	default: READ(int64_t) // a uint64 that does not fit becomes negative, which is refused
	}
}

bool check_table(const struct view *view, int columns)
{
	if (view->buffer.device)
		return refuse("the array of integers is on a device, and must be in the CPU's memory");
	if (view->type < WEFT_UINT8 || view->type > WEFT_INT64)
		return refuse("the array must hold integers, in this machine's byte order");
	if (view->dimensions == 1 && view->item_size == 1)
		return refuse("plain bytes do not say how wide their integers are: give an array of the shape (n, %d)", columns);
	if (view->dimensions == 2 ? view->shape[1] != columns : view->dimensions != 1 || view->shape[0] % columns)
		return refuse("the array must have the shape (n, %d)", columns);
	return true;
}

PyObject *copy_table(const struct view *view)
{
	int64_t rows = view->shape[0], columns = view->dimensions == 2 ? view->shape[1] : 1;
	if (rows > PY_SSIZE_T_MAX / columns / (int64_t)sizeof(int64_t))
		return PyErr_NoMemory();
	PyObject *copy = PyBytes_FromStringAndSize(NULL, rows * columns * sizeof(int64_t));
	int64_t *to = copy ? (int64_t *)PyBytes_AsString(copy) : NULL;
	for (int64_t row = 0; to && row < rows; row++)
		for (int64_t column = 0; column < columns; column++)
			*to++ = integer_at((char *)view->buffer.data + row * view->strides[0] + column * view->strides[1], view->type);
	return copy;
}
