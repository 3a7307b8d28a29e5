// The extension module weft._native: weft.h for Python, on the stable ABI.
//
// It has what Python cannot do for itself, or not fast enough: finding an object's memory,
// keeping that alive for exactly as long as Weft may touch it, releasing the GIL, and letting
// signal handlers run during a wait. The package gives these calls their shape.
#pragma once

// Newer headers' Py_RETURN_NONE and its kin leave out a reference that 3.11 needs, so they are not used.
#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "weft.h"

// ---- call.c ----

// Raises the exception of weft_last_error(), unless a signal's handler has raised. status may be NULL.
PyObject *raise_failure(const struct weft_status *status);
// Raises weft.InvalidError, and returns false.
bool refuse(const char *format, ...);

// ---- buffer.c ----

enum { OTHER_TYPE = -1 };

// An object's memory, which stays where it is until release_view.
struct view {
	struct weft_buffer buffer;
	int type; // a weft_type or OTHER_TYPE
	bool read_only, contiguous;
	int dimensions;
	int64_t shape[2], strides[2]; // of the first two dimensions; strides are in bytes
	size_t item_size;

	// One of these keeps it there.
	Py_buffer exported;
	PyObject *capsule;
	struct managed_tensor *tensor;
};

// Each returns false with an exception. The view must be released even then.
bool get_view(struct view *view, PyObject *object);
bool get_bytes(struct view *view, PyObject *object, bool written);
void release_view(struct view *view);

// A table is an array of integers that has so many columns, or is flat. Its copy is bytes that hold int64s.
bool check_table(const struct view *view, int columns);
PyObject *copy_table(const struct view *view);

// ---- handle.c ----

// What Weft may touch during one call or request, or while a region or a batch is open.
struct lease {
	weft_request orphan; // the request, once its Python object has gone
	PyObject *batch;     // whose pool it moves
	Py_ssize_t count;
	struct view views[];
};

struct lease *new_lease(Py_ssize_t room);
void end_lease(struct lease *lease); // which may be NULL

enum ending { CLOSES, RUNS_ON }; // what becomes of the object when Python drops it

typedef struct {
	PyObject_HEAD
	weft_handle id;
	enum ending ending;
	PyObject *message;   // the Handle of what a probe's request has claimed
	struct lease *lease; // NULL once Weft has finished with the memory
} Handle;

extern PyObject *handle_type, *mapping_type;
bool make_types(void);

// A Handle is made before its object, so that nothing can fail between the two. This takes the lease.
Handle *new_handle(struct lease *lease, enum ending ending);
// Notes that Weft has finished with the handle's memory.
void settle(Handle *handle);
// Frees the memory of dropped requests that have ended since.
void reap_orphans(void);
// Returns an object that exports shared memory, through a mapping of its own.
PyObject *map_again(void *memory, size_t size);
