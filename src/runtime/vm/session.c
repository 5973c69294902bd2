#include "runtime/vm/session.h"

#include "base/dtype.h"
#include "runtime/hal/channel.h"

// ---- Calls ----

static bool fits_port(const ey_tensor_t *tensor, const ey_port_t *port) {
  if (!ey_dtype_is_interchangeable(tensor->dtype, port->dtype)) return false;
  if (tensor->rank != port->rank) return false;
  for (size_t i = 0; i < port->rank; i++) {
    if (port->shape[i] >= 0 && port->shape[i] != tensor->shape[i]) return false;
  }
  return true;
}

static ey_status_t check_input(const ey_session_t *session, size_t index, const ey_port_t *port,
                               const ey_tensor_t *tensor) {
  if (!tensor || !fits_port(tensor, port)) {
    return ey_status_make(
        EY_INVALID_ARGUMENT, "input %zu ('%s') must be %s, but it is %s", index, port->name,
        ey_type_describe(port->dtype, port->rank, port->shape, port->size_names).text,
        tensor ? ey_type_describe(tensor->dtype, tensor->rank, tensor->shape, NULL).text : "null");
  }
  if (ey_device_shares_memory(session->device, tensor->buffer->device)) return NULL;
  return ey_status_make(EY_INVALID_ARGUMENT, "input %zu ('%s') is on another device, '%s'", index,
                        port->name, tensor->buffer->device->uri);
}

static ey_status_t check_call(const ey_session_t *session, const ey_function_t *function,
                              ey_tensor_t *const *inputs, size_t input_count, size_t output_count) {
  const ey_module_t *module = session->program->module;
  size_t offset = (uintptr_t)function - (uintptr_t)module->functions;
  if (offset >= module->view.functions.count * sizeof *function) {
    return ey_status_make(EY_INVALID_ARGUMENT, "the function is not of the session's module");
  }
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
    if (session->outputs[i] && fits_port(session->outputs[i], session->function->outputs[i])) {
      continue;
    }
    return ey_status_make(EY_INTERNAL, "the program did not give output %zu as it declared", i);
  }
  return NULL;
}

// Submits all of a function's work.
static ey_status_t run(ey_session_t *session, const ey_function_t *function) {
  size_t index = (size_t)(function - session->program->module->functions);
  const ey_body_record_t *body = ey_module_body(session->view, session->program->variant, index);
  ey_block_cache_t **blocks = &session->block_caches[index];
  if (!*blocks && !(*blocks = ey_allocate(session->heap, body->block_count, sizeof **blocks))) {
    return ey_out_of_memory("recordings");
  }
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
  for (size_t i = 0; i < output_count; i++) outputs[i] = NULL;
  EY_TRY(check_call(session, function, inputs, input_count, output_count));
  EY_TRY(ey_timeline_begin_call(session, waits));
  session->inputs = inputs;
  session->outputs = outputs;
  ey_status_t status = run(session, function);
  return status ? ey_status_annotate(status, "calling '%s'", function->name) : NULL;
}

static void drop_outputs(ey_tensor_t **outputs, size_t count) {
  for (size_t i = 0; i < count; i++) {
    ey_tensor_release(outputs[i]);
    outputs[i] = NULL;
  }
}

ey_status_t ey_session_call(ey_session_t *session, const ey_function_t *function,
                            ey_tensor_t *const *inputs, size_t input_count, ey_tensor_t **outputs,
                            size_t output_count) {
  session->submit_flags = EY_SUBMIT_INLINE;
  ey_status_t status = start_call(session, function, inputs, input_count, outputs, output_count,
                                  (ey_timepoints_t){0});
  // Even a call that failed may have queued work that reads the caller's memory.
  ey_status_t outcome = ey_timeline_wait(session);
  if (!status && !outcome) return NULL;
  drop_outputs(outputs, output_count);
  if (status) return ey_status_join(status, outcome);
  return ey_status_annotate(outcome, "calling '%s'", function->name);
}

ey_status_t ey_session_call_async(ey_session_t *session, const ey_function_t *function,
                                  ey_tensor_t *const *inputs, size_t input_count,
                                  ey_tensor_t **outputs, size_t output_count,
                                  const ey_fence_t *wait, const ey_fence_t *signal) {
  session->submit_flags = 0;
  ey_status_t status = start_call(session, function, inputs, input_count, outputs, output_count,
                                  ey_fence_timepoints(wait));
  if (!status) status = ey_timeline_signal(session, ey_fence_timepoints(signal));
  if (!status) return NULL;
  drop_outputs(outputs, output_count);
  ey_timeline_fail(session, signal, ey_status_clone(status));
  return status;
}

// ---- Creating and releasing ----

#define ALLOCATE_ARRAY(session, field, count) \
  ((session)->field = ey_allocate((session)->heap, count, sizeof *(session)->field))

static ey_status_t allocate_state(ey_session_t *session) {
  const ey_code_needs_t *needs = &session->program->needs;
  if (!ALLOCATE_ARRAY(session, globals, session->view->summary->global_count) ||
      !ALLOCATE_ARRAY(session, block_caches, session->view->functions.count) ||
      !ALLOCATE_ARRAY(session, integers, needs->integer_count) ||
      !ALLOCATE_ARRAY(session, buffers, needs->buffer_count) ||
      !ALLOCATE_ARRAY(session, sizes, needs->longest_instruction) ||
      !ALLOCATE_ARRAY(session, ranges, needs->longest_instruction)) {
    return ey_out_of_memory("a session");
  }
  return ey_semaphore_create(session->device, 0, &session->timeline.semaphore);
}

static ey_status_t join_ranks(ey_session_t *session, ey_channel_t *given) {
  if (!session->program->needs.uses_ranks) return NULL;
  if (!given) return ey_channel_create(session->device, -1, -1, &session->channel);
  ey_retain(&given->references);
  session->channel = given;
  return NULL;
}

static ey_status_t call_each(ey_session_t *session, ey_function_kind_t kind) {
  for (size_t i = 0; i < session->view->functions.count; i++) {
    if (session->view->functions.items[i].kind != kind) continue;
    EY_TRY(ey_session_call(session, &session->program->module->functions[i], NULL, 0, NULL, 0));
  }
  return NULL;
}

// The first session of a program does this for all of them.
static ey_status_t prepare(ey_session_t *session) {
  ey_program_t *program = session->program;
  pthread_mutex_lock(&program->preparation);
  ey_status_t status = program->is_prepared ? NULL : call_each(session, EY_FUNCTION_PREPARER);
  program->is_prepared = !status;
  pthread_mutex_unlock(&program->preparation);
  ey_vm_assign(&session->slab, NULL);  // which may be far larger than calls need
  return status;
}

static ey_status_t set_up(ey_session_t *session, ey_module_t *module,
                          const ey_session_options_t *options) {
  EY_TRY(ey_program_acquire(module, session->device, &options->parameters, &session->program));
  EY_TRY(allocate_state(session));
  EY_TRY(ey_host_functions_bind(session, options));
  EY_TRY(join_ranks(session, options->channel));
  EY_TRY(prepare(session));
  return call_each(session, EY_FUNCTION_INITIALIZER);
}

ey_status_t ey_session_create(ey_module_t *module, ey_device_t *device,
                              const ey_session_options_t *given, ey_session_t **out) {
  *out = NULL;
  ey_session_options_t options;
  ey_copy_sized(&options, sizeof options, given);
  ey_session_t *session = ey_allocate(device->heap, 1, sizeof *session);
  if (!session) return ey_out_of_memory("a session");
  *session = (ey_session_t){device->heap, device, .view = &module->view};
  ey_status_t status = set_up(session, module, &options);
  if (status) {
    ey_session_release(session);
  } else {
    *out = session;
  }
  return status;
}

static void free_recordings(ey_session_t *session) {
  for (size_t i = 0; session->block_caches && i < session->view->functions.count; i++) {
    ey_block_cache_t *caches = session->block_caches[i];
    uint32_t count = ey_module_body(session->view, session->program->variant, i)->block_count;
    for (uint32_t j = 0; caches && j < count; j++) ey_block_cache_clear(&caches[j], session->heap);
    ey_free(session->heap, caches);
  }
}

void ey_session_release(ey_session_t *session) {
  if (!session) return;
  free_recordings(session);
  for (uint32_t i = 0; session->globals && i < session->view->summary->global_count; i++) {
    ey_vm_assign(&session->globals[i].buffer, NULL);
  }
  ey_vm_assign(&session->slab, NULL);
  ey_rank_groups_free(session);
  ey_channel_release(session->channel);
  ey_semaphore_release(session->timeline.semaphore);
  ey_semaphore_release(session->state_ready.semaphore);
  ey_program_t *program = session->program;
  ey_allocator_t heap = session->heap;
  void *blocks[] = {
      session->globals, session->block_caches, session->integers,       session->buffers,
      session->sizes,   session->ranges,       session->host_functions, session};
  for (size_t i = 0; i < EY_COUNT_OF(blocks); i++) ey_free(heap, blocks[i]);
  ey_program_release(program);
}
