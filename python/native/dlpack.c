// Reads and makes the capsules of the DLPack protocol, in the unversioned form that all accept.
#include "native.h"

static const char capsule_name[] = "dltensor";

// The layout of DLPack's DLManagedTensor.
typedef struct managed_tensor {
  void *data;
  int32_t device_type, device_number;
  int32_t rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  int64_t *shape;
  int64_t *strides;  // in elements; NULL if dense
  uint64_t byte_offset;
  void *owner;
  void (*delete)(struct managed_tensor *tensor);
} managed_tensor_t;

// Gives (address, (type code, bits, lanes), shape, strides or None). The capsule is left
// unconsumed, so the memory lives exactly as long as it does.
PyObject *ey_py_read_dlpack(PyObject *module, PyObject *capsule) {
  (void)module;
  const managed_tensor_t *tensor = PyCapsule_GetPointer(capsule, capsule_name);
  if (!tensor) return NULL;
  size_t rank = (size_t)tensor->rank;
  return Py_BuildValue(
      "K(iii)NN", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
      tensor->type_code, tensor->type_bits, tensor->type_lanes, ey_py_shape(rank, tensor->shape),
      tensor->strides ? ey_py_shape(rank, tensor->strides) : Py_NewRef(Py_None));
}

// A consumer may call this on any thread, and even after the interpreter has ended.
static void delete_tensor(managed_tensor_t *tensor) {
  if (Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_XDECREF(tensor->owner);
    PyGILState_Release(state);
  }
  free(tensor);
}

// A consumer renames the capsule when it takes the tensor over.
static void destroy_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, capsule_name))
    delete_tensor(PyCapsule_GetPointer(capsule, capsule_name));
}

// make_dlpack(owner, address, (device type, number), (type code, bits, lanes), shape)
PyObject *ey_py_make_dlpack(PyObject *module, PyObject *arguments) {
  (void)module;
  managed_tensor_t *tensor = calloc(1, sizeof *tensor + EY_MAX_RANK * sizeof *tensor->shape);
  if (!tensor) return PyErr_NoMemory();
  tensor->shape = (int64_t *)(tensor + 1);
  tensor->delete = delete_tensor;
  PyObject *owner, *shape, *capsule = NULL;
  unsigned long long address;
  if (PyArg_ParseTuple(arguments, "OK(ii)(bbH)O", &owner, &address, &tensor->device_type,
                       &tensor->device_number, &tensor->type_code, &tensor->type_bits,
                       &tensor->type_lanes, &shape) &&
      (tensor->rank = ey_py_read_shape(shape, tensor->shape)) >= 0) {
    tensor->data = (void *)(uintptr_t)address;
    tensor->owner = Py_NewRef(owner);
    capsule = PyCapsule_New(tensor, capsule_name, destroy_capsule);
  }
  if (!capsule) delete_tensor(tensor);
  return capsule;
}
