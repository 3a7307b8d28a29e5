// Ties the life of Python's memory to that of the request, region or batch that uses it.
#include "native.h"

#include <string.h>
#include <sys/mman.h>

PyObject *handle_type, *mapping_type;

struct lease *new_lease(Py_ssize_t room)
{
	struct lease *lease = PyMem_Calloc(1, sizeof *lease + room * sizeof *lease->views);
	if (!lease)
		PyErr_NoMemory();
	return lease;
}

void end_lease(struct lease *lease)
{
	if (!lease)
		return;
	for (Py_ssize_t i = 0; i < lease->count; i++)
		release_view(&lease->views[i]);
	Py_XDECREF(lease->batch);
	PyMem_Free(lease);
}

Handle *new_handle(struct lease *lease, enum ending ending)
{
	Handle *handle = (Handle *)PyType_GenericAlloc((PyTypeObject *)handle_type, 0);
	if (!handle) {
		end_lease(lease);
		return NULL;
	}
	handle->lease = lease;
	handle->ending = ending;
	return handle;
}

void settle(Handle *handle)
{
	struct lease *lease = handle->lease;
	handle->lease = NULL;
	end_lease(lease);
}

// A request that is dropped runs on, as in Go, so its memory must outlive its object. Its
// lease then waits in a queue, which later calls look at.
static weft_queue orphanage;
static size_t orphans;

static bool adopt(Handle *handle)
{
	if (weft_test(handle->id, NULL) != WEFT_PENDING)
		return false;
	// With no descriptor for the queue, the lease never ends. That is better than a message that is lost.
	int fd;
	handle->lease->orphan = handle->id;
	if ((orphanage || !weft_new_queue(&orphanage, &fd)) && !weft_watch(orphanage, handle->id, (uintptr_t)handle->lease))
		orphans++;
	return true;
}

void reap_orphans(void)
{
	for (uint64_t token; orphans && weft_take(orphanage, &token, 1) == 1;) {
		struct lease *lease = (struct lease *)(uintptr_t)token;
		orphans--;
		weft_close(lease->orphan);
		end_lease(lease);
	}
}

static void free_object(PyObject *self)
{
	PyObject *type = (PyObject *)Py_TYPE(self);
	PyObject_Free(self);
	Py_DECREF(type);
}

static void drop_handle(PyObject *self)
{
	Handle *handle = (Handle *)self;
	if (!(handle->id && handle->ending == RUNS_ON && handle->lease && adopt(handle))) {
		if (handle->id)
			weft_close(handle->id);
		settle(handle);
	}
	Py_XDECREF(handle->message);
	free_object(self);
}

static PyObject *handle_index(PyObject *self) { return PyLong_FromUnsignedLongLong(((Handle *)self)->id); }

// To close a region unmaps its memory, while NumPy may still have a view of it. So Python
// is given a second mapping of the same pages, which lasts until the last view has gone.
typedef struct {
	PyObject_HEAD
	void *memory;
	size_t size;
} Mapping;

PyObject *map_again(void *memory, size_t size)
{
	if (!size)
		return PyByteArray_FromStringAndSize("", 0);
	void *again = mremap(memory, 0, size, MREMAP_MAYMOVE);
	if (again == MAP_FAILED)
		return PyErr_SetFromErrno(PyExc_OSError);
	Mapping *mapping = (Mapping *)PyType_GenericAlloc((PyTypeObject *)mapping_type, 0);
	if (!mapping) {
		munmap(again, size);
		return NULL;
	}
	mapping->memory = again;
	mapping->size = size;
	return (PyObject *)mapping;
}

static int export_mapping(PyObject *self, Py_buffer *view, int flags)
{
	return PyBuffer_FillInfo(view, self, ((Mapping *)self)->memory, ((Mapping *)self)->size, 0, flags);
}

static void drop_mapping(PyObject *self)
{
	munmap(((Mapping *)self)->memory, ((Mapping *)self)->size);
	free_object(self);
}

bool make_types(void)
{
	enum { FLAGS = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION };
	static PyType_Slot handle[] = {{Py_tp_dealloc, drop_handle}, {Py_nb_index, handle_index}, {0}};
	static PyType_Slot mapping[] = {{Py_tp_dealloc, drop_mapping}, {Py_bf_getbuffer, export_mapping}, {0}};
	handle_type = PyType_FromSpec(&(PyType_Spec){"weft._native.Handle", sizeof(Handle), 0, FLAGS, handle});
	mapping_type = PyType_FromSpec(&(PyType_Spec){"weft._native.Mapping", sizeof(Mapping), 0, FLAGS, mapping});
	return handle_type && mapping_type;
}
