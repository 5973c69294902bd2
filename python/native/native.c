// The extension module `eyrie._native`, and the helpers that its parts share.
#include "native.h"

ey_py_globals_t ey_py;

PyObject *ey_py_text(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

static PyObject *list_details(ey_status_t status) {
  PyObject *details = PyList_New(0);
  const char *name, *value;
  for (size_t i = 0; details && ey_status_detail(status, i, &name, &value); i++) {
    PyObject *pair = Py_BuildValue("sN", name, ey_py_text(value));
    if (!pair || PyList_Append(details, pair) < 0) Py_CLEAR(details);
    Py_XDECREF(pair);
  }
  return details;
}

static PyObject *make_error(ey_status_t status) {
  PyObject *error =
      PyObject_CallFunction(ey_py.make_error, "sNN", ey_status_code_name(ey_status_code(status)),
                            ey_py_text(ey_status_message(status)), list_details(status));
  ey_status_free(status);
  return error;
}

static PyObject *raise_error(PyObject *error) {
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return NULL;
}

PyObject *ey_py_raise(ey_status_t status) { return raise_error(make_error(status)); }

bool ey_py_check(ey_status_t status) {
  if (status) ey_py_raise(status);
  return !status;
}

PyObject *ey_py_raise_from_task(ey_py_task_t *task) {
  PyObject *error = make_error(ey_status_clone(task->status)), *cause = task->host_error;
  if (!error || !cause) return raise_error(error);
  task->host_error = NULL;
  if (PyErr_GivenExceptionMatches(cause, PyExc_Exception)) {
    PyException_SetCause(error, cause);
    return raise_error(error);
  }
  Py_DECREF(error);  // KeyboardInterrupt and SystemExit must stay what they are
  return raise_error(cause);
}

void ey_py_append(PyObject **list, PyObject *item) {
  if (*list && (!item || PyList_Append(*list, item))) Py_CLEAR(*list);
  Py_XDECREF(item);
}

void *ey_py_allocate(void *type) { return PyType_GenericAlloc(type, 0); }

void ey_py_free(void *object) {
  PyTypeObject *type = Py_TYPE((PyObject *)object);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
  Py_DECREF((PyObject *)type);
}

PyObject *ey_py_shape(size_t rank, const int64_t *shape) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)rank);
  for (size_t i = 0; tuple && i < rank; i++) {
    PyObject *size = PyLong_FromLongLong(shape[i]);
    if (!size || PyTuple_SetItem(tuple, (Py_ssize_t)i, size)) Py_CLEAR(tuple);
  }
  return tuple;
}

int ey_py_read_shape(PyObject *tuple, int64_t *shape) {
  Py_ssize_t rank = PyTuple_Size(tuple);
  if (rank > EY_MAX_RANK) {
    ey_py_raise(ey_status_make(EY_INVALID_ARGUMENT, "a tensor has at most %d dimensions, not %zd",
                               EY_MAX_RANK, rank));
    return -1;
  }
  for (Py_ssize_t i = 0; i < rank; i++) shape[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
  return PyErr_Occurred() ? -1 : (int)rank;
}

static PyObject *configure(PyObject *module, PyObject *arguments) {
  (void)module;
  unsigned long main_thread;
  if (!PyArg_ParseTuple(arguments, "OO!OOOk", &ey_py.array_type, &PyTuple_Type, &ey_py.array_dtypes,
                        &ey_py.convert_input, &ey_py.convert_result, &ey_py.make_error,
                        &main_thread))
    return NULL;
  ey_py_set_main_thread(main_thread);
  Py_INCREF(arguments);  // and with it all five, for as long as the process lives
  Py_RETURN_NONE;
}

static bool add_type(PyObject *module, PyType_Spec *specification, PyObject **type) {
  *type = PyType_FromSpec(specification);
  return *type && PyModule_AddType(module, (PyTypeObject *)*type) == 0;
}

static PyMethodDef functions[] = {
    {"configure", configure, METH_VARARGS},
    {"compile", ey_py_compile, METH_VARARGS},
    {"describe_onnx", ey_py_describe_onnx, METH_VARARGS},
    {"find_external_data", ey_py_find_external_data, METH_VARARGS},
    {"describe_cache", ey_py_describe_cache, METH_NOARGS},
    {"count_in_cache", ey_py_count_in_cache, METH_VARARGS},
    {"list_aten_operators", ey_py_list_aten_operators, METH_NOARGS},
    {"find_changes", ey_py_find_changes, METH_VARARGS},
    {"read_parameters", ey_py_read_parameters, METH_VARARGS},
    {"list_parameters", ey_py_list_parameters, METH_VARARGS},
    {"hold_parameters", ey_py_hold_parameters, METH_O},
    {"read_dlpack", ey_py_read_dlpack, METH_O},
    {"make_dlpack", ey_py_make_dlpack, METH_VARARGS},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "eyrie._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
  PyObject *module = PyModule_Create(&definition);
  if (module && add_type(module, &ey_py_device_spec, &ey_py.device_type) &&
      add_type(module, &ey_py_module_spec, &ey_py.module_type) &&
      add_type(module, &ey_py_session_spec, &ey_py.session_type) &&
      add_type(module, &ey_py_tensor_spec, &ey_py.tensor_type) &&
      add_type(module, &ey_py_call_spec, &ey_py.call_type) &&
      PyModule_AddStringConstant(module, "VERSION", EY_VERSION) == 0)
    return module;
  Py_XDECREF(module);
  return NULL;
}

// Debian builds libjansson.a for executables, so its one use of `stdin`, in a function that Eyrie
// never calls, cannot be linked into a shared library. The linker's --wrap=stdin points it here.
FILE *__wrap_stdin;  // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
