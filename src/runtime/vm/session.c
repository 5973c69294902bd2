// The calls of a session: checking them, running them and ending them.
#include "runtime/vm/session.h"

#include "base/dtype.h"

static bool fits_port(const ey_tensor_t *tensor, const ey_port_t *port) {
  if (!ey_dtype_is_interchangeable(tensor->dtype, port->dtype)) return false;
  if (tensor->rank != port->rank) return false;
  for (size_t i = 0; i < port->rank; i++)
    if (port->shape[i] >= 0 && port->shape[i] != tensor->shape[i]) return false;
  return true;
}

static ey_status_t check_input(const ey_session_t *session, size_t index, const ey_port_t *port,
                               const ey_tensor_t *tensor) {
  if (!tensor || !fits_port(tensor, port))
    return ey_status_make(
        EY_INVALID_ARGUMENT, "input %zu ('%s') must be %s, but it is %s", index, port->name,
        ey_type_describe(port->dtype, port->rank, port->shape, port->size_names).text,
        tensor ? ey_type_describe(tensor->dtype, tensor->rank, tensor->shape, NULL).text : "null");
  if (ey_device_shares_memory(session->device, tensor->buffer->device)) return NULL;
  return ey_status_make(EY_INVALID_ARGUMENT, "input %zu ('%s') is on another device, '%s'", index,
                        port->name, tensor->buffer->device->uri);
}

static ey_status_t check_call(const ey_session_t *session, const ey_function_t *function,
                              ey_tensor_t *const *inputs, size_t input_count, size_t output_count) {
  const ey_module_t *module = session->program->module;
  size_t offset = (uintptr_t)function - (uintptr_t)module->functions;
  if (offset >= module->view.functions.count * sizeof *function)
    return ey_status_make(EY_INVALID_ARGUMENT, "the function is not of the session's module");
  if (input_count != function->input_count || output_count != function->output_count) {
    bool is_input = input_count != function->input_count;
    return ey_status_make(EY_INVALID_ARGUMENT, "'%s' has %zu %s, but %zu were given",
                          function->name, is_input ? function->input_count : function->output_count,
                          is_input ? "inputs" : "outputs", is_input ? input_count : output_count);
  }
  for (size_t i = 0; i < input_count; i++) {
    ey_status_t status = check_input(session, i, function->inputs[i], inputs[i]);
    if (status) return ey_status_annotate(status, "calling '%s'", function->name);
  }
  return NULL;
}

static ey_status_t check_outputs(const ey_session_t *session) {
  for (size_t i = 0; i < session->function->output_count; i++) {
    if (session->outputs[i] && fits_port(session->outputs[i], session->function->outputs[i]))
      continue;
    return ey_status_make(EY_INTERNAL, "the program did not give output %zu as it declared", i);
  }
  return NULL;
}

ey_status_t ey_session_run(ey_session_t *session, const ey_function_t *function) {
  size_t index = (size_t)(function - session->program->module->functions);
  const ey_body_record_t *body = ey_module_body(session->view, session->program->variant, index);
  ey_block_cache_t **blocks = &session->block_caches[index];
  if (!*blocks && !(*blocks = ey_allocate(session->heap, body->block_count, sizeof **blocks)))
    return ey_out_of_memory("recordings");
  session->function = function;
  session->code = session->view->code.items + body->first_word;
  session->blocks = *blocks;
  memset(session->integers, 0, body->integer_count * sizeof *session->integers);
  ey_status_t status = ey_vm_run(session);
  for (uint32_t i = 0; i < body->buffer_count; i++) ey_vm_assign(&session->buffers[i], NULL);
  return status ? status : check_outputs(session);
}

static ey_status_t start_call(ey_session_t *session, const ey_function_t *function,
                              ey_tensor_t *const *inputs, size_t input_count, ey_tensor_t **outputs,
                              size_t output_count, ey_timepoints_t waits) {
  EY_TRY(check_call(session, function, inputs, input_count, output_count));
  EY_TRY(ey_timeline_begin_call(session, waits));
  session->inputs = inputs;
  session->outputs = outputs;
  ey_status_t status = session->members ? ey_members_begin_call(session) : NULL;
  if (!status) status = ey_session_run(session, function);
  if (!status && session->members) status = ey_members_end_call(session);
  return status ? ey_status_annotate(status, "calling '%s'", function->name) : NULL;
}

static void drop_outputs(ey_tensor_t **outputs, size_t count) {
  for (size_t i = 0; i < count; i++) {
    ey_tensor_release(outputs[i]);
    outputs[i] = NULL;
  }
}

// Asks the application once more before a call's changes to the state are kept. Otherwise a recent
// request to stop would be noticed just after the call, with the state already changed.
static ey_status_t last_chance_to_cancel(ey_session_t *session) {
  const ey_cancellation_t *cancellation = session->cancellation;
  bool should_ask = cancellation->should_cancel && session->journal.first < session->journal.end;
  bool is_cancelled = ey_timeline_is_cancelled(session->timeline.semaphore) ||
                      (should_ask && cancellation->should_cancel(cancellation->user));
  return is_cancelled ? ey_cancelled() : NULL;
}

static ey_status_t call_and_wait(ey_session_t *session, const ey_function_t *function,
                                 ey_tensor_t *const *inputs, size_t input_count,
                                 ey_tensor_t **outputs, size_t output_count) {
  // An earlier call that is about to fail must not take this one with it.
  unsigned cancellations = atomic_load(&session->cancellation->count);
  ey_timeline_await_state(session);
  if (cancellations != atomic_load(&session->cancellation->count)) return ey_cancelled();
  session->submit_flags = EY_SUBMIT_INLINE;
  ey_status_t status = start_call(session, function, inputs, input_count, outputs, output_count,
                                  (ey_timepoints_t){0});
  // Even a call that failed may have queued work that reads the caller's memory.
  ey_status_t outcome = ey_timeline_wait(session);
  if (status) return ey_status_join(status, outcome);
  if (!outcome) outcome = last_chance_to_cancel(session);
  return outcome ? ey_status_annotate(outcome, "calling '%s'", function->name) : NULL;
}

// Unless this fails, the call must end with `leave`. `outer` is what the thread was polling for.
static ey_status_t enter(ey_session_t *session, ey_tensor_t **outputs, size_t output_count,
                         ey_cancellation_t **outer) {
  for (size_t i = 0; i < output_count; i++) outputs[i] = NULL;
  EY_TRY(ey_session_adopt(session));
  atomic_store_explicit(&session->is_in_call, true, memory_order_relaxed);
  session->cancellation->next_poll_ns = 0;
  *outer = ey_cancellation_poll_here(session->cancellation);
  return NULL;
}

static void leave(ey_session_t *session, bool has_failed, ey_cancellation_t *outer) {
  (has_failed ? ey_journal_undo_call : ey_journal_end_call)(session);
  ey_cancellation_poll_here(outer);
  atomic_store_explicit(&session->is_in_call, false, memory_order_release);
}

ey_status_t ey_session_call(ey_session_t *session, const ey_function_t *function,
                            ey_tensor_t *const *inputs, size_t input_count, ey_tensor_t **outputs,
                            size_t output_count) {
  ey_cancellation_t *outer;
  EY_TRY(enter(session, outputs, output_count, &outer));
  ey_status_t status = call_and_wait(session, function, inputs, input_count, outputs, output_count);
  if (status) drop_outputs(outputs, output_count);
  leave(session, status != NULL, outer);
  return status;
}

ey_status_t ey_session_call_async(ey_session_t *session, const ey_function_t *function,
                                  ey_tensor_t *const *inputs, size_t input_count,
                                  ey_tensor_t **outputs, size_t output_count,
                                  const ey_fence_t *wait, const ey_fence_t *signal) {
  ey_cancellation_t *outer;
  ey_status_t status = enter(session, outputs, output_count, &outer);
  if (status) {
    ey_fence_fail(signal, ey_status_clone(status));
    return status;
  }
  session->submit_flags = 0;
  status = start_call(session, function, inputs, input_count, outputs, output_count,
                      ey_fence_timepoints(wait));
  if (!status) status = ey_timeline_signal(session, ey_fence_timepoints(signal));
  if (status) {
    drop_outputs(outputs, output_count);
    ey_timeline_fail(session, signal, ey_status_clone(status));
  }
  leave(session, status != NULL, outer);
  return status;
}

void ey_session_cancel(ey_session_t *session) {
  atomic_fetch_add(&session->cancellation->count, 1);
}
