// Runs the compiler with the GIL released.
#include "eyrie/compiler.h"
#include "native.h"

static void append_line(PyObject *list, const char *text, size_t size) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *line = PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, "backslashreplace");
  if (!line || PyList_Append(list, line)) PyErr_WriteUnraisable(list);
  Py_XDECREF(line);
  PyGILState_Release(state);
}

static void keep_warning(void *list, const char *text) { append_line(list, text, strlen(text)); }

static void keep_note(void *list, const char *text, size_t size) { append_line(list, text, size); }

// compile(source path, source bytes or None, output path, flags, list that receives the warnings)
PyObject *ey_py_compile(PyObject *module, PyObject *arguments) {
  (void)module;
  const char *source, *data, *output;
  Py_ssize_t size;
  PyObject *flags, *warnings;
  if (!PyArg_ParseTuple(arguments, "yz#yO!O!", &source, &data, &size, &output, &PyTuple_Type,
                        &flags, &PyList_Type, &warnings))
    return NULL;
  Py_ssize_t count = PyTuple_Size(flags);
  const char **texts = PyMem_Calloc((size_t)count + 1, sizeof *texts);
  if (!texts) return PyErr_NoMemory();
  bool are_valid = true;
  for (Py_ssize_t i = 0; i < count && are_valid; i++)
    are_valid = PyArg_Parse(PyTuple_GetItem(flags, i), "y", &texts[i]);
  ey_compile_options_t options = {.size = sizeof options,
                                  .flags = texts,
                                  .flag_count = (size_t)count,
                                  .source_data = data,
                                  .source_size = (size_t)size,
                                  .warning = keep_warning,
                                  .note = keep_note,
                                  .user = warnings};
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status = are_valid ? ey_compile(source, output, &options) : NULL;
  PyEval_RestoreThread(thread);
  PyMem_Free(texts);
  if (status) return ey_py_raise(status);
  return are_valid ? Py_NewRef(Py_None) : NULL;
}
