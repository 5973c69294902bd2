#include "gpu_simulator.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

// cmocka.h needs the headers above.
#include <cmocka.h>

#include "interpreter/lanes.h"

enum { MAX_THREADS = 1024, MAX_SIDE = 32, MAX_WORDS = 4 };

typedef struct {
  const ey_kernel_t *kernel;
  const instruction_t *instruction;
  const ey_map_t *memories;
  memory_t shared;
  int64_t workgroup;
  uint64_t *values;  // for each value, MAX_WORDS rows with a number for each thread
} machine_t;

static uint64_t *row_of(const machine_t *machine, const ey_value_t *value, uint64_t word) {
  size_t row = (size_t)value->number * MAX_WORDS + word;
  return machine->values + row * (size_t)machine->kernel->threads;
}

static uint64_t *of(const machine_t *machine, const ey_value_t *value) {
  return value ? row_of(machine, value, 0) : NULL;
}

static uint64_t f32_bits(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

// The address of operands[0][operands[1]].
static char *address(machine_t *machine, ey_value_t *const *operands, int thread, size_t size,
                     bool is_store) {
  const ey_value_t *pointer = operands[0];
  bool is_shared = pointer->kind == EY_K_SHARED;
  memory_t *memory =
      is_shared ? &machine->shared
                : ey_map_get(machine->memories, machine->kernel->bindings.items[pointer->bits]);
  uint64_t offset = of(machine, operands[1])[thread] * ey_dtype_bytes(pointer->dtype, 1) +
                    (is_shared ? pointer->bits : 0);
  assert_in_range(offset, 0, memory->size - size);
  assert_int_equal(offset % size, 0);
  if (is_store) memory->bytes_written += size;
  return memory->bytes + offset;
}

static void access_memory(machine_t *machine, const ey_value_t *value, int thread) {
  ey_value_t *const *operands = value->operands;
  bool exists = !operands[2] || of(machine, operands[2])[thread], is_store = ey_k_is_store(value);
  bool is_element = value->kind == EY_K_LOAD || value->kind == EY_K_STORE;
  uint64_t count = is_element ? 1 : value->kind == EY_K_COPY ? MAX_WORDS : value->bits;
  ey_dtype_t dtype = is_element ? value->dtype : EY_U32;
  char nowhere[16] = {0};
  size_t size = ey_dtype_bytes(dtype, count);
  char *at = exists ? address(machine, operands, thread, size, is_store) : nowhere;
  if (value->kind == EY_K_COPY)
    memcpy(address(machine, operands + 3, thread, size, true), at, size);
  for (uint64_t i = 0; i < count; i++) {
    if (is_store)
      ey_lane_store(dtype, at, i, of(machine, is_element ? operands[4] : value->parts[i])[thread]);
    else
      row_of(machine, value, i)[thread] = ey_lane_load(dtype, at, i);
  }
}

// `ldmatrix`: lane 8 w + r names the row r of matrix w. Lane l gets two elements of row l / 4.
static void load_matrices(machine_t *machine, const ey_value_t *value, int thread) {
  int lane = thread % 32;
  for (int word = 0; word < MAX_WORDS; word++) {
    uint64_t pair = 0;
    for (int half = 0; half < 2; half++) {
      int place[] = {lane / 4, lane % 4 * 2 + half}, owner = thread - lane + 8 * word;
      const char *line = address(machine, value->operands, owner + place[value->bits], 16, false);
      pair |= ey_lane_load(EY_U16, line, (uint64_t)place[!value->bits]) << 16 * half;
    }
    row_of(machine, value, (uint64_t)word)[thread] = pair;
  }
}

// One subgroup's instruction, on f16 operands.
static void multiply(const machine_t *machine, const ey_value_t *value, int first_thread) {
  const instruction_t *model = machine->instruction;
  double matrices[2][MAX_SIDE][MAX_SIDE] = {0};
  ey_value_t **words = value->parts + model->accumulators;
  for (int side = 0; side < 2; words += model->operand_elements[side++] / 2)
    for (int lane = 0; lane < model->lanes; lane++)
      for (int i = 0; i < model->operand_elements[side]; i++) {
        ey_position_t at = (side ? model->b : model->a)(lane, i);
        uint64_t bits = of(machine, words[i / 2])[first_thread + lane] >> i % 2 * 16 & 0xFFFF;
        matrices[side][at.row][at.column] = ey_lane_as_double(EY_F16, bits);
      }
  assert_int_equal(words - value->parts, value->part_count);
  for (int lane = 0; lane < model->lanes; lane++)
    for (int i = 0; i < model->accumulators; i++) {
      ey_position_t at = model->c(lane, i);
      uint64_t *accumulator = &of(machine, value->parts[i])[first_thread + lane];
      double sum = ey_lane_as_double(EY_F32, *accumulator);
      for (int k = 0; k < MAX_SIDE; k++) sum += matrices[0][at.row][k] * matrices[1][at.column][k];
      *accumulator = f32_bits((float)sum);
    }
}

static uint64_t apply(ey_op_t op, ey_dtype_t to, ey_dtype_t from, uint64_t x, uint64_t y,
                      uint64_t z) {
  uint64_t result;
  ey_lanes_apply(op, to, from, &result, (const uint64_t *[]){&x, &y, &z}, 1);
  return result;
}

static uint64_t pick_bytes(uint64_t bytes, uint64_t choices) {
  uint64_t word = 0;
  for (int i = 0; i < 4; i++) word |= (bytes >> 8 * (choices >> 4 * i & 7) & 0xFF) << 8 * i;
  return word;
}

static uint64_t on_halves(ey_op_t op, uint64_t x, uint64_t y) {
  x = apply(EY_OP_cast, EY_F32, EY_F16, x & 0xFFFF, 0, 0);
  y = apply(EY_OP_cast, EY_F32, EY_F16, y & 0xFFFF, 0, 0);
  return apply(EY_OP_cast, EY_F16, EY_F32, apply(op, EY_F32, EY_F32, x, y, 0), 0, 0);
}

static uint64_t evaluate(const machine_t *machine, const ey_value_t *value, int thread) {
  ey_value_t *const *operands = value->operands;
  uint64_t x[3];
  for (int i = 0; i < 3; i++) x[i] = operands[i] ? of(machine, operands[i])[thread] : 0;
  ey_dtype_t type = value->dtype;
  switch (value->kind) {
    case EY_K_CONSTANT: return value->bits;
    case EY_K_WORKGROUP: return (uint64_t)machine->workgroup;
    case EY_K_THREAD: return (uint64_t)thread;
    case EY_K_OP:
      return apply(value->op, type, operands[ey_ops[value->op].arity - 1]->dtype, x[0], x[1], x[2]);
    case EY_K_FMA:
      return apply(EY_OP_add, type, type, apply(EY_OP_mul, type, type, x[0], x[1], 0), x[2], 0);
    case EY_K_WORD: return row_of(machine, operands[0], value->bits)[thread];
    case EY_K_PAIR:
      return apply(EY_OP_cast, EY_F16, EY_F32, x[0], 0, 0) |
             apply(EY_OP_cast, EY_F16, EY_F32, x[1], 0, 0) << 16;
    case EY_K_FAST_EXP2: return f32_bits(exp2f((float)ey_lane_as_double(type, x[0])));
    case EY_K_PICK_BYTES: return pick_bytes(x[1] << 32 | (uint32_t)x[0], value->bits);
    case EY_K_MASK_XOR: return (x[0] & x[1]) ^ x[2];
    case EY_K_PAIR_OP:
      return on_halves(value->op, x[0], x[1]) | on_halves(value->op, x[0] >> 16, x[1] >> 16) << 16;
    case EY_K_SHUFFLE: return of(machine, operands[0])[(uint64_t)thread ^ value->bits];
    case EY_K_VARIABLE:
    case EY_K_READ: return x[0];
    case EY_K_BINDING:
    case EY_K_SHARED:
    case EY_K_BARRIER:
    case EY_K_AWAIT_PREVIOUS_KERNEL:
    case EY_K_COMMIT_COPIES:
    case EY_K_AWAIT_COPIES: return 0;
    default: fail_msg("the simulator has no value of kind %d", value->kind); return 0;
  }
}

static void step(machine_t *machine, const ey_value_t *value, int thread) {
  if (ey_k_is_load(value) || ey_k_is_store(value) || value->kind == EY_K_COPY)
    access_memory(machine, value, thread);
  else if (value->kind == EY_K_LOAD_MATRICES)
    load_matrices(machine, value, thread);
  else if (value->kind == EY_K_ASSIGN)
    of(machine, value->operands[0])[thread] = of(machine, value->operands[1])[thread];
  else if (value->kind != EY_K_MMA)
    of(machine, value)[thread] = evaluate(machine, value, thread);
  else if (thread % machine->instruction->lanes == 0)
    multiply(machine, value, thread);
}

static void run_scope(machine_t *machine, const ey_scope_t *scope, const bool *is_active);

// A branch without an else is a loop that runs no times or once.
static void run_control(machine_t *machine, const ey_value_t *value, const bool *is_active) {
  assert_null(value->bodies[1]);
  for (int64_t counter = 0;; counter++) {
    bool goes_on[MAX_THREADS] = {0}, any_goes_on = false;
    for (int thread = 0; thread < machine->kernel->threads; thread++) {
      of(machine, value)[thread] = (uint64_t)counter;
      goes_on[thread] =
          is_active[thread] && counter < (int64_t)of(machine, value->operands[0])[thread];
      any_goes_on |= goes_on[thread];
    }
    if (!any_goes_on) return;
    run_scope(machine, value->bodies[0], goes_on);
  }
}

static void run_scope(machine_t *machine, const ey_scope_t *scope, const bool *is_active) {
  for (int i = 0; i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    if (value->bodies[0]) run_control(machine, value, is_active);
    for (int thread = 0; thread < machine->kernel->threads && !value->bodies[0]; thread++)
      if (is_active[thread]) step(machine, value, thread);
  }
}

void simulate(const ey_kernel_t *kernel, const instruction_t *instruction,
              const ey_map_t *memories) {
  ey_arena_t *arena = kernel->graph->arena;
  size_t size = (size_t)kernel->shared_bytes;
  machine_t machine = {kernel, instruction, memories, {EY_NEW_ARRAY(arena, char, size), size}};
  machine.values = EY_NEW_ARRAY(arena, uint64_t, kernel->value_count * MAX_WORDS * kernel->threads);
  bool all[MAX_THREADS];
  memset(all, true, sizeof all);
  for (; machine.workgroup < kernel->workgroups->constant; machine.workgroup++) {
    memset(machine.shared.bytes, 0xFF, size);  // NaN, in every float type
    run_scope(&machine, kernel->root, all);
  }
}
