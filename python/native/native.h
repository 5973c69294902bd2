// What the files of the extension module `eyrie._native` share. A function needs the GIL unless its
// comment says otherwise.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/os/fork.h"
#include "base/os/pages.h"
#include "base/status.h"
#include "eyrie/hal.h"
#include "eyrie/parameters.h"
#include "objects.h"

// The module's types, and the parts of the package that are written in Python.
typedef struct {
  PyObject *device_type, *module_type, *session_type, *tensor_type, *call_type;
  PyObject *array_type;     // numpy.ndarray
  PyObject *array_dtypes;   // by ey_dtype_t: NumPy's type, or None if `convert_result` is needed
  PyObject *convert_input;  // (value, name, dtype, device) -> (memory, dtype, shape, owner, stream)
  PyObject *convert_result;  // (tensor, dtype, shape) -> array
  PyObject *make_error;      // (code's name, message) -> exception
} ey_py_globals_t;

extern ey_py_globals_t ey_py;
extern PyType_Spec ey_py_device_spec, ey_py_module_spec, ey_py_session_spec, ey_py_tensor_spec,
    ey_py_call_spec;

typedef struct {
  PyObject base;
  ey_device_t *handle;
  // Set by `accept_tensors`: a type whose CUDA tensors are read through its table of C functions.
  PyObject *tensor_type;
  const struct ey_py_exchange *exchange;
  int cuda_number;
} ey_py_device_t;

typedef struct {
  PyObject base;
  ey_module_t *handle;
} ey_py_module_t;

// One use of a session. The caller fills in the first two fields, and zeroes the rest.
typedef struct ey_py_task {
  struct ey_py_session *session;
  ey_status_t (*run)(struct ey_py_task *task);  // called without the GIL
  ey_status_t status;
  PyObject *host_error;  // what a host function raised, until it has been reported
  struct ey_py_task *previous, *next, *outer;
  bool is_in_background, has_started, has_ended;
  atomic_bool is_cancelled;
} ey_py_task_t;

typedef struct {
  ey_mutex_t lock;  // its holder never waits for the GIL
  ey_condition_t changed;
  ey_fork_guard_t fork_guard;
  ey_py_task_t *first, *last;
  ey_thread_t thread;
  bool is_closing;
} ey_py_queue_t;

typedef struct ey_py_session {
  PyObject base;
  ey_session_t *handle;
  ey_py_module_t *module;
  ey_py_device_t *device;
  ey_py_queue_t queue;
  PyObject *call_host;  // (name, attributes, inputs, output types) -> each output's bytes
} ey_py_session_t;

// Raises the exception for a failure, which it frees, and tells whether there was none.
bool ey_py_check(ey_status_t status);
// Raises the failure of a task that has ended, with what a host function raised as the cause.
PyObject *ey_py_raise_from_task(ey_py_task_t *task);
// A zeroed instance, and the last step of its destructor.
void *ey_py_allocate(void *type);
void ey_py_free(void *object);
PyObject *ey_py_shape(size_t rank, const int64_t *shape);
// Reads a tuple of at most EY_MAX_RANK sizes. Returns the rank, or -1 with an exception.
int ey_py_read_shape(PyObject *tuple, int64_t *shape);

// What keeps the memory of an input alive. A zeroed value holds nothing.
typedef struct {
  Py_buffer view;
  PyObject *owner;
  bool is_on_device;
  // The CUDA stream that orders its use, if any. Otherwise -1 if the device's own order does, and
  // 0 if it is safe only until the call returns.
  long long stream;
} ey_py_loan_t;

// Makes a tensor over `value`, or returns false with an exception. End the loan either way.
bool ey_py_borrow(ey_py_device_t *device, PyObject *value, const ey_port_t *port,
                  ey_py_loan_t *loan, ey_tensor_t **out);
void ey_py_end_loan(ey_py_loan_t *loan);
// Consumes `tensor`, and gives an array or, if it is to stay on the device, a `Tensor`.
PyObject *ey_py_result(ey_tensor_t *tensor, bool stays_on_device);

// A tensor in a CUDA device's memory, and the stream that orders its use.
typedef struct {
  uint64_t address;
  size_t rank;
  const int64_t *shape;
  long long stream;
} ey_py_device_view_t;

// False, with no exception, unless `value` is a tensor that the device accepts, and kernels can
// read it as it lies. The view lasts as long as the tensor is unchanged.
bool ey_py_view_on_device(const ey_py_device_t *device, PyObject *value, ey_dtype_t dtype,
                          ey_py_device_view_t *view);

// These are the methods of a CUDA device.
PyObject *ey_py_device_accept_tensors(PyObject *device, PyObject *arguments);
PyObject *ey_py_device_order_stream(PyObject *device, PyObject *arguments);
PyObject *ey_py_device_copy(PyObject *device, PyObject *arguments);
PyObject *ey_py_device_allocate(PyObject *device, PyObject *arguments);

// The first three of these give false with an exception, which may be a signal handler's.
// Waits until the task is first in the queue, and runs it on this thread.
bool ey_py_run_task(ey_py_task_t *task);
// Queues the task to run in the background. Clear it once it has ended.
bool ey_py_queue_task(ey_py_task_t *task);
// Waits until it has ended, or until the time is up.
bool ey_py_await_task(ey_py_task_t *task, uint64_t timeout_ns);
bool ey_py_has_ended(ey_py_task_t *task);
void ey_py_cancel_task(ey_py_task_t *task);
void ey_py_clear_task(ey_py_task_t *task);
// NULL unless this thread is running a task of the session, or is waiting to.
ey_py_task_t *ey_py_current_task(const ey_py_session_t *session);
void ey_py_open_queue(ey_py_queue_t *queue);
void ey_py_close_queue(ey_py_queue_t *queue);

// `identity` is as in the `threading` module.
void ey_py_set_main_thread(unsigned long identity);
// These two are for a thread without the GIL. The first runs any signal handlers that are due, and
// tells whether one raised; its exception stays set. The second is a session's `should_cancel`.
bool ey_py_is_interrupted(void);
bool ey_py_should_cancel(void *session);

// In Python, parameters are None or a capsule from this, which owns the empty set that it makes.
PyObject *ey_py_new_parameters(ey_parameters_t **out);
bool ey_py_parameter_source(PyObject *parameters, ey_parameter_source_t *out);

ey_status_t ey_py_call_host(void *session, const ey_host_arguments_t *arguments);

PyObject *ey_py_session_call(PyObject *session, PyObject *const *arguments, Py_ssize_t count);
PyObject *ey_py_session_start(PyObject *session, PyObject *const *arguments, Py_ssize_t count);
PyObject *ey_py_read_parameters(PyObject *module, PyObject *arguments);
PyObject *ey_py_session_read_state(PyObject *session, PyObject *nothing);
PyObject *ey_py_session_write_state(PyObject *session, PyObject *globals);
PyObject *ey_py_list_parameters(PyObject *self, PyObject *arguments);
PyObject *ey_py_hold_parameters(PyObject *self, PyObject *list);
PyObject *ey_py_compile(PyObject *module, PyObject *arguments);
PyObject *ey_py_find_external_data(PyObject *module, PyObject *arguments);
PyObject *ey_py_list_aten_operators(PyObject *module, PyObject *unused);
PyObject *ey_py_find_changes(PyObject *module, PyObject *arguments);
PyObject *ey_py_read_dlpack(PyObject *module, PyObject *capsule);
PyObject *ey_py_make_dlpack(PyObject *module, PyObject *arguments);
