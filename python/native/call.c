// What every function of the module needs: errors, the GIL, and arguments.
#include "call.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static void raise_as(const struct weft_error *e, PyObject *text, const struct weft_status *s)
{
	PyObject *errors = text ? PyImport_ImportModule("weft._errors") : NULL;
	PyObject *exception = !errors ? NULL : PyObject_CallMethod(errors, "exception_of", "iOiLi(KKn)", e->code, text, e->rank,
		(long long)e->extent, e->in_doubt, (unsigned long long)s->peer, (unsigned long long)s->tag, (Py_ssize_t)s->len);
	if (exception)
		PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
	Py_XDECREF(exception);
	Py_XDECREF(errors);
	Py_XDECREF(text);
}

PyObject *raise_failure(const struct weft_status *status)
{
	struct weft_error e = *weft_last_error(); // a finalizer may make another call
	if (!PyErr_Occurred())
		raise_as(&e, PyUnicode_DecodeUTF8(e.text, strlen(e.text), "replace"), status ? status : &(struct weft_status){0});
	return NULL;
}

bool refuse(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	raise_as(&(struct weft_error){WEFT_EINVAL, -1, -1, false, NULL}, PyUnicode_FromFormatV(format, arguments), &(struct weft_status){0});
	va_end(arguments);
	return false;
}

static bool handler_raised(void *unused)
{
	PyGILState_STATE state = PyGILState_Ensure();
	bool raised = PyErr_Occurred() || PyErr_CheckSignals();
	PyGILState_Release(state);
	return raised;
}

PyThreadState *release_gil(void)
{
	static __thread bool known;
	if (!known) {
		known = true;
		if (gettid() == getpid())
			weft_on_interrupt(handler_raised, NULL);
	}
	return PyEval_SaveThread();
}

bool succeeded(int code, const struct weft_status *status)
{
	if (code < 0)
		raise_failure(status);
	return !PyErr_Occurred();
}

PyObject *none_if(int code) { return succeeded(code, NULL) ? Py_NewRef(Py_None) : NULL; }
PyObject *number_if(int code, const uint64_t *number) { return succeeded(code, NULL) ? PyLong_FromUnsignedLongLong(*number) : NULL; }

PyObject *made(int code, const weft_handle *id)
{
	PyObject *result = number_if(code, id);
	if (!result && !code && *id)
		UNLOCKED(weft_close(*id));
	return result;
}

PyObject *opened(int code, Handle *handle)
{
	if (!succeeded(code, NULL))
		Py_CLEAR(handle);
	return (PyObject *)handle;
}

int to_u64(PyObject *object, uint64_t *number)
{
	PyObject *integer = PyLong_CheckExact(object) ? Py_NewRef(object) : PyNumber_Index(object);
	if (!integer)
		return false;
	*number = PyLong_AsUnsignedLongLong(integer);
	Py_DECREF(integer);
	if (*number != UINT64_MAX || !PyErr_Occurred())
		return true;
	PyErr_Clear();
	return refuse("%R is not an unsigned integer of 64 bits", object);
}

int to_timeout(PyObject *object, int *milliseconds)
{
	*milliseconds = object == Py_Ellipsis ? STARTS : WEFT_FOREVER;
	if (object == Py_None || object == Py_Ellipsis)
		return true;
	double seconds = PyFloat_AsDouble(object);
	if (isnan(seconds))
		return refuse("the timeout is not a number");
	if (seconds * 1000 < INT_MAX)
		*milliseconds = seconds > 0 ? (int)ceil(seconds * 1000) : 0;
	return !PyErr_Occurred();
}

struct view *lend(struct lease *lease, PyObject *object, bool written)
{
	struct view *view = &lease->views[lease->count++];
	return get_bytes(view, object, written) ? view : NULL;
}

struct lease *lease_of(PyObject *object, bool written)
{
	struct lease *lease = new_lease(1);
	if (lease && !lend(lease, object, written)) {
		end_lease(lease);
		return NULL;
	}
	return lease;
}

Handle *new_request(struct lease *lease)
{
	reap_orphans();
	return lease ? new_handle(lease, RUNS_ON) : NULL;
}

PyObject *after(struct lease *lease, PyObject *result)
{
	end_lease(lease);
	return result;
}
