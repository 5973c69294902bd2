// Calls from a module to the application's own functions.
#include "runtime/vm/session.h"

// Everything that a queued call needs, since it may outlive the session.
typedef struct {
  ey_allocator_t heap;
  ey_cleanup_t module;
  ey_host_function_t function;
  ey_host_arguments_t arguments;
  size_t count;
  ey_buffer_t **buffers;  // where the function's tensors lie
  int64_t (*shapes)[EY_MAX_RANK];
  ey_host_tensor_t tensors[];
} call_t;

static const ey_host_function_t *find(const ey_host_function_t *functions, size_t count,
                                      const char *name) {
  for (size_t i = 0; i < count; i++)
    if (strcmp(functions[i].name, name) == 0) return &functions[i];
  return NULL;
}

static ey_status_t bind(ey_session_t *session, const ey_session_options_t *options,
                        const char *name) {
  if (find(session->host_functions, session->host_function_count, name)) return NULL;
  const ey_host_function_t *given =
      find(options->host_functions, options->host_function_count, name);
  if (!given || !given->call)
    return ey_status_make(EY_NOT_FOUND,
                          "the module calls the host function '%s', which the application must "
                          "supply in its session options",
                          name);
  session->host_functions[session->host_function_count++] =
      (ey_host_function_t){name, given->call, given->user};
  return NULL;
}

ey_status_t ey_host_functions_bind(ey_session_t *session, const ey_session_options_t *options) {
  const ey_module_view_t *view = session->view;
  session->host_functions =
      ey_allocate(session->heap, options->host_function_count, sizeof(ey_host_function_t));
  if (!session->host_functions) return ey_out_of_memory("host functions");
  for (size_t function = 0; function < view->functions.count; function++) {
    const ey_body_record_t *body = ey_module_body(view, session->program->variant, function);
    const uint32_t *word = view->code.items + body->first_word, *end = word + body->word_count;
    for (; word < end; word += EY_BYTECODE_LENGTH(word[0])) {
      if (EY_BYTECODE_OPCODE(word[0]) != EY_VM_HOST_CALL) continue;
      EY_TRY(bind(session, options, ey_module_string(view, word[1])));
    }
  }
  return NULL;
}

static void free_call(void *user) {
  call_t *call = user;
  for (size_t i = 0; i < call->count; i++) ey_buffer_release(call->buffers[i]);
  ey_cleanup_t module = call->module;
  ey_free(call->heap, call);
  ey_cleanup_run(module);
}

static ey_status_t run_call(void *user, const uint64_t arguments[4],
                            const ey_host_call_context_t *context) {
  (void)arguments;
  (void)context;
  call_t *call = user;
  for (size_t i = 0; i < call->count; i++) {
    EY_TRY(ey_buffer_check_memory(call->buffers[i]));
    call->tensors[i].data = call->buffers[i]->memory.host;
  }
  ey_status_t status = call->function.call(call->function.user, &call->arguments);
  if (ey_status_code(status) == EY_DEFERRED) {
    ey_status_free(status);
    status = ey_status_make(EY_INVALID_ARGUMENT, "a module's host function cannot defer");
  }
  return ey_status_annotate(status, "in host function '%s'", call->function.name);
}

static call_t *create_call(ey_session_t *session, const uint32_t *instruction) {
  size_t input_count = instruction[3], count = input_count + instruction[4];
  call_t *call = ey_allocate(session->heap, 1,
                             sizeof *call + count * (sizeof *call->tensors + sizeof *call->shapes +
                                                     sizeof *call->buffers));
  if (!call) return NULL;
  const char *name = ey_module_string(session->view, instruction[1]);
  call->heap = session->heap;
  call->module = ey_module_hold(session->program->module);
  call->function = *find(session->host_functions, session->host_function_count, name);
  call->arguments =
      (ey_host_arguments_t){name,          ey_module_string(session->view, instruction[2]),
                            input_count,   instruction[4],
                            call->tensors, call->tensors + input_count};
  call->count = count;
  call->shapes = (void *)(call->tensors + count);
  call->buffers = (void *)(call->shapes + count);
  return call;
}

// A tensor that the host cannot map is staged in host memory. For an output, `copy_back` receives
// the source and target of the copy that must follow the call.
static ey_status_t add_tensor(ey_session_t *session, call_t *call, size_t index,
                              const uint32_t *operand, ey_range_t *copy_back) {
  ey_host_tensor_t *tensor = &call->tensors[index];
  *tensor = (ey_host_tensor_t){(ey_dtype_t)operand[1], operand[2], call->shapes[index]};
  for (size_t i = 0; i < tensor->rank; i++)
    call->shapes[index][i] = session->integers[operand[3 + i]];
  EY_TRY(ey_shape_measure(tensor->dtype, tensor->rank, tensor->shape, &tensor->byte_size));
  bool is_output = index >= call->arguments.input_count;
  ey_range_t range = {.length = tensor->byte_size};
  EY_TRY(ey_vm_buffer(session, operand[0], &range.buffer));
  EY_TRY(ey_range_check(session->device, &range, is_output));
  if (ey_buffer_is_on_host(range.buffer)) {
    ey_buffer_retain(call->buffers[index] = range.buffer);
    return NULL;
  }
  EY_TRY(ey_buffer_allocate(session->device, EY_MEMORY_HOST, range.length, &call->buffers[index]));
  if (!is_output) return ey_vm_copy(session, range.buffer, call->buffers[index], range.length);
  copy_back[0] = (ey_range_t){call->buffers[index], 0, range.length};
  copy_back[1] = range;
  ey_buffer_retain(copy_back[0].buffer);
  return NULL;
}

static ey_status_t submit_call(ey_session_t *session, call_t *call, const uint32_t *operand,
                               ey_range_t *copies_back) {
  ey_status_t status = NULL;
  for (size_t i = 0; i < call->count && !status; i++, operand += 3 + operand[2])
    status = add_tensor(session, call, i, operand, &copies_back[2 * i]);
  ey_step_t step;
  if (!status)
    status = ey_queue_host_call(session->device, ey_step_begin(session, &step),
                                &(ey_host_call_t){run_call, call, .cleanup = {free_call, call}});
  if (status) free_call(call);
  return ey_step_end(session, status);
}

ey_status_t ey_vm_host_call(ey_session_t *session, const uint32_t *instruction) {
  call_t *call = create_call(session, instruction);
  if (!call) return ey_out_of_memory("a host call");
  size_t count = call->count;
  // A tensor operand has at least three words, so there is room for two ranges each.
  ey_range_t *copies = memset(session->ranges, 0, 2 * count * sizeof *copies);
  ey_status_t status = submit_call(session, call, instruction + 5, copies);
  for (size_t i = 0; i < count; i++, copies += 2) {
    if (!copies[0].buffer) continue;
    if (!status) status = ey_vm_copy(session, copies[0].buffer, copies[1].buffer, copies[0].length);
    ey_buffer_release(copies[0].buffer);
  }
  return status;
}
