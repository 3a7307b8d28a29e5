// What the module's functions share. _native.pyi has their signatures.
#pragma once

#include "native.h"

#include <limits.h>

#define FUNCTION(name) static PyObject *name(PyObject *module, PyObject *args)
#define PARSE(...) if (!PyArg_ParseTuple(args, __VA_ARGS__)) return NULL
#define ENTRY(name) {#name, py_##name, METH_VARARGS, NULL}

extern PyMethodDef endpoint_functions[], message_functions[], memory_functions[], request_functions[], group_functions[];
PyObject *make_peer_type(void);

// ---- Calling Weft ----

// Python runs signal handlers only on the main thread, so no other need look up from its waits.
PyThreadState *release_gil(void);
#define UNLOCKED(call) ({ PyThreadState *saved = release_gil(); int code = (call); PyEval_RestoreThread(saved); code; })

// A call may succeed although a signal's handler has raised meanwhile.
bool succeeded(int code, const struct weft_status *status);
PyObject *none_if(int code);
PyObject *number_if(int code, const uint64_t *number);
// made is number_if for an object that must be closed if Python is not given it.
PyObject *made(int code, const weft_handle *id);
// opened returns a Handle once the call that fills in its id has been made.
PyObject *opened(int code, Handle *handle);
// The last item of a status is None, or the Handle of a probe's message.
PyObject *status_if(int code, const struct weft_status *s, PyObject *message);
PyObject *own_message(const struct weft_status *status);

// ---- Arguments. These suit PyArg_ParseTuple's O&, whose own K would not notice an overflow. ----

// In place of a timeout, Ellipsis asks for a request.
enum { STARTS = INT_MIN };

int to_u64(PyObject *object, uint64_t *number);
int to_timeout(PyObject *object, int *milliseconds);
int to_config(PyObject *fields, struct weft_config *c);

// ---- Buffers ----

struct view *lend(struct lease *lease, PyObject *object, bool written);
// lease_of returns the lease of one buffer.
struct lease *lease_of(PyObject *object, bool written);
Handle *new_request(struct lease *lease);
// after ends a blocking call's lease, and returns its result.
PyObject *after(struct lease *lease, PyObject *result);

// A blocking call's one buffer needs no lease.
#define WITH_BUFFER(object, written, outcome) ({ \
	struct view view; \
	PyObject *result = get_bytes(&view, object, written) ? (outcome) : NULL; \
	release_view(&view); \
	result; })
