// The VM's loop, and the instructions that work on integers, buffers and globals.
#include <inttypes.h>

#include "base/dtype.h"
#include "base/fuzzing.h"
#include "runtime/vm/session.h"

ey_status_t ey_vm_arithmetic(int64_t *integers, const uint32_t *instruction) {
  uint32_t opcode = EY_BYTECODE_OPCODE(instruction[0]);
  int64_t *result = &integers[instruction[1]];
  if (opcode == EY_VM_INTEGER) {
    *result = (int64_t)((uint64_t)instruction[3] << 32 | instruction[2]);
    return NULL;
  }
  int64_t x = integers[instruction[2]], y = opcode == EY_VM_MOVE ? 0 : integers[instruction[3]];
  bool overflows = false;
  switch (opcode) {
    case EY_VM_ADD: overflows = __builtin_add_overflow(x, y, result); break;
    case EY_VM_MUL: overflows = __builtin_mul_overflow(x, y, result); break;
    case EY_VM_DIV:
      overflows = x == INT64_MIN && y == -1;
      *result = ey_floor_div(x, y);
      break;
    case EY_VM_MOD: *result = ey_floor_mod(x, y); break;
    case EY_VM_MIN: *result = EY_MIN(x, y); break;
    case EY_VM_MAX: *result = EY_MAX(x, y); break;
    default: *result = x;
  }
  if (!overflows) return NULL;
  return ey_status_make(EY_OUT_OF_RANGE,
                        "a size computed from %" PRId64 " and %" PRId64 " overflows", x, y);
}

static ey_status_t require(const ey_session_t *session, const uint32_t *instruction) {
  int64_t x = session->integers[instruction[1]], y = session->integers[instruction[2]];
  bool wants_equal = EY_BYTECODE_OPCODE(instruction[0]) == EY_VM_REQUIRE_EQUAL;
  if (wants_equal ? x == y : x <= y) return NULL;
  const char *message = ey_module_string(session->view, instruction[3]);
  if (!wants_equal && x == 0)
    return ey_status_make(EY_INVALID_ARGUMENT, "%s (%" PRId64 " is negative)", message, y);
  return ey_status_make(EY_INVALID_ARGUMENT, "%s (%" PRId64 " %s %" PRId64 ")", message, x,
                        wants_equal ? "is not" : "exceeds", y);
}

// ---- Buffers ----

ey_status_t ey_vm_buffer(const ey_session_t *session, uint32_t number, ey_buffer_t **out) {
  if ((*out = session->buffers[number])) return NULL;
  return ey_status_make(EY_FAILED_PRECONDITION,
                        "the program used a buffer, or a global, that holds nothing");
}

void ey_vm_assign(ey_buffer_t **holder, ey_buffer_t *buffer) {
  ey_buffer_t *previous = *holder;
  if (previous == buffer) return;
  if (buffer) {
    ey_buffer_retain(buffer);
    if (buffer->private_holders) buffer->private_holders++;
  }
  *holder = buffer;
  if (!previous) return;
  if (previous->private_holders) previous->private_holders--;
  ey_buffer_release(previous);
}

// Unlike a fill, a memset adds nothing to a profile or a replay.
static ey_status_t clear(ey_buffer_t *buffer) {
  if (!buffer->memory.host) return ey_buffer_fill(buffer, "", 1);
  memset(buffer->memory.host, 0, buffer->size);
  return NULL;
}

ey_status_t ey_vm_allocate(ey_session_t *session, int64_t size, ey_buffer_t **holder) {
  if (size < 0)
    return ey_status_make(EY_INVALID_ARGUMENT, "a size of %" PRId64 " is negative", size);
  ey_vm_assign(holder, NULL);
  EY_TRY(ey_buffer_allocate(session->device, EY_MEMORY_DEVICE, (uint64_t)size, holder));
  (*holder)->private_holders = 1;
  return session->program->is_untrusted ? clear(*holder) : NULL;
}

// The slab is the session's reusable memory for intermediate tensors. Sizes tend to creep upwards
// as a sequence grows, so a larger one is given a quarter to spare.
static ey_status_t use_slab(ey_session_t *session, int64_t size, ey_buffer_t **holder) {
  ey_buffer_t *slab = session->slab;
  if (!slab || (uint64_t)size > slab->size) {
    int64_t roomy = slab && size > 0 ? (int64_t)(slab->size + slab->size / 4) : size;
    if (*holder == slab) ey_vm_assign(holder, NULL);
    EY_TRY(ey_vm_allocate(session, EY_MAX(size, roomy), &session->slab));
  }
  ey_vm_assign(holder, session->slab);
  return NULL;
}

ey_status_t ey_vm_copy(ey_session_t *session, ey_buffer_t *source, ey_buffer_t *target,
                       uint64_t size) {
  ey_step_t step;
  return ey_step_end(session,
                     ey_queue_copy(session->device, ey_step_begin(session, &step),
                                   (ey_range_t){source, 0, size}, (ey_range_t){target, 0, size}));
}

// Replaces what `holder` holds with a private copy.
static ey_status_t duplicate(ey_session_t *session, ey_buffer_t **holder) {
  ey_buffer_t *copy = NULL;
  ey_status_t status = ey_vm_allocate(session, (int64_t)(*holder)->size, &copy);
  if (!status) status = ey_vm_copy(session, *holder, copy, copy->size);
  if (!status) ey_vm_assign(holder, copy);
  ey_vm_assign(&copy, NULL);
  return status;
}

ey_status_t ey_vm_share(ey_session_t *session, uint32_t number, ey_buffer_t **out) {
  EY_TRY(ey_vm_buffer(session, number, out));
  ey_buffer_origin_t origin = (*out)->origin;
  if ((origin != EY_BUFFER_ALLOCATED && origin != EY_BUFFER_CONSTANT) || *out == session->slab)
    EY_TRY(duplicate(session, &session->buffers[number]));
  *out = session->buffers[number];
  if ((*out)->private_holders) (*out)->private_holders = 0;
  return NULL;
}

// Whether the VM may write to the buffer in place. Work that the session has queued may still refer
// to it, but that work runs before the write.
static bool claim_for_writing(const ey_session_t *session, ey_buffer_t *buffer) {
  if (buffer->origin == EY_BUFFER_ALLOCATED && buffer->device == session->device &&
      atomic_load_explicit(&buffer->references, memory_order_acquire) == 1)
    buffer->private_holders = 1;
  return buffer->private_holders == 1;
}

static ey_status_t take(ey_session_t *session, uint32_t result, uint32_t source) {
  ey_buffer_t **buffers = session->buffers, *buffer;
  EY_TRY(ey_vm_buffer(session, source, &buffer));
  ey_vm_assign(&buffers[result], buffer);
  if (result != source) ey_vm_assign(&buffers[source], NULL);
  return claim_for_writing(session, buffer) ? NULL : duplicate(session, &buffers[result]);
}

static ey_status_t read_integer(ey_session_t *session, const uint32_t *instruction) {
  ey_dtype_t dtype = (ey_dtype_t)instruction[3];
  ey_buffer_t *buffer;
  uint64_t bits = 0;
  EY_TRY(ey_vm_buffer(session, instruction[2], &buffer));
  EY_TRY(ey_timeline_wait(session));
  EY_TRY(ey_buffer_read(buffer, 0, &bits, ey_dtype_bytes(dtype, 1)));
  int unused = 64 - ey_dtype_bits(dtype);
  bits <<= unused;
  session->integers[instruction[1]] =
      ey_dtype_is_signed(dtype) ? (int64_t)bits >> unused : (int64_t)(bits >> unused);
  return NULL;
}

// ---- Results and globals ----

static ey_status_t set_output(ey_session_t *session, const uint32_t *instruction) {
  const ey_port_t *port = session->function->outputs[instruction[1]];
  ey_tensor_t **output = &session->outputs[instruction[1]];
  ey_buffer_t *buffer;
  EY_TRY(ey_vm_buffer(session, instruction[2], &buffer));
  // A wrapped input's memory need not outlive the call, and the slab is about to be reused.
  if (buffer->origin == EY_BUFFER_BORROWED || buffer == session->slab) {
    EY_TRY(duplicate(session, &session->buffers[instruction[2]]));
    buffer = session->buffers[instruction[2]];
  }
  if (buffer->private_holders) buffer->private_holders = 0;
  for (size_t i = 0; i < port->rank; i++) session->sizes[i] = session->integers[instruction[3 + i]];
  ey_tensor_release(*output);
  return ey_tensor_from_buffer(buffer, port->dtype, port->rank, session->sizes, output);
}

static void load_global(ey_session_t *session, const uint32_t *instruction) {
  const ey_global_t *global = &session->globals[instruction[1]];
  ey_vm_assign(&session->buffers[instruction[2]], global->buffer);
  for (uint32_t i = 3; i < EY_BYTECODE_LENGTH(instruction[0]); i++)
    session->integers[instruction[i]] = global->sizes[i - 3];
}

static ey_status_t store_global(ey_session_t *session, const uint32_t *instruction) {
  ey_global_t *global = &session->globals[instruction[1]];
  ey_buffer_t **holder = &session->buffers[instruction[2]];
  // The application may change or free its own memory once the call is over.
  if (*holder && (*holder)->origin != EY_BUFFER_ALLOCATED &&
      (*holder)->origin != EY_BUFFER_CONSTANT)
    EY_TRY(duplicate(session, holder));
  EY_TRY(ey_journal_save(session, global));
  ey_vm_assign(&global->buffer, *holder);
  for (uint32_t i = 3; i < EY_BYTECODE_LENGTH(instruction[0]); i++)
    global->sizes[i - 3] = session->integers[instruction[i]];
  return NULL;
}

static ey_status_t set_constant(ey_session_t *session, const uint32_t *instruction) {
  ey_buffer_t *buffer;
  EY_TRY(ey_vm_buffer(session, instruction[2], &buffer));
  if (buffer->private_holders) buffer->private_holders = 0;
  ey_vm_assign(&session->program->constants[instruction[1]], buffer);
  return NULL;
}

// ---- The loop ----

// Runs an instruction after which control just moves on.
static ey_status_t run_instruction(ey_session_t *session, const uint32_t *word) {
  int64_t *integers = session->integers;
  ey_buffer_t **buffers = session->buffers;
  switch (EY_BYTECODE_OPCODE(word[0])) {
    case EY_VM_REQUIRE_EQUAL:
    case EY_VM_REQUIRE_AT_MOST: return require(session, word);
    case EY_VM_INPUT: ey_vm_assign(&buffers[word[1]], session->inputs[word[2]]->buffer); break;
    case EY_VM_INPUT_SIZE: integers[word[1]] = session->inputs[word[2]]->shape[word[3]]; break;
    case EY_VM_OUTPUT: return set_output(session, word);
    case EY_VM_CONSTANT:
      ey_vm_assign(&buffers[word[1]], session->program->constants[word[2]]);
      break;
    case EY_VM_ALLOCATE: return ey_vm_allocate(session, integers[word[2]], &buffers[word[1]]);
    case EY_VM_SLAB: return use_slab(session, integers[word[2]], &buffers[word[1]]);
    case EY_VM_ALIAS: ey_vm_assign(&buffers[word[1]], buffers[word[2]]); break;
    case EY_VM_RELEASE: ey_vm_assign(&buffers[word[1]], NULL); break;
    case EY_VM_TAKE: return take(session, word[1], word[2]);
    case EY_VM_READ: return read_integer(session, word);
    case EY_VM_GLOBAL_LOAD: load_global(session, word); break;
    case EY_VM_GLOBAL_STORE: return store_global(session, word);
    case EY_VM_SET_CONSTANT: return set_constant(session, word);
    case EY_VM_HOST_CALL: return ey_vm_host_call(session, word);
    case EY_VM_RANK:
      integers[word[1]] = ey_channel_rank(session->channel);
      integers[word[2]] = ey_channel_count(session->channel);
      break;
    case EY_VM_COLLECTIVE: return ey_vm_collective(session, word);
    case EY_VM_TRANSFER:
    case EY_VM_CALL_PART:
    case EY_VM_ENTER_PART:
    case EY_VM_LEAVE_PART: return ey_vm_between_devices(session, word);
    default: return ey_vm_arithmetic(integers, word);
  }
  return NULL;
}

ey_status_t ey_vm_run(ey_session_t *session) {
  const uint32_t *code = session->code;
  for (const uint32_t *word = code;;) {
    const uint32_t *next = word + EY_BYTECODE_LENGTH(word[0]);
    if (ey_fuzzing_budget_is_spent(100)) return ey_status_from_code(EY_DEADLINE_EXCEEDED);
    switch (EY_BYTECODE_OPCODE(word[0])) {
      case EY_VM_RETURN: return NULL;
      case EY_VM_JUMP: next = code + word[1]; break;
      case EY_VM_JUMP_IF_ZERO:
        if (session->integers[word[1]] == 0) next = code + word[2];
        break;
      case EY_VM_BLOCK:
        EY_TRY(ey_vm_block(session, word));
        next = code + word[2];
        break;
      default: EY_TRY(run_instruction(session, word));
    }
    // Kernels watch for a cancellation themselves, but a loop need not run any.
    if (next <= word) EY_TRY(ey_timeline_check_cancelled(session));
    word = next;
  }
}
