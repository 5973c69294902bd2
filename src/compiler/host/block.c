// Writes a run of kernels as one block, which the VM records once and replays while sizes stay
// equal. Values that die within the block share the slots of one allocation, the slab, as registers
// would.
#include "compiler/host/program.h"

#define LEAST_SLOT_ALIGNMENT 64

typedef struct {
  ey_index_t size, offset;
  int free_after;  // the position of its last reader
} slot_t;

typedef struct {
  ey_program_t *program;
  ey_assembler_t *assembler;
  ey_graph_t *graph;
  int end;
  EY_LIST(slot_t) slots;
  uint32_t slab;
  ey_words_t buffers;  // the registers that the block binds
} block_t;

// Prefers the smallest free slot that is large enough, else the largest; then the one just used.
static bool is_better_slot(const slot_t *slot, const slot_t *best, int64_t needed) {
  if (!best) return true;
  int64_t size = ey_estimate(slot->size), best_size = ey_estimate(best->size);
  if (size == best_size) return slot->free_after > best->free_after;
  return best_size < needed ? size > best_size : size >= needed && size < best_size;
}

// Whether `size` is already the greatest of some sizes that include `bytes`.
static bool is_covered(ey_index_t size, ey_index_t bytes) {
  const ey_atom_t *atom = ey_as_atom(size);
  return size == bytes || (atom && atom->kind == EY_ATOM_MAX &&
                           (is_covered(atom->x, bytes) || is_covered(atom->y, bytes)));
}

static int take_slot(block_t *block, ey_index_t bytes, int position, int last_use) {
  ey_graph_t *graph = block->graph;
  int alignment = EY_MAX(block->program->kernels->target->binding_alignment, LEAST_SLOT_ALIGNMENT);
  bytes = ey_index_round_up(graph, bytes, alignment);
  slot_t *best = NULL;
  for (int i = 0; i < block->slots.count; i++) {
    slot_t *slot = &block->slots.items[i];
    if (slot->free_after < position && is_better_slot(slot, best, ey_estimate(bytes))) best = slot;
  }
  if (!best) {
    EY_PUSH(graph->arena, block->slots, (slot_t){bytes});
    best = &block->slots.items[block->slots.count - 1];
  }
  if (!is_covered(best->size, bytes)) best->size = ey_index_max(graph, best->size, bytes);
  best->free_after = last_use;
  return (int)(best - block->slots.items) + 1;
}

static void give_memory(block_t *block, ey_storage_t *storage, int position) {
  const ey_storage_t *last = storage;
  while (last->successor && last->last_use < block->end) last = last->successor;
  ey_index_t bytes = ey_byte_size(block->graph, storage->node);
  if (last->last_use < block->end) {
    storage->slot = take_slot(block, bytes, position, last->last_use);
    return;
  }
  storage->has_buffer = true;
  storage->buffer = block->assembler->buffer_count++;
  EY_ASSEMBLE(block->assembler, EY_VM_ALLOCATE, storage->buffer,
              ey_register(block->assembler, bytes));
}

// Memory from before the block may be the caller's or shared, and then is copied first.
static void take_over(block_t *block, ey_storage_t *state, uint32_t first_own_buffer) {
  const ey_storage_t *initial = state->predecessor;
  state->has_buffer = initial->has_buffer;
  state->buffer = initial->buffer;
  state->slot = initial->slot;
  if (initial->has_buffer && initial->buffer < first_own_buffer && !initial->node->is_exclusive)
    EY_ASSEMBLE(block->assembler, EY_VM_TAKE, initial->buffer, initial->buffer);
}

static void require_real_sizes(block_t *block, ey_indices_t shape) {
  ey_index_t zero = ey_int(block->graph, 0);
  for (int i = 0; i < shape.count; i++) {
    if (ey_proves_at_most(block->graph, zero, shape.at[i])) continue;
    uint32_t least = ey_register(block->assembler, zero),
             size = ey_register(block->assembler, shape.at[i]);
    ey_assemble_require(block->assembler, EY_VM_REQUIRE_AT_MOST, least, size,
                        "the inputs' sizes give a tensor a negative size");
  }
}

static void place_outputs(block_t *block, const ey_step_t *step, uint32_t first_own_buffer) {
  ey_plan_t *plan = block->program->plan;
  if (step->storage) {
    require_real_sizes(block, step->node->shape);
    give_memory(block, step->storage, step->position);
  }
  for (int i = 0; i < ey_state_count(step->node); i++) {
    ey_storage_t *state = ey_storage_of(plan, step->node->inputs.items[i]);
    if (state->predecessor)
      take_over(block, state, first_own_buffer);
    else
      give_memory(block, state, step->position);
  }
}

static void make_slab(block_t *block) {
  if (!block->slots.count) return;
  ey_index_t total = ey_int(block->graph, 0);
  for (int i = 0; i < block->slots.count; i++) {
    block->slots.items[i].offset = total;
    total = ey_index_add(block->graph, total, block->slots.items[i].size);
  }
  block->slab = block->assembler->buffer_count++;
  EY_ASSEMBLE(block->assembler, EY_VM_SLAB, block->slab, ey_register(block->assembler, total));
  ey_statistics_t *statistics = &block->assembler->module->statistics;
  statistics->largest_slab = EY_MAX(statistics->largest_slab, total->constant);
}

static uint32_t bound_position(block_t *block, uint32_t buffer) {
  int position = 0;
  while (position < block->buffers.count && block->buffers.items[position] != buffer) position++;
  if (position == block->buffers.count) EY_PUSH(block->graph->arena, block->buffers, buffer);
  return (uint32_t)position;
}

static void add_range(block_t *block, ey_node_t *node, ey_words_t *words) {
  ey_graph_t *graph = block->graph;
  const ey_storage_t *storage = ey_storage_of(block->program->plan, node);
  uint32_t source =
      storage->is_constant
          ? EY_RANGE_CONSTANT | ey_module_constant(block->assembler->module, storage->node)
          : bound_position(block, storage->slot ? block->slab : storage->buffer);
  ey_index_t offset =
      storage->slot ? block->slots.items[storage->slot - 1].offset : ey_int(graph, 0);
  EY_PUSH(graph->arena, *words, source);
  EY_PUSH(graph->arena, *words, ey_register(block->assembler, offset));
  EY_PUSH(graph->arena, *words, ey_register(block->assembler, ey_byte_size(graph, node)));
}

static void fill_states(block_t *block, const ey_node_t *update) {
  ey_plan_t *plan = block->program->plan;
  for (int i = 0; i < ey_state_count(update); i++) {
    ey_node_t *state = update->inputs.items[i];
    if (!state->inputs.count || ey_storage_of(plan, state)->predecessor) continue;
    ey_words_t words = {0};
    add_range(block, state->inputs.items[0], &words);
    add_range(block, state, &words);
    ey_instruction(block->assembler, EY_VM_COPY, words.items, words.count);
    block->assembler->module->statistics.copies++;
  }
}

ey_words_t ey_dispatch_operands(ey_assembler_t *assembler, ey_kernel_use_t use) {
  ey_module_builder_t *module = assembler->module;
  ey_graph_t *graph = assembler->graph;
  const ey_step_t *step = use.step;
  const ey_kernel_t *kernel = step->kernel;
  ey_words_t words = {0};
  EY_PUSH(graph->arena, words, use.number);
  EY_PUSH(graph->arena, words, ey_register(assembler, kernel->workgroups));
  EY_PUSH(graph->arena, words, ey_register(assembler, kernel->scratch_bytes));
  EY_PUSH(graph->arena, words, ey_module_string(module, ey_step_origin(graph, step)));
  EY_PUSH(graph->arena, words, ey_module_string(module, step->node->name));
  EY_PUSH(graph->arena, words, ey_register(assembler, ey_step_operations(graph, step)));
  for (int i = 0; i < kernel->sizes.count; i++)
    EY_PUSH(graph->arena, words, ey_register(assembler, kernel->sizes.items[i]));
  return words;
}

static void dispatch(block_t *block, const ey_step_t *step) {
  ey_assembler_t *assembler = block->assembler;
  ey_module_builder_t *module = assembler->module;
  const ey_kernel_t *kernel = step->kernel;
  if (ey_is_int(kernel->workgroups, 0)) return;
  ey_kernel_use_t use = {step, ey_kernel_number(block->program, step)};
  EY_PUSH(block->graph->arena, block->program->kernels->uses, use);
  ey_words_t words = ey_dispatch_operands(assembler, use);
  for (int i = 0; i < kernel->bindings.count; i++)
    add_range(block, kernel->bindings.items[i], &words);
  for (int64_t i = 0; i < module->options->dispatch_repeat_count; i++)
    ey_instruction(assembler, EY_VM_DISPATCH, words.items, words.count);
  module->statistics.dispatches++;
}

static void dispatch_alternatives(block_t *block, const ey_step_t *step) {
  for (ey_kernel_t *kernel = step->kernel; kernel; kernel = kernel->alternative) {
    ey_step_t *own = EY_COPY(block->graph->arena, step);
    own->kernel = kernel;
    dispatch(block, own);
  }
}

// The block's first instruction lists what its commands use, so they are written aside first.
static void assemble_commands(block_t *block, const ey_sequence_t *sequence, int first) {
  ey_assembler_t *assembler = block->assembler;
  ey_words_t before = assembler->code;
  assembler->code = (ey_words_t){0};
  ey_begin_keys(assembler);
  for (int i = first; i < block->end; i++) {
    const ey_step_t *step = sequence->steps.items[i];
    if (!step->kernel) continue;
    fill_states(block, step->node);
    dispatch_alternatives(block, step);
  }
  ey_instruction(assembler, EY_VM_END_BLOCK, NULL, 0);
  ey_words_t commands = assembler->code;
  assembler->code = before;
  ey_words_t keys = ey_end_keys(assembler);
  int after = assembler->code.count + 4 + keys.count + block->buffers.count + commands.count;
  EY_ASSEMBLE(assembler, EY_VM_BLOCK, assembler->block_count++, (uint32_t)after,
              (uint32_t)keys.count);
  ey_words(assembler, keys);
  ey_words(assembler, block->buffers);
  EY_PUSH_ALL(block->graph->arena, assembler->code, commands);
  ey_forget_indices(assembler);
}

void ey_assemble_block(ey_program_t *program, const ey_sequence_t *sequence, int first, int end) {
  block_t block = {program, program->assembler, program->assembler->graph, end};
  uint32_t first_own_buffer = block.assembler->buffer_count;
  for (int i = first; i < end; i++)
    if (sequence->steps.items[i]->kernel)
      place_outputs(&block, sequence->steps.items[i], first_own_buffer);
  make_slab(&block);
  assemble_commands(&block, sequence, first);
  block.assembler->module->statistics.blocks++;
}
