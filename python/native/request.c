// Requests, and the queue by which asyncio hears of their end.
#include "call.h"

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

PyMethodDef request_functions[] = {
	ENTRY(wait), ENTRY(test), ENTRY(cancel), ENTRY(wait_any), ENTRY(progress), ENTRY(new_queue), ENTRY(watch), ENTRY(take),
	{0},
};
