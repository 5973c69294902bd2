// The DLPack protocol. Both forms of capsule are read; the unversioned one, which all accept, is
// made. PyTorch's CUDA tensors are read through DLPack's table of C functions, which takes no
// Python code.
#include "native.h"

static const char capsule_name[] = "dltensor", versioned_capsule_name[] = "dltensor_versioned";

// The layout of DLPack's DLTensor.
typedef struct {
  void *data;
  int32_t device_type, device_number;
  int32_t rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  int64_t *shape;
  int64_t *strides;  // in elements; NULL if dense
  uint64_t byte_offset;
} tensor_t;

// The layout of DLManagedTensor.
typedef struct managed_tensor {
  tensor_t tensor;
  void *owner;
  void (*delete)(struct managed_tensor *tensor);
} managed_tensor_t;

// The layout of DLManagedTensorVersioned.
typedef struct {
  uint32_t major_version, minor_version;
  void *owner;
  void (*delete)(void *tensor);
  uint64_t flags;
  tensor_t tensor;
} versioned_tensor_t;

static const tensor_t *open_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, capsule_name)) return PyCapsule_GetPointer(capsule, capsule_name);
  if (!PyCapsule_IsValid(capsule, versioned_capsule_name)) {
    ey_py_raise(ey_status_make(EY_INVALID_ARGUMENT, "it is no DLPack capsule, or a used one"));
    return NULL;
  }
  const versioned_tensor_t *versioned = PyCapsule_GetPointer(capsule, versioned_capsule_name);
  if (versioned->major_version == 1) return &versioned->tensor;
  ey_py_raise(ey_status_make(EY_INVALID_ARGUMENT, "DLPack %u is not supported, only DLPack 1",
                             versioned->major_version));
  return NULL;
}

// Gives (address, (device type, number), (type code, bits, lanes), shape, strides or None). The
// capsule is left unconsumed, so the memory lives exactly as long as it does.
PyObject *ey_py_read_dlpack(PyObject *module, PyObject *capsule) {
  (void)module;
  const tensor_t *tensor = open_capsule(capsule);
  if (!tensor) return NULL;
  size_t rank = (size_t)tensor->rank;
  return Py_BuildValue("K(ii)(iii)NN",
                       (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                       tensor->device_type, tensor->device_number, tensor->type_code,
                       tensor->type_bits, tensor->type_lanes, ey_py_shape(rank, tensor->shape),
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
  managed_tensor_t *managed = calloc(1, sizeof *managed + EY_MAX_RANK * sizeof(int64_t));
  if (!managed) return PyErr_NoMemory();
  managed->delete = delete_tensor;
  tensor_t *tensor = &managed->tensor;
  tensor->shape = (int64_t *)(managed + 1);
  PyObject *owner, *shape, *capsule = NULL;
  unsigned long long address;
  if (PyArg_ParseTuple(arguments, "OK(ii)(bbH)O", &owner, &address, &tensor->device_type,
                       &tensor->device_number, &tensor->type_code, &tensor->type_bits,
                       &tensor->type_lanes, &shape) &&
      (tensor->rank = ey_py_read_shape(shape, tensor->shape)) >= 0) {
    tensor->data = (void *)(uintptr_t)address;
    managed->owner = Py_NewRef(owner);
    capsule = PyCapsule_New(managed, capsule_name, destroy_capsule);
  }
  if (!capsule) delete_tensor(managed);
  return capsule;
}

// ---- The table of C functions ----

enum { CUDA_DEVICE = 2, LEGACY_STREAM = 1, KERNEL_ALIGNMENT = 16 };
enum { SIGNED_CODE, UNSIGNED_CODE, FLOAT_CODE, BFLOAT_CODE = 4, BOOL_CODE = 6 };

// The layout of DLPackExchangeAPI. Its functions give 0, or set an exception.
struct ey_py_exchange {
  uint32_t major_version, minor_version;
  void *older_table, *unused_functions[3];
  int (*view)(PyObject *value, tensor_t *out);  // may be NULL
  int (*current_stream)(int32_t device_type, int32_t device_number, void **out);
};

// accept_tensors(type, the capsule of its table, the device's number)
PyObject *ey_py_device_accept_tensors(PyObject *object, PyObject *arguments) {
  ey_py_device_t *device = (ey_py_device_t *)object;
  PyObject *type, *capsule;
  if (!PyArg_ParseTuple(arguments, "OOi", &type, &capsule, &device->cuda_number)) return NULL;
  const struct ey_py_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  if (!exchange) return NULL;
  if (exchange->major_version == 1 && exchange->view && !device->tensor_type) {
    device->tensor_type = Py_NewRef(type);  // a table lasts as long as the process
    device->exchange = exchange;
  }
  Py_RETURN_NONE;
}

static bool has_type(const tensor_t *tensor, ey_dtype_t dtype) {
  int code = dtype == EY_BOOL                                           ? BOOL_CODE
             : dtype == EY_BF16                                         ? BFLOAT_CODE
             : dtype == EY_F16 || dtype == EY_F32 || dtype == EY_F64    ? FLOAT_CODE
             : !ey_dtype_is_integer(dtype) || ey_dtype_is_packed(dtype) ? -1
             : ey_dtype_is_signed(dtype)                                ? SIGNED_CODE
                                                                        : UNSIGNED_CODE;
  return tensor->type_code == code && tensor->type_bits == 8 * ey_dtype_bytes(dtype, 1) &&
         tensor->type_lanes == 1;
}

static bool is_dense(const tensor_t *tensor) {
  int64_t expected = 1;
  for (int i = tensor->rank - 1; tensor->strides && i >= 0; expected *= tensor->shape[i--])
    if (tensor->shape[i] != 1 && tensor->strides[i] != expected) return false;
  return true;
}

// PyTorch may have put off negating a tensor, which DLPack has no way to say.
static bool is_up_to_date(PyObject *value) {
  static PyObject *name;
  if (!name) name = PyUnicode_InternFromString("is_neg");
  PyObject *answer = name ? PyObject_CallMethodObjArgs(value, name, NULL) : NULL;
  bool is_plain = answer == Py_False;
  Py_XDECREF(answer);
  return is_plain;
}

bool ey_py_view_on_device(const ey_py_device_t *device, PyObject *value, ey_dtype_t dtype,
                          ey_py_device_view_t *view) {
  if ((PyObject *)Py_TYPE(value) != device->tensor_type) return false;
  tensor_t tensor;
  void *stream;
  bool suits = !device->exchange->view(value, &tensor) && tensor.device_type == CUDA_DEVICE &&
               tensor.device_number == device->cuda_number && tensor.data &&
               tensor.rank <= EY_MAX_RANK && has_type(&tensor, dtype) && is_dense(&tensor) &&
               is_up_to_date(value) &&
               !device->exchange->current_stream(CUDA_DEVICE, device->cuda_number, &stream);
  PyErr_Clear();
  if (!suits) return false;
  *view =
      (ey_py_device_view_t){(uintptr_t)tensor.data + tensor.byte_offset, (size_t)tensor.rank,
                            tensor.shape, stream ? (long long)(uintptr_t)stream : LEGACY_STREAM};
  return view->address % KERNEL_ALIGNMENT == 0;
}
