// The interpreter's loop. Each instruction works on a whole vector of lanes, which spreads the cost
// of decoding it, and every load and store is checked against its binding's length.
#include "interpreter/interpreter.h"

#include "base/fuzzing.h"
#include "format/interpreted.h"
#include "interpreter/lanes.h"

enum { ITERATIONS_PER_POLL = 256 };

typedef struct {
  const ey_interpreted_kernel_t *kernel;
  const ey_kernel_call_t *call;
  uint64_t *registers;
} machine_t;

static uint64_t *lanes_of(const machine_t *machine, uint32_t number) {
  if (number == EY_NO_REGISTER) return NULL;
  return machine->registers + (size_t)number * machine->kernel->lane_count;
}

// Runs a load or a store. False if a lane is out of bounds.
static bool access(const machine_t *machine, const ey_instruction_t *instruction, uint64_t *result,
                   int count) {
  const uint64_t *offsets = lanes_of(machine, instruction->operands[0]);
  const uint64_t *mask = lanes_of(machine, instruction->operands[1]);
  const uint64_t *step = lanes_of(machine, instruction->operands[2]);
  const uint64_t *stored = lanes_of(machine, instruction->operands[3]);
  bool is_store = instruction->opcode == EY_INSTRUCTION_STORE;
  ey_dtype_t dtype = instruction->dtype;
  char *array = machine->call->bindings[instruction->immediate];
  uint64_t length =
      machine->call->lengths[instruction->immediate] * 8 / (uint64_t)ey_dtype_bits(dtype);
  bool is_word = ey_dtype_bits(dtype) == 32;
  for (int i = 0; i < count; i++) {
    uint64_t offset = step ? offsets[0] + step[0] * (uint64_t)i : offsets[i];
    uint32_t word;
    if (mask && !mask[i]) {
      result[i] = 0;
    } else if (offset >= length) {
      return false;
    } else if (is_word && is_store) {
      memcpy(array + 4 * offset, &stored[i], 4);
    } else if (is_word) {
      memcpy(&word, array + 4 * offset, 4);
      result[i] = dtype == EY_I32 ? (uint64_t)(int32_t)word : word;
    } else if (is_store) {
      ey_lane_store(dtype, array, offset, stored[i]);
    } else {
      result[i] = ey_lane_load(dtype, array, offset);
    }
  }
  return true;
}

static bool any(const uint64_t *lanes, int count) {
  for (int i = 0; i < count; i++)
    if (lanes[i]) return true;
  return false;
}

ey_interpreter_result_t ey_interpreter_run(const ey_interpreted_kernel_t *kernel,
                                           const ey_kernel_call_t *call, uint64_t workgroup,
                                           void *scratch) {
  machine_t machine = {kernel, call, scratch};
  uint64_t *counts = kernel->counts;
  uint32_t iterations = 0;
  if (ey_fuzzing_budget_is_spent(1)) return EY_INTERPRETER_FAULT;
  for (uint32_t at = 0; at < kernel->instruction_count; at++) {
    const ey_instruction_t *instruction = &kernel->instructions[at];
    uint64_t *result = lanes_of(&machine, at),
             *first = lanes_of(&machine, instruction->operands[0]);
    const uint64_t *second = lanes_of(&machine, instruction->operands[1]);
    int count = instruction->is_wide ? (int)kernel->lane_count : 1;
    if (ey_fuzzing_budget_is_spent(count)) return EY_INTERPRETER_FAULT;
    if (counts) counts[at]++;
    switch ((ey_instruction_opcode_t)instruction->opcode) {
      case EY_INSTRUCTION_CONSTANT: *result = instruction->immediate; break;
      case EY_INSTRUCTION_SIZE: *result = (uint64_t)call->sizes[instruction->immediate]; break;
      case EY_INSTRUCTION_WORKGROUP: *result = workgroup; break;
      case EY_INSTRUCTION_LANE:
        for (int i = 0; i < count; i++) result[i] = (uint64_t)i;
        break;
      case EY_INSTRUCTION_SPLAT:
        for (int i = 0; i < count; i++) result[i] = *first;
        break;
      case EY_INSTRUCTION_OP:
        ey_lanes_apply(
            instruction->op, instruction->dtype, instruction->operand_dtype, result,
            (const uint64_t *[]){first, second, lanes_of(&machine, instruction->operands[2])},
            count);
        break;
      case EY_INSTRUCTION_COPY: memcpy(result, first, (size_t)count * sizeof *result); break;
      case EY_INSTRUCTION_ASSIGN: memmove(first, second, (size_t)count * sizeof *result); break;
      case EY_INSTRUCTION_LOAD:
      case EY_INSTRUCTION_STORE:
        if (!access(&machine, instruction, result, count)) return EY_INTERPRETER_OUT_OF_BOUNDS;
        break;
      case EY_INSTRUCTION_LOOP:
        *result = 0;
        if ((int64_t)*first <= 0) at = (uint32_t)instruction->immediate;
        break;
      case EY_INSTRUCTION_NEXT: {
        const ey_instruction_t *loop = &kernel->instructions[instruction->operands[0]];
        if ((int64_t)++ * first < (int64_t)*lanes_of(&machine, loop->operands[0]))
          at = instruction->operands[0];
        if (++iterations % ITERATIONS_PER_POLL == 0 && call->is_cancelled &&
            call->is_cancelled(call->context))
          return EY_INTERPRETER_FAULT;
        break;
      }
      case EY_INSTRUCTION_FAULT:
        if (any(first, count)) return EY_INTERPRETER_FAULT;
        break;
    }
  }
  return EY_INTERPRETER_DONE;
}
