// Calls of a module's functions: `Session.call` waits, and `Session.start` gives a `Call`.
#include "native.h"
#include "runtime/hal/threading.h"

typedef struct {
  ey_py_session_t *session;
  const ey_function_t *function;
  ey_py_loan_t *loans;  // one allocation with the two arrays below
  ey_tensor_t **inputs, **outputs;
} frame_t;

static void close_frame(frame_t *frame) {
  if (!frame->loans) return;
  for (size_t i = 0; i < frame->function->output_count; i++) ey_tensor_release(frame->outputs[i]);
  for (size_t i = 0; i < frame->function->input_count; i++) {
    ey_tensor_release(frame->inputs[i]);
    ey_py_end_loan(&frame->loans[i]);
  }
  PyMem_Free(frame->loans);
  frame->loans = NULL;
}

// The arguments are the function's index and a tuple of its inputs.
static const ey_function_t *find_function(ey_py_session_t *session, PyObject *const *arguments,
                                          Py_ssize_t count) {
  const ey_function_t *function =
      count == 2 ? ey_module_function(session->module->handle, PyLong_AsSize_t(arguments[0]))
                 : NULL;
  if (!function || PyTuple_Size(arguments[1]) != (Py_ssize_t)function->input_count) {
    PyErr_SetString(PyExc_TypeError, "expected a function's index and a tuple of its inputs");
    return NULL;
  }
  if (!ey_py_is_serving(session)) return function;
  ey_py_raise(ey_status_make(EY_FAILED_PRECONDITION,
                             "a host function cannot call the model that is calling it"));
  return NULL;
}

// Close the frame whether or not this succeeds.
static bool open_frame(frame_t *frame, PyObject *session, PyObject *const *arguments,
                       Py_ssize_t count) {
  frame->session = (ey_py_session_t *)session;
  const ey_function_t *function = frame->function = find_function(frame->session, arguments, count);
  if (!function) return false;
  size_t input_count = function->input_count;
  frame->loans = PyMem_Calloc(1, input_count * sizeof *frame->loans +
                                     (input_count + function->output_count) * sizeof(void *));
  if (!frame->loans) return PyErr_NoMemory() != NULL;
  frame->inputs = (ey_tensor_t **)(frame->loans + input_count);
  frame->outputs = frame->inputs + input_count;
  for (size_t i = 0; i < input_count; i++)
    if (!ey_py_borrow(frame->session->device, PyTuple_GetItem(arguments[1], (Py_ssize_t)i),
                      function->inputs[i], &frame->loans[i], &frame->inputs[i]))
      return false;
  return true;
}

static PyObject *take_results(frame_t *frame) {
  bool stay_on_device = false;
  for (size_t i = 0; i < frame->function->input_count; i++)
    stay_on_device |= frame->loans[i].is_on_device;
  PyObject *results = PyTuple_New((Py_ssize_t)frame->function->output_count);
  for (size_t i = 0; results && i < frame->function->output_count; i++) {
    PyObject *result = ey_py_result(frame->outputs[i], stay_on_device);
    frame->outputs[i] = NULL;
    if (!result || PyTuple_SetItem(results, (Py_ssize_t)i, result)) Py_CLEAR(results);
  }
  return results;
}

// With no fence to signal, waits for the results.
static ey_status_t run_frame(const frame_t *frame, const ey_fence_t *signal) {
  ey_py_session_t *session = frame->session;
  const ey_function_t *function = frame->function;
  PyThreadState *thread = PyEval_SaveThread();
  pthread_mutex_lock(&session->lock);
  ey_status_t status =
      signal
          ? ey_session_call_async(session->handle, function, frame->inputs, function->input_count,
                                  frame->outputs, function->output_count, NULL, signal)
          : ey_session_call(session->handle, function, frame->inputs, function->input_count,
                            frame->outputs, function->output_count);
  pthread_mutex_unlock(&session->lock);
  PyEval_RestoreThread(thread);
  return status;
}

PyObject *ey_py_session_call(PyObject *session, PyObject *const *arguments, Py_ssize_t count) {
  frame_t frame = {0};
  PyObject *results = NULL;
  if (open_frame(&frame, session, arguments, count)) {
    ey_status_t status = run_frame(&frame, NULL);
    results = status ? ey_py_raise_from_session(frame.session, status) : take_results(&frame);
  }
  close_frame(&frame);
  return results;
}

// ---- Calls in flight ----

typedef struct {
  PyObject base;
  PyObject *session;
  frame_t frame;
  ey_fence_t *done;
  uint32_t generation;  // of the process that started the work, or 0
} call_t;

static ey_status_t wait_without_gil(const call_t *call, uint64_t timeout_ns) {
  PyThreadState *thread = PyEval_SaveThread();
  ey_status_t status = ey_fence_wait(call->done, timeout_ns);
  PyEval_RestoreThread(thread);
  return status;
}

static void destroy_call(call_t *call) {
  // Until it ends, the work reads the caller's arrays.
  if (call->generation == ey_process_generation())
    ey_status_free(wait_without_gil(call, EY_FOREVER));
  close_frame(&call->frame);
  ey_fence_release(call->done);
  Py_DECREF(call->session);
  ey_py_free(call);
}

static ey_status_t start_call(call_t *call) {
  ey_semaphore_t *semaphore;
  EY_TRY(ey_fence_create((ey_allocator_t){0}, &call->done));
  EY_TRY(ey_semaphore_create(call->frame.session->device->handle, 0, &semaphore));
  ey_status_t status = ey_fence_insert(call->done, semaphore, 1);
  ey_semaphore_release(semaphore);
  if (status) return status;
  call->generation = ey_process_generation();
  ey_status_free(run_frame(&call->frame, call->done));  // any failure also fails the fence
  return NULL;
}

PyObject *ey_py_session_start(PyObject *session, PyObject *const *arguments, Py_ssize_t count) {
  call_t *call = ey_py_allocate(ey_py.call_type);
  if (!call) return NULL;
  call->session = Py_NewRef(session);
  if (open_frame(&call->frame, session, arguments, count)) {
    ey_status_t status = start_call(call);
    if (!status) return &call->base;
    ey_py_raise(status);
  }
  Py_DECREF(&call->base);
  return NULL;
}

// wait(nanoseconds) tells whether the call has ended, well or badly.
static PyObject *wait_for_call(PyObject *object, PyObject *timeout) {
  call_t *call = (call_t *)object;
  uint64_t timeout_ns = PyLong_AsUnsignedLongLong(timeout);
  if (PyErr_Occurred()) return NULL;
  ey_status_free(wait_without_gil(call, timeout_ns));
  ey_status_t status = ey_fence_query(call->done);
  bool has_ended = ey_status_code(status) != EY_DEFERRED;
  ey_status_free(status);
  return PyBool_FromLong(has_ended);
}

// Gives the results of a call that has ended, once.
static PyObject *finish_call(PyObject *object, PyObject *nothing) {
  (void)nothing;
  call_t *call = (call_t *)object;
  ey_status_t status = ey_fence_query(call->done);
  if (status) return ey_py_raise_from_session(call->frame.session, status);
  frame_t frame = call->frame;
  if (!frame.loans) return PyErr_Format(PyExc_RuntimeError, "the results were already taken");
  call->frame.loans = NULL;
  PyObject *results = take_results(&frame);
  close_frame(&frame);
  return results;
}

static PyMethodDef call_methods[] = {
    {"wait", wait_for_call, METH_O}, {"finish", finish_call, METH_NOARGS}, {0}};
static PyType_Slot call_slots[] = {
    {Py_tp_dealloc, destroy_call}, {Py_tp_methods, call_methods}, {0}};
PyType_Spec ey_py_call_spec = {"eyrie._native.Call", sizeof(call_t), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, call_slots};
