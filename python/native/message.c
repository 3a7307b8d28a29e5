// Messages, and the base class of weft.Peer.
#include "call.h"

#include <structmember.h>

PyObject *status_if(int code, const struct weft_status *s, PyObject *message)
{
	return !succeeded(code, s) ? NULL : Py_BuildValue("KKnO", (unsigned long long)s->peer, (unsigned long long)s->tag,
							  (Py_ssize_t)s->len, message ? message : Py_None);
}

PyObject *own_message(const struct weft_status *status)
{
	Handle *message = status->message ? new_handle(NULL, CLOSES) : NULL;
	if (message)
		message->id = status->message;
	return (PyObject *)message;
}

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

PyObject *make_peer_type(void)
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

PyMethodDef message_functions[] = {
	ENTRY(start_send), ENTRY(recv), ENTRY(probe), ENTRY(drop),
	{0},
};
