// The module's functions. _native.pyi has their signatures.
#include "native.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <structmember.h>
#include <unistd.h>

// ---- Errors ----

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

// ---- Calling Weft ----

static bool handler_raised(void *unused)
{
	PyGILState_STATE state = PyGILState_Ensure();
	bool raised = PyErr_Occurred() || PyErr_CheckSignals();
	PyGILState_Release(state);
	return raised;
}

// Python runs signal handlers only on the main thread, so no other need look up from its waits.
static PyThreadState *release_gil(void)
{
	static __thread bool known;
	if (!known) {
		known = true;
		if (gettid() == getpid())
			weft_on_interrupt(handler_raised, NULL);
	}
	return PyEval_SaveThread();
}

#define UNLOCKED(call) ({ PyThreadState *saved = release_gil(); int code = (call); PyEval_RestoreThread(saved); code; })

// A call may succeed although a signal's handler has raised meanwhile.
static bool succeeded(int code, const struct weft_status *status)
{
	if (code < 0)
		raise_failure(status);
	return !PyErr_Occurred();
}

static PyObject *none_if(int code) { return succeeded(code, NULL) ? Py_NewRef(Py_None) : NULL; }
static PyObject *number_if(int code, const uint64_t *number) { return succeeded(code, NULL) ? PyLong_FromUnsignedLongLong(*number) : NULL; }

// made is number_if for an object that must be closed if Python is not given it.
static PyObject *made(int code, const weft_handle *id)
{
	PyObject *result = number_if(code, id);
	if (!result && !code && *id)
		UNLOCKED(weft_close(*id));
	return result;
}

// opened returns a Handle once the call that fills in its id has been made.
static PyObject *opened(int code, Handle *handle)
{
	if (!succeeded(code, NULL))
		Py_CLEAR(handle);
	return (PyObject *)handle;
}

// ---- Arguments. These suit PyArg_ParseTuple's O&, whose own K would not notice an overflow. ----

static int to_u64(PyObject *object, uint64_t *number)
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

// In place of a timeout, Ellipsis asks for a request.
enum { STARTS = INT_MIN };

static int to_timeout(PyObject *object, int *milliseconds)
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

static struct view *lend(struct lease *lease, PyObject *object, bool written)
{
	struct view *view = &lease->views[lease->count++];
	return get_bytes(view, object, written) ? view : NULL;
}

// lease_of returns the lease of one buffer.
static struct lease *lease_of(PyObject *object, bool written)
{
	struct lease *lease = new_lease(1);
	if (lease && !lend(lease, object, written)) {
		end_lease(lease);
		return NULL;
	}
	return lease;
}

static Handle *new_request(struct lease *lease)
{
	reap_orphans();
	return lease ? new_handle(lease, RUNS_ON) : NULL;
}

// after ends a blocking call's lease, and returns its result.
static PyObject *after(struct lease *lease, PyObject *result)
{
	end_lease(lease);
	return result;
}

#define FUNCTION(name) static PyObject *name(PyObject *module, PyObject *args)
#define PARSE(...) if (!PyArg_ParseTuple(args, __VA_ARGS__)) return NULL

// ---- Endpoints and peers ----

static int to_config(PyObject *fields, struct weft_config *c)
{
	int no_listen, cleartext, insecure;
	long long budget, peer_budget;
	Py_ssize_t secret_size;
	if (!PyArg_ParseTuple(fields, "zzzzzz#zzzzpppiiLL", &c->address, &c->advertise, &c->socket_dir, &c->provider, &c->rails,
			      &c->secret, &secret_size, &c->tls_ca, &c->tls_cert, &c->tls_key, &c->tls_server_name,
			      &no_listen, &cleartext, &insecure, &c->peer_timeout, &c->max_peers, &budget, &peer_budget))
		return false;
	c->secret_size = secret_size;
	c->no_listen = no_listen, c->cleartext = cleartext, c->insecure = insecure;
	c->budget = budget, c->peer_budget = peer_budget;
	return true;
}

FUNCTION(py_open)
{
	struct weft_config config;
	weft_endpoint endpoint = 0;
	PARSE("O&", to_config, &config);
	return made(UNLOCKED(weft_open(&config, &endpoint)), &endpoint);
}

FUNCTION(py_close)
{
	weft_handle id;
	PARSE("O&", to_u64, &id);
	int code = UNLOCKED(weft_close(id));
	PyObject *result = none_if(code == WEFT_ECLOSED ? 0 : code);
	reap_orphans();
	return result;
}

// This keeps the GIL, so a second thread that releases the same handle returns only after the first.
FUNCTION(py_release)
{
	Handle *handle;
	PARSE("O!", handle_type, &handle);
	int code = weft_close(handle->id);
	PyObject *result = none_if(code == WEFT_ECLOSED ? 0 : code);
	settle(handle);
	return result;
}

FUNCTION(py_check)
{
	weft_handle id;
	PARSE("O&", to_u64, &id);
	return none_if(UNLOCKED(weft_check(id)));
}

static PyObject *text_of(PyObject *args, int (*get)(weft_handle, char *, size_t))
{
	weft_handle id;
	PARSE("O&", to_u64, &id);
	for (int room = 256, length;; room = 2 * length) {
		char *text = PyMem_Malloc(room);
		if (!text)
			return PyErr_NoMemory();
		length = UNLOCKED(get(id, text, room));
		PyObject *result = length < room && succeeded(length, NULL) ? PyUnicode_DecodeUTF8(text, length, "replace") : NULL;
		PyMem_Free(text);
		if (length < room)
			return result;
	}
}

FUNCTION(py_addr) { return text_of(args, weft_addr); }
FUNCTION(py_path) { return text_of(args, weft_path); }
FUNCTION(py_stats) { return text_of(args, weft_stats); }

FUNCTION(py_connect)
{
	weft_handle endpoint, peer = 0;
	const char *addr;
	int timeout;
	PARSE("O&sO&", to_u64, &endpoint, &addr, to_timeout, &timeout);
	if (timeout != STARTS)
		return number_if(UNLOCKED(weft_connect(endpoint, addr, timeout, &peer)), &peer);
	Handle *request = new_handle(NULL, CLOSES);
	return request ? opened(UNLOCKED(weft_start_connect(endpoint, addr, &request->id)), request) : NULL;
}

// ---- Messages ----

// The last item of a status is None, or the Handle of a probe's message.
static PyObject *status_if(int code, const struct weft_status *s, PyObject *message)
{
	return !succeeded(code, s) ? NULL : Py_BuildValue("KKnO", (unsigned long long)s->peer, (unsigned long long)s->tag,
							  (Py_ssize_t)s->len, message ? message : Py_None);
}

static PyObject *own_message(const struct weft_status *status)
{
	Handle *message = status->message ? new_handle(NULL, CLOSES) : NULL;
	if (message)
		message->id = status->message;
	return (PyObject *)message;
}

// A blocking call's one buffer needs no lease.
#define WITH_BUFFER(object, written, outcome) ({ \
	struct view view; \
	PyObject *result = get_bytes(&view, object, written) ? (outcome) : NULL; \
	release_view(&view); \
	result; })

FUNCTION(py_start_send)
{
	uint64_t peer, tag;
	PyObject *data;
	PARSE("O&O&O", to_u64, &peer, to_u64, &tag, &data);
	Handle *request = new_request(lease_of(data, false));
	return request ? opened(UNLOCKED(weft_start_send(peer, tag, request->lease->views->buffer, &request->id)), request) : NULL;
}

FUNCTION(py_recv)
{
	uint64_t source, tag, ignore;
	PyObject *buffer;
	int timeout;
	PARSE("O&O&O&OO&", to_u64, &source, to_u64, &tag, to_u64, &ignore, &buffer, to_timeout, &timeout);
	if (timeout == STARTS) {
		Handle *request = new_request(lease_of(buffer, true));
		return request ? opened(UNLOCKED(weft_start_recv(source, tag, ignore, request->lease->views->buffer, &request->id)), request) : NULL;
	}
	struct weft_status status = {0};
	return WITH_BUFFER(buffer, true, status_if(UNLOCKED(weft_recv(source, tag, ignore, view.buffer, timeout, &status)), &status, NULL));
}

// The base class of weft.Peer has its send and its recv. A method in Python would add a fifth to their time.
typedef struct {
	PyObject_HEAD
	unsigned long long id;
} Peer;

struct message { uint64_t tag; PyObject *buffer; int timeout; };

static bool to_message(struct message *m, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
	Py_ssize_t keywords = names ? PyTuple_Size(names) : 0;
	if (count != 2 || keywords > 1 || (keywords && (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, 0), "timeout") || args[2] == Py_Ellipsis))) {
		PyErr_SetString(PyExc_TypeError, "the arguments are a tag and a buffer, by position, and the keyword timeout");
		return false;
	}
	m->buffer = args[1];
	m->timeout = WEFT_FOREVER;
	return to_u64(args[0], &m->tag) && (!keywords || to_timeout(args[2], &m->timeout));
}

static PyObject *peer_send(Peer *peer, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
	struct message m;
	if (!to_message(&m, args, count, names))
		return NULL;
	return WITH_BUFFER(m.buffer, false, none_if(UNLOCKED(weft_send(peer->id, m.tag, view.buffer, m.timeout))));
}

static PyObject *peer_recv(Peer *peer, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
	struct message m;
	struct weft_status status = {0};
	if (!to_message(&m, args, count, names))
		return NULL;
	return WITH_BUFFER(m.buffer, true,
		succeeded(UNLOCKED(weft_recv(peer->id, m.tag, 0, view.buffer, m.timeout, &status)), &status) ? PyLong_FromSize_t(status.len) : NULL);
}

static PyObject *make_peer_type(void)
{
	static PyMethodDef methods[] = {
		{"send", (PyCFunction)(void (*)(void))peer_send, METH_FASTCALL | METH_KEYWORDS,
		 "send($self, tag, data, /, *, timeout=None)\n--\n\n"
		 "Sends a message. One peer's messages match in the order sent, and a large one waits for its receive."},
		{"recv", (PyCFunction)(void (*)(void))peer_recv, METH_FASTCALL | METH_KEYWORDS,
		 "recv($self, tag, buffer, /, *, timeout=None)\n--\n\n"
		 "Receives its next message with that tag, and returns the length in bytes."},
		{0},
	};
	static PyMemberDef members[] = {{"_id", T_ULONGLONG, offsetof(Peer, id), 0, NULL}, {0}};
	static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_members, members}, {0}};
	return PyType_FromSpec(&(PyType_Spec){"weft._native.Peer", sizeof(Peer), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots});
}

FUNCTION(py_probe)
{
	uint64_t source, tag, ignore;
	int timeout;
	struct weft_status status = {0};
	PARSE("O&O&O&O&", to_u64, &source, to_u64, &tag, to_u64, &ignore, to_timeout, &timeout);
	if (timeout != STARTS) {
		int code = UNLOCKED(weft_probe(source, tag, ignore, timeout, &status));
		PyObject *message = own_message(&status), *result = status_if(code, &status, message);
		Py_XDECREF(message);
		return result;
	}
	Handle *request = new_handle(NULL, CLOSES); // nobody could receive what it claimed
	return request ? opened(UNLOCKED(weft_start_probe(source, tag, ignore, &request->id)), request) : NULL;
}

FUNCTION(py_drop)
{
	uint64_t peer, tag;
	PARSE("O&O&", to_u64, &peer, to_u64, &tag);
	return none_if(UNLOCKED(weft_drop(peer, tag)));
}

// ---- Remote memory ----

FUNCTION(py_expose)
{
	weft_endpoint endpoint;
	PyObject *memory;
	int access;
	PARSE("O&Oi", to_u64, &endpoint, &memory, &access);
	struct lease *lease = lease_of(memory, access & WEFT_REMOTE_WRITE);
	Handle *region = lease ? new_handle(lease, CLOSES) : NULL;
	return region ? opened(UNLOCKED(weft_expose(endpoint, lease->views->buffer, access, &region->id)), region) : NULL;
}

FUNCTION(py_alloc)
{
	uint64_t endpoint, size;
	int access;
	void *memory;
	PARSE("O&O&i", to_u64, &endpoint, to_u64, &size, &access);
	Handle *region = new_handle(NULL, CLOSES);
	if (!region || !opened(UNLOCKED(weft_alloc(endpoint, size, access, &memory, &region->id)), region))
		return NULL;
	return Py_BuildValue("NN", region, map_again(memory, size));
}

// A table's rows as int64s: in its own memory if they lie so there, and otherwise in a copy.
struct rows { struct lease *lease; const void *first; size_t count; };

static bool get_rows(struct rows *rows, PyObject *table, int columns)
{
	rows->lease = new_lease(2);
	if (!rows->lease)
		return false;
	struct view *view = &rows->lease->views[rows->lease->count++];
	if (!get_view(view, table) || !check_table(view, columns))
		return false;
	if (!view->contiguous || view->item_size != sizeof(int64_t) || (uintptr_t)view->buffer.data % sizeof(int64_t)) {
		PyObject *copy = copy_table(view);
		view = copy ? lend(rows->lease, copy, false) : NULL;
		Py_XDECREF(copy);
		if (!view)
			return false;
	}
	rows->first = view->buffer.data;
	rows->count = view->buffer.size / (columns * sizeof(int64_t));
	return true;
}

FUNCTION(py_copy_extents)
{
	PyObject *table;
	struct rows rows;
	PARSE("O", &table);
	bool found = get_rows(&rows, table, 3);
	return after(rows.lease, found ? PyBytes_FromStringAndSize(rows.first, rows.count * sizeof(struct weft_extent)) : NULL);
}

FUNCTION(py_grant_ranges)
{
	weft_region region;
	PyObject *table;
	int access;
	struct rows rows;
	PARSE("O&Oi", to_u64, &region, &table, &access);
	Handle *grant = get_rows(&rows, table, 2) ? new_handle(NULL, CLOSES) : NULL;
	return after(rows.lease, grant ? opened(UNLOCKED(weft_grant_ranges(region, rows.first, rows.count, access, &grant->id)), grant) : NULL);
}

FUNCTION(py_key)
{
	uint64_t id, key;
	PARSE("O&", to_u64, &id);
	return number_if(weft_key(id, &key), &key);
}

static PyObject *access_remote(PyObject *args, bool reads)
{
	uint64_t peer, key;
	long long offset;
	PyObject *local;
	int timeout;
	PARSE("O&O&LOO&", to_u64, &peer, to_u64, &key, &offset, &local, to_timeout, &timeout);
	return WITH_BUFFER(local, reads, none_if(UNLOCKED((reads ? weft_read : weft_write)(peer, key, offset, view.buffer, timeout))));
}

FUNCTION(py_read) { return access_remote(args, true); }
FUNCTION(py_write) { return access_remote(args, false); }

FUNCTION(py_fetch_add)
{
	uint64_t peer, key, delta, found;
	long long offset;
	int timeout;
	PARSE("O&O&LO&O&", to_u64, &peer, to_u64, &key, &offset, to_u64, &delta, to_timeout, &timeout);
	return number_if(UNLOCKED(weft_fetch_add(peer, key, offset, delta, timeout, &found)), &found);
}

FUNCTION(py_compare_and_swap)
{
	uint64_t peer, key, old, value, found;
	long long offset;
	int timeout;
	PARSE("O&O&LO&O&O&", to_u64, &peer, to_u64, &key, &offset, to_u64, &old, to_u64, &value, to_timeout, &timeout);
	return number_if(UNLOCKED(weft_compare_and_swap(peer, key, offset, old, value, timeout, &found)), &found);
}

FUNCTION(py_locate)
{
	PyObject *object;
	PARSE("O", &object);
	return WITH_BUFFER(object, false, Py_BuildValue("nN", (Py_ssize_t)view.buffer.size,
		view.buffer.device ? PyLong_FromUnsignedLongLong(view.buffer.stream) : Py_NewRef(Py_None)));
}

FUNCTION(py_new_batch)
{
	uint64_t key;
	PyObject *pool, *table;
	struct rows rows;
	PARSE("O&OO", to_u64, &key, &pool, &table);
	struct lease *lease = get_rows(&rows, table, 3) ? lease_of(pool, false) : NULL;
	Handle *batch = lease ? new_handle(lease, CLOSES) : NULL;
	return after(rows.lease, batch ? opened(UNLOCKED(weft_new_batch(key, lease->views->buffer, rows.first, rows.count, &batch->id)), batch) : NULL);
}

static bool lend_notice(struct lease *lease, PyObject *pair, struct weft_notice *notice)
{
	PyObject *data;
	if (!PyTuple_Check(pair) || PyTuple_Size(pair) != 2)
		return refuse("a notice is a weft.Notice, and not %R", Py_TYPE(pair));
	const struct view *view = PyArg_ParseTuple(pair, "O&O", to_u64, &notice->tag, &data) ? lend(lease, data, false) : NULL;
	if (!view)
		return false;
	notice->data = view->buffer.data;
	notice->size = view->buffer.size;
	return !view->buffer.device || refuse("a notice's data must be in the CPU's memory");
}

FUNCTION(py_start_batch)
{
	weft_peer peer;
	int reads;
	Handle *batch;
	PyObject *pairs;
	PARSE("O&pO!O!", to_u64, &peer, &reads, handle_type, &batch, &PyTuple_Type, &pairs);
	if (reads && batch->lease && batch->lease->count && batch->lease->views->read_only) {
		refuse("the buffer is read-only, and would be written to");
		return NULL;
	}
	Py_ssize_t count = PyTuple_Size(pairs);
	Handle *request = new_request(new_lease(count));
	if (!request)
		return NULL;
	request->lease->batch = Py_NewRef((PyObject *)batch);
	struct weft_notice *notices = PyMem_Calloc(count, sizeof *notices);
	bool ready = notices || PyErr_NoMemory();
	for (Py_ssize_t i = 0; ready && i < count; i++)
		ready = lend_notice(request->lease, PyTuple_GetItem(pairs, i), &notices[i]);
	int code = ready ? UNLOCKED((reads ? weft_start_read : weft_start_write)(peer, batch->id, notices, count, &request->id)) : 0;
	PyMem_Free(notices);
	return opened(code, request);
}

// ---- Requests ----

FUNCTION(py_wait)
{
	Handle *request;
	int timeout;
	struct weft_status status = {0};
	PARSE("O!O&", handle_type, &request, to_timeout, &timeout);
	int code = UNLOCKED(weft_wait(request->id, timeout, &status));
	if (!request->message)
		request->message = own_message(&status);
	PyObject *result = status_if(code, &status, request->message);
	settle(request);
	return result;
}

FUNCTION(py_test)
{
	Handle *request;
	PARSE("O!", handle_type, &request);
	int code = UNLOCKED(weft_test(request->id, NULL));
	if (code == WEFT_EFORKED)
		return raise_failure(NULL);
	if (code != WEFT_PENDING)
		settle(request);
	return PyBool_FromLong(code != WEFT_PENDING);
}

FUNCTION(py_cancel)
{
	Handle *request;
	PARSE("O!", handle_type, &request);
	int code = UNLOCKED(weft_cancel(request->id, NULL));
	if (code == WEFT_EFORKED)
		return raise_failure(NULL);
	settle(request);
	return PyBool_FromLong(code != 0);
}

FUNCTION(py_wait_any)
{
	const char *ids;
	Py_ssize_t size;
	int timeout;
	size_t index;
	PARSE("y#O&", &ids, &size, to_timeout, &timeout);
	int code = UNLOCKED(weft_wait_any((const weft_request *)ids, size / sizeof(weft_request), timeout, &index));
	return succeeded(code, NULL) ? PyLong_FromSize_t(index) : NULL;
}

FUNCTION(py_progress)
{
	weft_request request;
	int64_t moved, total;
	PARSE("O&", to_u64, &request);
	return succeeded(UNLOCKED(weft_progress(request, &moved, &total)), NULL) ? Py_BuildValue("LL", (long long)moved, (long long)total) : NULL;
}

FUNCTION(py_new_queue)
{
	int fd;
	Handle *queue = new_handle(NULL, CLOSES);
	return queue && opened(weft_new_queue(&queue->id, &fd), queue) ? Py_BuildValue("Ni", queue, fd) : NULL;
}

FUNCTION(py_watch)
{
	uint64_t queue, request, token;
	PARSE("O&O&O&", to_u64, &queue, to_u64, &request, to_u64, &token);
	return none_if(UNLOCKED(weft_watch(queue, request, token)));
}

FUNCTION(py_take)
{
	uint64_t queue, tokens[256];
	PARSE("O&", to_u64, &queue);
	int taken = weft_take(queue, tokens, sizeof tokens / sizeof *tokens);
	return succeeded(taken, NULL) ? PyBytes_FromStringAndSize((char *)tokens, taken * sizeof *tokens) : NULL;
}

// ---- Groups ----

// These leave a store's exception set, for the join to raise.

static bool store_put(void *store, const char *key, const char *value)
{
	PyGILState_STATE state = PyGILState_Ensure();
	PyObject *result = PyErr_Occurred() ? NULL : PyObject_CallMethod(store, "put", "ss", key, value);
	Py_XDECREF(result);
	PyGILState_Release(state);
	return result;
}

static bool store_get(void *store, const char *key, char *value, size_t size)
{
	PyGILState_STATE state = PyGILState_Ensure();
	PyObject *result = PyErr_Occurred() ? NULL : PyObject_CallMethod(store, "get", "s", key);
	const char *text = result ? PyUnicode_AsUTF8AndSize(result, NULL) : NULL;
	if (text)
		snprintf(value, size, "%s", text);
	Py_XDECREF(result);
	PyGILState_Release(state);
	return text;
}

FUNCTION(py_join)
{
	struct weft_join_config c = {0};
	struct weft_store store = {.put = store_put, .get = store_get};
	int timeout;
	weft_group group = 0;
	PARSE("O&zOiizzO&", to_config, &c.config, &c.addrs, &store.argument, &c.rank, &store.size, &c.launcher, &c.job_id, to_timeout, &timeout);
	if (store.argument != Py_None)
		c.store = &store;
	return made(UNLOCKED(weft_join(&c, timeout, &group)), &group);
}

FUNCTION(py_describe_group)
{
	weft_group group;
	struct weft_group_info info;
	PARSE("O&", to_u64, &group);
	return succeeded(weft_describe_group(group, &info), NULL) ? Py_BuildValue("iiK", info.rank, info.size, (unsigned long long)info.endpoint) : NULL;
}

FUNCTION(py_group_peer)
{
	weft_handle group, peer;
	int rank;
	PARSE("O&i", to_u64, &group, &rank);
	return number_if(UNLOCKED(weft_group_peer(group, rank, &peer)), &peer);
}

FUNCTION(py_replaced)
{
	weft_group group;
	int rank;
	PARSE("O&i", to_u64, &group, &rank);
	int replaced = weft_replaced(group, rank);
	return succeeded(replaced, NULL) ? PyBool_FromLong(replaced) : NULL;
}

FUNCTION(py_split)
{
	weft_group group, part = 0;
	int color, key, timeout;
	PARSE("O&iiO&", to_u64, &group, &color, &key, to_timeout, &timeout);
	return made(UNLOCKED(weft_split(group, color, key, timeout, &part)), &part);
}

static PyObject *regroup(PyObject *args, int (*call)(weft_group, int, weft_group *))
{
	weft_group group, next = 0;
	int timeout;
	PARSE("O&O&", to_u64, &group, to_timeout, &timeout);
	return made(UNLOCKED(call(group, timeout, &next)), &next);
}

FUNCTION(py_shrink) { return regroup(args, weft_shrink); }
FUNCTION(py_grow) { return regroup(args, weft_grow); }

// One side of a collective is None, a buffer, or a tuple of a buffer for each rank.
static Py_ssize_t buffers_in(PyObject *side) { return PyTuple_Check(side) ? PyTuple_Size(side) : side != Py_None; }

static bool lend_side(struct lease *lease, PyObject *side, bool written, struct weft_buffer *whole, struct weft_buffer *blocks)
{
	bool parted = PyTuple_Check(side);
	for (Py_ssize_t i = 0; i < buffers_in(side); i++) {
		const struct view *view = lend(lease, parted ? PyTuple_GetItem(side, i) : side, written);
		if (!view)
			return false;
		if (view->type != lease->views->type)
			return refuse("the buffers of a collective must have one type of element");
		*(parted ? &blocks[i] : whole) = view->buffer;
	}
	return true;
}

static bool reduces(enum weft_kind kind) { return (kind >= WEFT_REDUCE && kind <= WEFT_EXSCAN) || kind == WEFT_REDUCE_SCATTERV; }

static bool describe(struct weft_collective *c, struct lease *lease, PyObject *in, PyObject *out, struct weft_buffer *blocks)
{
	if (c->kind < WEFT_REDUCE_SCATTERV && (PyTuple_Check(in) || PyTuple_Check(out)))
		return refuse("this collective takes buffers, and not tuples of them");
	c->in_count = PyTuple_Check(in) ? PyTuple_Size(in) : 0;
	c->out_count = PyTuple_Check(out) ? PyTuple_Size(out) : 0;
	c->in_blocks = blocks;
	c->out_blocks = blocks + c->in_count;
	// The root of a broadcast gives its buffer as the input, since it may be read-only.
	bool in_place = in == out && !PyTuple_Check(in);
	if (!lend_side(lease, out, true, &c->out, blocks + c->in_count) || (!in_place && !lend_side(lease, in, false, &c->in, blocks)))
		return false;
	if (in_place)
		c->in = c->out;
	if (c->kind == WEFT_BROADCAST && out == Py_None)
		c->out = c->in;
	int type = lease->count ? lease->views->type : WEFT_UINT8;
	c->type = type == OTHER_TYPE ? WEFT_UINT8 : type;
	return type != OTHER_TYPE || !reduces(c->kind) ||
	       refuse("a reduction takes integers, bools, or floats of 16, 32 or 64 bits, in this machine's byte order");
}

FUNCTION(py_collective)
{
	weft_group group;
	struct weft_collective c = {0};
	PyObject *in, *out;
	int timeout;
	PARSE("O&iOOiiO&", to_u64, &group, &c.kind, &in, &out, &c.op, &c.root, to_timeout, &timeout);
	Py_ssize_t buffers = buffers_in(in) + buffers_in(out);
	struct weft_buffer *blocks = PyMem_Calloc(buffers, sizeof *blocks);
	struct lease *lease = blocks ? new_lease(buffers) : (void *)PyErr_NoMemory();
	PyObject *result;
	if (!lease || !describe(&c, lease, in, out, blocks)) {
		result = after(lease, NULL);
	} else if (timeout != STARTS) {
		result = after(lease, none_if(UNLOCKED(weft_run(group, &c, timeout))));
	} else {
		Handle *request = new_request(lease);
		result = request ? opened(UNLOCKED(weft_start(group, &c, &request->id)), request) : NULL;
	}
	PyMem_Free(blocks);
	return result;
}

#define ENTRY(name) {#name, py_##name, METH_VARARGS, NULL}

static PyMethodDef functions[] = {
	ENTRY(open), ENTRY(close), ENTRY(release), ENTRY(check), ENTRY(addr), ENTRY(path), ENTRY(stats), ENTRY(connect),
	ENTRY(start_send), ENTRY(recv), ENTRY(probe), ENTRY(drop),
	ENTRY(expose), ENTRY(alloc), ENTRY(grant_ranges), ENTRY(key), ENTRY(read), ENTRY(write), ENTRY(fetch_add), ENTRY(compare_and_swap),
	ENTRY(locate), ENTRY(copy_extents), ENTRY(new_batch), ENTRY(start_batch),
	ENTRY(wait), ENTRY(test), ENTRY(cancel), ENTRY(wait_any), ENTRY(progress), ENTRY(new_queue), ENTRY(watch), ENTRY(take),
	ENTRY(join), ENTRY(describe_group), ENTRY(group_peer), ENTRY(replaced), ENTRY(split), ENTRY(shrink), ENTRY(grow), ENTRY(collective),
	{0},
};

PyMODINIT_FUNC PyInit__native(void)
{
	static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "weft._native", .m_size = -1, .m_methods = functions};
	PyObject *peer_type = make_types() ? make_peer_type() : NULL, *module = peer_type ? PyModule_Create(&definition) : NULL;
	if (module && (PyModule_AddObjectRef(module, "Handle", handle_type) || PyModule_AddObjectRef(module, "Peer", peer_type)))
		Py_CLEAR(module);
	Py_XDECREF(peer_type);
	return module;
}
