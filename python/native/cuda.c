// What the package needs of a CUDA device: memory of its own, copies, and order among streams.
#include "native.h"
#include "runtime/drivers/cuda/streams.h"
#include "runtime/vm/tensor.h"

static ey_device_t *handle_of(PyObject *device) { return ((ey_py_device_t *)device)->handle; }

// order_stream(stream, stream_waits)
PyObject *ey_py_device_order_stream(PyObject *device, PyObject *arguments) {
  unsigned long long stream;
  int stream_waits;
  if (!PyArg_ParseTuple(arguments, "Kp", &stream, &stream_waits)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status = ey_cuda_order_stream(handle_of(device), stream, stream_waits);
  PyEval_RestoreThread(thread);
  return ey_py_check(status) ? Py_NewRef(Py_None) : NULL;
}

// copy(target's address, source's address, bytes)
PyObject *ey_py_device_copy(PyObject *device, PyObject *arguments) {
  unsigned long long target, source, size;
  if (!PyArg_ParseTuple(arguments, "KKK", &target, &source, &size)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status = ey_cuda_copy(handle_of(device), target, source, size);
  PyEval_RestoreThread(thread);
  return ey_py_check(status) ? Py_NewRef(Py_None) : NULL;
}

// allocate(bytes) gives a Tensor of that many, which are not yet written.
PyObject *ey_py_device_allocate(PyObject *device, PyObject *arguments) {
  long long size;
  if (!PyArg_ParseTuple(arguments, "L", &size)) return NULL;
  ey_buffer_t *buffer;
  ey_tensor_t *tensor = NULL;
  ey_status_t status =
      ey_buffer_allocate(handle_of(device), EY_MEMORY_DEVICE, (uint64_t)size, &buffer);
  if (!status) status = ey_tensor_from_buffer(buffer, EY_U8, 1, &(int64_t){size}, &tensor);
  ey_buffer_release(buffer);
  return ey_py_check(status) ? ey_py_result(tensor, true) : NULL;
}
