// Jobs, groups and collectives.
#include "call.h"

#include <stdio.h>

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

PyMethodDef group_functions[] = {
	ENTRY(join), ENTRY(describe_group), ENTRY(group_peer), ENTRY(replaced), ENTRY(split), ENTRY(shrink), ENTRY(grow),
	ENTRY(collective),
	{0},
};
