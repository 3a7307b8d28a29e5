// Endpoints and peers.
#include "call.h"

int to_config(PyObject *fields, struct weft_config *c)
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

PyMethodDef endpoint_functions[] = {
	ENTRY(open), ENTRY(close), ENTRY(release), ENTRY(check), ENTRY(addr), ENTRY(path), ENTRY(stats), ENTRY(connect),
	{0},
};
