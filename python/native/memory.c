// Regions, grants, remote accesses and batches.
#include "call.h"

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

FUNCTION(py_unshare)
{
	PyObject *object;
	int timeout;
	PARSE("OO&", &object, to_timeout, &timeout);
	return WITH_BUFFER(object, false, none_if(UNLOCKED(weft_unshare(view.buffer, timeout))));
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

PyMethodDef memory_functions[] = {
	ENTRY(expose), ENTRY(alloc), ENTRY(copy_extents), ENTRY(grant_ranges), ENTRY(key), ENTRY(read), ENTRY(write),
	ENTRY(fetch_add), ENTRY(compare_and_swap), ENTRY(locate), ENTRY(unshare), ENTRY(new_batch), ENTRY(start_batch),
	{0},
};
