// Passes arrays to the runtime and results back, with no copy where that is safe.
#include "native.h"
#include "runtime/vm/tensor.h"

// ---- Inputs ----

static bool has_format(const Py_buffer *view, ey_dtype_t dtype) {
  static const char *const letters[EY_DTYPE_COUNT] = {
      [EY_BOOL] = "?", [EY_I8] = "b",  [EY_I16] = "h", [EY_I32] = "il",
      [EY_I64] = "lq", [EY_U8] = "B",  [EY_U16] = "H", [EY_U32] = "IL",
      [EY_U64] = "LQ", [EY_F16] = "e", [EY_F32] = "f", [EY_F64] = "d"};
  // NumPy marks an array that is not aligned with `=`.
  const char *format = view->format ? view->format + (view->format[0] == '=') : "";
  return letters[dtype] && format[0] && !format[1] && strchr(letters[dtype], format[0]) &&
         view->itemsize * 8 == ey_dtype_bits(dtype);
}

// The common case, which runs no Python code: a dense NumPy array of the very type that is wanted.
static bool view_as_is(PyObject *value, ey_dtype_t dtype, Py_buffer *view) {
  if ((PyObject *)Py_TYPE(value) != ey_py.array_type) return false;
  if (PyObject_GetBuffer(value, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
    PyErr_Clear();
    return false;
  }
  if (view->ndim <= EY_MAX_RANK && has_format(view, dtype)) return true;
  PyBuffer_Release(view);
  return false;
}

static ey_status_t wrap_device_memory(ey_device_t *device, ey_dtype_t dtype, size_t rank,
                                      const int64_t *shape, uint64_t address, ey_tensor_t **out) {
  size_t size;
  ey_buffer_t *buffer;
  EY_TRY(ey_shape_measure(dtype, rank, shape, &size));
  EY_TRY(ey_buffer_wrap(device, EY_BUFFER_BORROWED, NULL, size, (ey_cleanup_t){0}, &buffer));
  buffer->kind = EY_MEMORY_DEVICE;
  buffer->memory.address = address;
  ey_status_t status = ey_tensor_from_buffer(buffer, dtype, rank, shape, out);
  ey_buffer_release(buffer);
  return status;
}

// Weights that are mapped from a safetensors file may start at any byte. These processors load them
// as they lie, which spares a copy at each call.
static ey_status_t wrap_host_memory(ey_device_t *device, ey_dtype_t dtype, size_t rank,
                                    const int64_t *shape, const Py_buffer *view,
                                    ey_tensor_t **out) {
#if defined(__x86_64__) || defined(__aarch64__)
  if (view->len && device->driver.flags & EY_DRIVER_HOST_MEMORY) {
    ey_buffer_t *buffer;
    EY_TRY(ey_buffer_wrap(device, EY_BUFFER_BORROWED, view->buf, (size_t)view->len,
                          (ey_cleanup_t){0}, &buffer));
    ey_status_t status = ey_tensor_from_buffer(buffer, dtype, rank, shape, out);
    ey_buffer_release(buffer);
    return status;
  }
#endif
  return ey_tensor_wrap(device, dtype, rank, shape, view->buf, out);
}

// `memory` is a buffer on the host, or the address of one on the device.
static bool borrow_converted(ey_py_device_t *device, PyObject *value, const ey_port_t *port,
                             ey_py_loan_t *loan, ey_tensor_t **out) {
  PyObject *memory, *sizes, *owner;
  int dtype, rank;
  int64_t shape[EY_MAX_RANK];
  loan->owner = PyObject_CallFunction(ey_py.convert_input, "OsiO", value, port->name,
                                      (int)port->dtype, device);
  if (!loan->owner ||
      !PyArg_ParseTuple(loan->owner, "OiOOL", &memory, &dtype, &sizes, &owner, &loan->stream) ||
      (rank = ey_py_read_shape(sizes, shape)) < 0)
    return false;
  if ((loan->is_on_device = PyLong_Check(memory)))
    return ey_py_check(wrap_device_memory(device->handle, (ey_dtype_t)dtype, (size_t)rank, shape,
                                          PyLong_AsUnsignedLongLongMask(memory), out));
  if (PyObject_GetBuffer(memory, &loan->view, PyBUF_SIMPLE)) return false;
  return ey_py_check(
      wrap_host_memory(device->handle, (ey_dtype_t)dtype, (size_t)rank, shape, &loan->view, out));
}

bool ey_py_borrow(ey_py_device_t *device, PyObject *value, const ey_port_t *port,
                  ey_py_loan_t *loan, ey_tensor_t **out) {
  ey_py_device_view_t view;
  if (ey_py_view_on_device(device, value, port->dtype, &view)) {
    *loan = (ey_py_loan_t){.owner = Py_NewRef(value), .is_on_device = true, .stream = view.stream};
    return ey_py_check(
        wrap_device_memory(device->handle, port->dtype, view.rank, view.shape, view.address, out));
  }
  if (!view_as_is(value, port->dtype, &loan->view))
    return borrow_converted(device, value, port, loan, out);
  int64_t shape[EY_MAX_RANK];
  for (int i = 0; i < loan->view.ndim; i++) shape[i] = loan->view.shape[i];
  return ey_py_check(wrap_host_memory(device->handle, port->dtype, (size_t)loan->view.ndim, shape,
                                      &loan->view, out));
}

void ey_py_end_loan(ey_py_loan_t *loan) {
  if (loan->view.obj) PyBuffer_Release(&loan->view);
  Py_CLEAR(loan->owner);
}

// ---- Results ----

typedef struct {
  PyObject base;
  ey_tensor_t *handle;
} tensor_t;

static void destroy_tensor(tensor_t *tensor) {
  ey_tensor_release(tensor->handle);
  ey_py_free(tensor);
}

static ey_status_t map_tensor(ey_tensor_t *tensor, const void **data) {
  if (tensor->buffer->memory.host) return ey_tensor_map(tensor, data);
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status = ey_tensor_map(tensor, data);
  PyEval_RestoreThread(thread);
  return status;
}

// A result may be a constant of the module, the session's state, or another result too. Only
// memory that nothing else can see may be handed out for writing.
static bool is_private(const ey_tensor_t *tensor) {
  return tensor->buffer->origin == EY_BUFFER_ALLOCATED && tensor->buffer->references == 1;
}

static int lend_tensor(tensor_t *tensor, Py_buffer *view, int flags) {
  const void *data;
  view->obj = NULL;
  if (!ey_py_check(map_tensor(tensor->handle, &data))) return -1;
  bool is_read_only = tensor->handle->buffer->memory.host && !is_private(tensor->handle);
  return PyBuffer_FillInfo(view, &tensor->base, (void *)data, (Py_ssize_t)tensor->handle->byte_size,
                           is_read_only, flags);
}

static PyObject *describe_tensor(PyObject *object, PyObject *nothing) {
  (void)nothing;
  const ey_tensor_t *tensor = ((tensor_t *)object)->handle;
  return Py_BuildValue("KiNN", (unsigned long long)tensor->buffer->memory.address,
                       (int)tensor->dtype, ey_py_shape(tensor->rank, tensor->shape),
                       PyBool_FromLong(is_private(tensor)));
}

static PyMethodDef tensor_methods[] = {{"describe", describe_tensor, METH_NOARGS}, {0}};
static PyType_Slot tensor_slots[] = {{Py_tp_dealloc, destroy_tensor},
                                     {Py_bf_getbuffer, lend_tensor},
                                     {Py_tp_methods, tensor_methods},
                                     {0}};
PyType_Spec ey_py_tensor_spec = {"eyrie._native.Tensor", sizeof(tensor_t), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                 tensor_slots};

static PyObject *as_array(PyObject *object, const ey_tensor_t *tensor) {
  PyObject *shape = ey_py_shape(tensor->rank, tensor->shape);
  PyObject *dtype = PyTuple_GetItem(ey_py.array_dtypes, tensor->dtype), *array = NULL;
  bool is_shared = tensor->buffer->memory.host && !is_private(tensor);
  PyObject *memory = is_shared ? PyByteArray_FromObject(object) : Py_NewRef(object);
  if (shape && dtype && memory)
    array = dtype == Py_None
                ? PyObject_CallFunction(ey_py.convert_result, "OiO", memory, tensor->dtype, shape)
                : PyObject_CallFunctionObjArgs(ey_py.array_type, shape, dtype, memory, NULL);
  Py_XDECREF(shape);
  Py_XDECREF(memory);
  return array;
}

PyObject *ey_py_result(ey_tensor_t *tensor, bool stays_on_device) {
  tensor_t *object = ey_py_allocate(ey_py.tensor_type);
  if (!object) {
    ey_tensor_release(tensor);
    return NULL;
  }
  object->handle = tensor;
  if (stays_on_device) return &object->base;
  PyObject *array = as_array(&object->base, tensor);
  Py_DECREF(&object->base);
  return array;
}
