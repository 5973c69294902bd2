// Devices, modules and sessions as Python objects.
#include "native.h"
#include "runtime/hal/device.h"
#include "runtime/vm/module.h"

// ---- Device(uri) ----

static PyObject *create_device(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  const char *uri;
  if (!PyArg_ParseTuple(arguments, "s", &uri)) return NULL;
  ey_py_device_t *device = ey_py_allocate(type);
  if (!device) return NULL;
  ey_status_t status = ey_device_create(uri, (ey_allocator_t){0}, &device->handle);
  if (!status) return &device->base;
  Py_DECREF(&device->base);
  return ey_py_raise(status);
}

static void destroy_device(ey_py_device_t *device) {
  ey_device_release(device->handle);
  Py_XDECREF(device->tensor_type);
  ey_py_free(device);
}

static PyObject *device_uri(PyObject *device, PyObject *nothing) {
  (void)nothing;
  return PyUnicode_FromString(((ey_py_device_t *)device)->handle->uri);
}

static PyMethodDef device_methods[] = {
    {"uri", device_uri, METH_NOARGS},
    {"accept_tensors", ey_py_device_accept_tensors, METH_VARARGS},
    {"order_stream", ey_py_device_order_stream, METH_VARARGS},
    {"copy", ey_py_device_copy, METH_VARARGS},
    {"allocate", ey_py_device_allocate, METH_VARARGS},
    {0}};
static PyType_Slot device_slots[] = {{Py_tp_new, create_device},
                                     {Py_tp_dealloc, destroy_device},
                                     {Py_tp_methods, device_methods},
                                     {0}};
PyType_Spec ey_py_device_spec = {"eyrie._native.Device", sizeof(ey_py_device_t), 0,
                                 Py_TPFLAGS_DEFAULT, device_slots};

// ---- Module(path, is_mapped) ----

static PyObject *create_module(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  const char *path;
  int is_mapped = 0;
  if (!PyArg_ParseTuple(arguments, "y|p", &path, &is_mapped)) return NULL;
  ey_py_module_t *module = ey_py_allocate(type);
  if (!module) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status =
      (is_mapped ? ey_module_map : ey_module_load)(path, (ey_allocator_t){0}, &module->handle);
  PyEval_RestoreThread(thread);
  if (!status) return &module->base;
  Py_DECREF(&module->base);
  return ey_py_raise(status);
}

static void destroy_module(ey_py_module_t *module) {
  ey_module_release(module->handle);
  ey_heap_trim();
  ey_py_free(module);
}

static PyObject *describe_ports(const ey_port_t *const *ports, size_t count) {
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < count; i++) {
    const ey_port_t *port = ports[i];
    PyObject *names = PyList_New(0);
    for (size_t axis = 0; names && axis < port->rank; axis++)
      ey_py_append(&names, PyUnicode_FromString(port->size_names[axis]));
    ey_py_append(&list, Py_BuildValue("siNN", port->name, (int)port->dtype,
                                      ey_py_shape(port->rank, port->shape), names));
  }
  return list;
}

static PyObject *module_functions(PyObject *object, PyObject *nothing) {
  (void)nothing;
  const ey_module_t *module = ((ey_py_module_t *)object)->handle;
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < ey_module_function_count(module); i++) {
    const ey_function_t *function = ey_module_function(module, i);
    ey_py_append(&list, Py_BuildValue("sNN", function->name,
                                      describe_ports(function->inputs, function->input_count),
                                      describe_ports(function->outputs, function->output_count)));
  }
  return list;
}

static PyObject *module_find(PyObject *module, PyObject *arguments) {
  const char *name;
  const ey_function_t *function;
  if (!PyArg_ParseTuple(arguments, "z", &name)) return NULL;
  ey_status_t status = ey_module_find_function(((ey_py_module_t *)module)->handle, name, &function);
  return status ? ey_py_raise(status) : PyUnicode_FromString(function->name);
}

// The module's bytes outlast the file that they came from, so they are what is saved.
static PyObject *module_save(PyObject *module, PyObject *arguments) {
  const char *path;
  if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
  const ey_mapped_file_t *file = &((ey_py_module_t *)module)->handle->file;
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status = ey_file_replace(path, file->data, file->size);
  PyEval_RestoreThread(thread);
  return status ? ey_py_raise(status) : Py_NewRef(Py_None);
}

static PyObject *module_bytes(PyObject *module, PyObject *nothing) {
  (void)nothing;
  const ey_mapped_file_t *file = &((ey_py_module_t *)module)->handle->file;
  return PyBytes_FromStringAndSize((const char *)file->data, (Py_ssize_t)file->size);
}

static PyMethodDef module_methods[] = {{"to_bytes", module_bytes, METH_NOARGS},
                                       {"functions", module_functions, METH_NOARGS},
                                       {"find", module_find, METH_VARARGS},
                                       {"save", module_save, METH_VARARGS},
                                       {0}};
static PyType_Slot module_slots[] = {{Py_tp_new, create_module},
                                     {Py_tp_dealloc, destroy_module},
                                     {Py_tp_methods, module_methods},
                                     {0}};
PyType_Spec ey_py_module_spec = {"eyrie._native.Module", sizeof(ey_py_module_t), 0,
                                 Py_TPFLAGS_DEFAULT, module_slots};

// ---- read_parameters([(scope, path)], is_mapped) ----

static void release_parameters(PyObject *capsule) {
  ey_parameters_release(PyCapsule_GetPointer(capsule, "eyrie.parameters"));
}

PyObject *ey_py_new_parameters(ey_parameters_t **out) {
  if (!ey_py_check(ey_parameters_create(EY_SYSTEM_HEAP, out))) return NULL;
  PyObject *capsule = PyCapsule_New(*out, "eyrie.parameters", release_parameters);
  if (!capsule) ey_parameters_release(*out);
  return capsule;
}

static bool add_parameter_file(ey_parameters_t *parameters, PyObject *file, uint32_t flags) {
  const char *scope, *path;
  if (!PyArg_ParseTuple(file, "sy", &scope, &path)) return false;
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status = ey_parameters_add_file(parameters, scope, path, flags);
  PyEval_RestoreThread(thread);
  return ey_py_check(status);
}

PyObject *ey_py_read_parameters(PyObject *module, PyObject *arguments) {
  (void)module;
  PyObject *files;
  int is_mapped;
  if (!PyArg_ParseTuple(arguments, "O!p", &PyTuple_Type, &files, &is_mapped)) return NULL;
  ey_parameters_t *parameters;
  PyObject *capsule = ey_py_new_parameters(&parameters);
  for (Py_ssize_t i = 0; capsule && i < PyTuple_Size(files); i++) {
    uint32_t flags = is_mapped ? EY_PARAMETERS_MAP : 0;
    if (!add_parameter_file(parameters, PyTuple_GetItem(files, i), flags)) Py_CLEAR(capsule);
  }
  return capsule;
}

bool ey_py_parameter_source(PyObject *parameters, ey_parameter_source_t *out) {
  ey_parameters_t *set =
      parameters == Py_None ? NULL : PyCapsule_GetPointer(parameters, "eyrie.parameters");
  *out = set ? ey_parameters_source(set) : (ey_parameter_source_t){0};
  return set || parameters == Py_None;
}

// ---- Session(module, device, parameters or None, host function names, call_host) ----

static ey_host_function_t *list_host_functions(ey_py_session_t *session, PyObject *names) {
  ey_host_function_t *functions = PyMem_Calloc((size_t)PyTuple_Size(names) + 1, sizeof *functions);
  if (!functions) PyErr_NoMemory();
  for (Py_ssize_t i = 0; functions && i < PyTuple_Size(names); i++) {
    functions[i] = (ey_host_function_t){NULL, ey_py_call_host, session};
    if (PyArg_Parse(PyTuple_GetItem(names, i), "s", &functions[i].name)) continue;
    PyMem_Free(functions);
    return NULL;
  }
  return functions;
}

typedef struct {
  ey_py_task_t task;
  ey_session_options_t options;
} opening_t;

static ey_status_t run_opening(ey_py_task_t *task) {
  ey_py_session_t *session = task->session;
  return ey_session_create(session->module->handle, session->device->handle,
                           &((opening_t *)task)->options, &session->handle);
}

static bool open_session(ey_py_session_t *session, PyObject *parameters, PyObject *names) {
  ey_host_function_t *functions = list_host_functions(session, names);
  opening_t opening = {{session, run_opening},
                       {sizeof opening.options, functions, (size_t)PyTuple_Size(names),
                        .should_cancel = ey_py_should_cancel, session}};
  bool is_open = functions && ey_py_parameter_source(parameters, &opening.options.parameters) &&
                 ey_py_run_task(&opening.task);
  PyMem_Free(functions);
  return is_open;
}

static PyObject *create_session(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  PyObject *module, *device, *parameters, *names, *call_host;
  if (!PyArg_ParseTuple(arguments, "O!O!OO!O", ey_py.module_type, &module, ey_py.device_type,
                        &device, &parameters, &PyTuple_Type, &names, &call_host))
    return NULL;
  ey_py_session_t *session = ey_py_allocate(type);
  if (!session) return NULL;
  ey_py_open_queue(&session->queue);
  session->module = (ey_py_module_t *)Py_NewRef(module);
  session->device = (ey_py_device_t *)Py_NewRef(device);
  session->call_host = Py_NewRef(call_host);
  if (open_session(session, parameters, names)) return &session->base;
  Py_DECREF(&session->base);
  return NULL;
}

// A host function may well refer to the model that calls it.
static int traverse_session(ey_py_session_t *session, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(&session->base));
  Py_VISIT(session->call_host);
  return 0;
}

static void destroy_session(ey_py_session_t *session) {
  PyObject_GC_UnTrack(session);
  ey_py_close_queue(&session->queue);
  ey_session_release(session->handle);
  Py_DECREF(session->call_host);
  Py_DECREF(&session->module->base);
  Py_DECREF(&session->device->base);
  ey_py_free(session);
}

static PyMethodDef session_methods[] = {
    {"call", (PyCFunction)(void (*)(void))ey_py_session_call, METH_FASTCALL},
    {"start", (PyCFunction)(void (*)(void))ey_py_session_start, METH_FASTCALL},
    {"read_state", ey_py_session_read_state, METH_NOARGS},
    {"write_state", ey_py_session_write_state, METH_O},
    {0}};
static PyType_Slot session_slots[] = {{Py_tp_new, create_session},
                                      {Py_tp_traverse, traverse_session},
                                      {Py_tp_dealloc, destroy_session},
                                      {Py_tp_methods, session_methods},
                                      {0}};
PyType_Spec ey_py_session_spec = {"eyrie._native.Session", sizeof(ey_py_session_t), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, session_slots};
