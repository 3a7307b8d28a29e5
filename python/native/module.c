// The module, which gathers the functions of the other files.
#include "call.h"

PyMODINIT_FUNC PyInit__native(void)
{
	static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "weft._native", .m_size = -1, .m_methods = endpoint_functions};
	PyObject *peer_type = make_types() ? make_peer_type() : NULL, *module = peer_type ? PyModule_Create(&definition) : NULL;
	if (module && (PyModule_AddFunctions(module, message_functions) || PyModule_AddFunctions(module, memory_functions) ||
		       PyModule_AddFunctions(module, request_functions) || PyModule_AddFunctions(module, group_functions) ||
		       PyModule_AddObjectRef(module, "Handle", handle_type) || PyModule_AddObjectRef(module, "Peer", peer_type)))
		Py_CLEAR(module);
	Py_XDECREF(peer_type);
	return module;
}
