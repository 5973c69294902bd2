// Calls of a module's functions: `Session.call` waits, and `Session.start` gives a `Call`.
#include "native.h"
#include "runtime/drivers/cuda/streams.h"

typedef struct {
  ey_py_task_t task;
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
  return function;
}

static ey_status_t call_frame(const frame_t *frame) {
  const ey_function_t *function = frame->function;
  return ey_session_call(frame->task.session->handle, function, frame->inputs,
                         function->input_count, frame->outputs, function->output_count);
}

// Inputs from PyTorch have the call run on its stream, like one of its own operations.
static ey_status_t run_frame(ey_py_task_t *task) {
  const frame_t *frame = (const frame_t *)task;
  uint64_t stream = 0;
  bool returns_early = !task->is_in_background;
  for (size_t i = 0; i < frame->function->input_count; i++) {
    const ey_py_loan_t *loan = &frame->loans[i];
    if (loan->stream > 0) stream = (uint64_t)loan->stream;
    returns_early &= !loan->is_on_device || loan->stream;
  }
  if (!stream) return call_frame(frame);
  ey_device_t *device = task->session->device->handle;
  ey_status_t status = ey_cuda_borrow_stream(device, stream, returns_early);
  if (!status) status = call_frame(frame);
  return ey_status_join(status, ey_cuda_return_stream(device, stream));
}

// Close the frame whether or not this succeeds.
static bool open_frame(frame_t *frame, PyObject *session, PyObject *const *arguments,
                       Py_ssize_t count) {
  frame->task.session = (ey_py_session_t *)session;
  frame->task.run = run_frame;
  const ey_function_t *function = frame->function =
      find_function(frame->task.session, arguments, count);
  if (!function) return false;
  size_t input_count = function->input_count;
  frame->loans = PyMem_Calloc(1, input_count * sizeof *frame->loans +
                                     (input_count + function->output_count) * sizeof(void *));
  if (!frame->loans) return PyErr_NoMemory() != NULL;
  frame->inputs = (ey_tensor_t **)(frame->loans + input_count);
  frame->outputs = frame->inputs + input_count;
  for (size_t i = 0; i < input_count; i++)
    if (!ey_py_borrow(frame->task.session->device, PyTuple_GetItem(arguments[1], (Py_ssize_t)i),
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

PyObject *ey_py_session_call(PyObject *session, PyObject *const *arguments, Py_ssize_t count) {
  frame_t frame = {0};
  bool is_done = open_frame(&frame, session, arguments, count) && ey_py_run_task(&frame.task);
  PyObject *results = is_done ? take_results(&frame) : NULL;
  close_frame(&frame);
  return results;
}

// ---- Calls in flight ----

typedef struct {
  PyObject base;
  PyObject *session;
  frame_t frame;
} call_t;

// A destructor cannot raise, so Ctrl-C cancels the call and is then delivered again.
static void wait_until_ended(ey_py_task_t *task) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  if (type && PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt)) ey_py_cancel_task(task);
  bool was_interrupted = false;
  while (!ey_py_await_task(task, EY_FOREVER)) {
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
      was_interrupted = true;
    else
      PyErr_WriteUnraisable(NULL);
    PyErr_Clear();
  }
  if (was_interrupted) PyErr_SetInterrupt();
  PyErr_Restore(type, error, traceback);
}

static void destroy_call(call_t *call) {
  ey_py_task_t *task = &call->frame.task;
  // Until it ends, the work reads the caller's arrays. A host function cannot wait for its own
  // session, so a call that the garbage collector finds there has to stay.
  if (task->is_in_background && !ey_py_has_ended(task)) {
    if (ey_py_current_task(task->session)) return;
    wait_until_ended(task);
  }
  ey_py_clear_task(task);
  close_frame(&call->frame);
  Py_DECREF(call->session);
  ey_py_free(call);
}

PyObject *ey_py_session_start(PyObject *session, PyObject *const *arguments, Py_ssize_t count) {
  call_t *call = ey_py_allocate(ey_py.call_type);
  if (!call) return NULL;
  call->session = Py_NewRef(session);
  if (open_frame(&call->frame, session, arguments, count) && ey_py_queue_task(&call->frame.task))
    return &call->base;
  Py_DECREF(&call->base);
  return NULL;
}

// wait(nanoseconds) tells whether the call has ended, well or badly.
static PyObject *wait_for_call(PyObject *object, PyObject *timeout) {
  ey_py_task_t *task = &((call_t *)object)->frame.task;
  uint64_t timeout_ns = PyLong_AsUnsignedLongLong(timeout);
  if (PyErr_Occurred() || (timeout_ns && !ey_py_await_task(task, timeout_ns))) return NULL;
  return PyBool_FromLong(ey_py_has_ended(task));
}

static PyObject *cancel_call(PyObject *object, PyObject *nothing) {
  (void)nothing;
  ey_py_cancel_task(&((call_t *)object)->frame.task);
  Py_RETURN_NONE;
}

// Gives the results of a call that has ended, once.
static PyObject *finish_call(PyObject *object, PyObject *nothing) {
  (void)nothing;
  call_t *call = (call_t *)object;
  if (!ey_py_has_ended(&call->frame.task))
    return PyErr_Format(PyExc_RuntimeError, "the call has not ended");
  if (call->frame.task.status) return ey_py_raise_from_task(&call->frame.task);
  frame_t frame = call->frame;
  if (!frame.loans) return PyErr_Format(PyExc_RuntimeError, "the results were already taken");
  call->frame.loans = NULL;
  PyObject *results = take_results(&frame);
  close_frame(&frame);
  return results;
}

static PyMethodDef call_methods[] = {{"wait", wait_for_call, METH_O},
                                     {"cancel", cancel_call, METH_NOARGS},
                                     {"finish", finish_call, METH_NOARGS},
                                     {0}};
static PyType_Slot call_slots[] = {
    {Py_tp_dealloc, destroy_call}, {Py_tp_methods, call_methods}, {0}};
PyType_Spec ey_py_call_spec = {"eyrie._native.Call", sizeof(call_t), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, call_slots};
