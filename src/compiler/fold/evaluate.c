// Constant folding. A constant node stays an expression until its bytes are needed, which for a
// weight is when the module is written. A node that only rearranges another, as packing does, is
// then a strided copy, streamed out in chunks. Any other, but for a large matmul, is compiled
// for the interpreter and run.
#include "compiler/fold/evaluate.h"

#include <string.h>

#include "compiler/fold/folding_limits.h"
#include "compiler/fold/matmul.h"
#include "compiler/graph/rewrite.h"
#include "compiler/kernel/interpreted.h"
#include "compiler/kernel/pointwise.h"
#include "interpreter/interpreter.h"
#include "interpreter/lanes.h"

#define CHUNK_BYTES (1 << 16)
#define MAX_CONDITIONS 4
#define RUNS_AHEAD 16
#define MAX_BLOCK 1024

typedef void (*sink_t)(void *context, const void *bytes, size_t size);

// An index that is a constant plus a multiple of each axis.
typedef struct {
  int64_t value;
  int64_t steps[EY_MAX_AXES];
} affine_t;

// A node that only rearranges another, with zeros where a condition fails.
typedef struct {
  ey_node_t *source;
  const char *bytes;  // the source's
  int condition_count;
  affine_t forms[1 + MAX_CONDITIONS];  // the source offset, then each condition's margin
} copy_t;

static const void *bytes_of(ey_graph_t *graph, ey_node_t *node) {
  if (node->kind == EY_NODE_PARAMETER)
    ey_fail(graph, EY_INTERNAL, "parameter '%s' is not known while compiling", node->name);
  return node->kind == EY_NODE_CONSTANT ? node->data : ey_map_get(&graph->evaluated, node);
}

static bool match_affine(ey_graph_t *graph, ey_index_t index, ey_indices_t axes, affine_t *form) {
  *form = (affine_t){index->constant};
  for (int i = 0; i < axes.count; i++) {
    ey_index_t step = ey_index_stride(graph, index, axes.at[i]);
    if (!step || !ey_is_static(step)) return false;
    form->steps[i] = step->constant;
  }
  return !index->has_values;
}

static bool match_guard(ey_graph_t *graph, ey_expr_t guard, ey_indices_t axes, copy_t *copy) {
  if (ey_is_op(guard, EY_OP_and))
    return match_guard(graph, guard->operands[0], axes, copy) &&
           match_guard(graph, guard->operands[1], axes, copy);
  return guard->kind == EY_EXPR_CONDITION && copy->condition_count < MAX_CONDITIONS &&
         match_affine(graph, guard->indices[0], axes, &copy->forms[++copy->condition_count]);
}

static bool match_copy(ey_graph_t *graph, const ey_node_t *node, ey_expr_t expr, copy_t *copy) {
  if (expr->kind != EY_EXPR_LOAD || !node->shape.count) return false;
  ey_expr_t load = ey_flatten(graph, expr);
  ey_indices_t axes = ey_axes(graph, node->shape);
  *copy = (copy_t){load->node};
  return load->kind == EY_EXPR_LOAD && match_affine(graph, load->indices[0], axes, copy->forms) &&
         (!ey_guard_of(load) || match_guard(graph, ey_guard_of(load), axes, copy));
}

static bool passes(const copy_t *copy, int axis, int64_t position) {
  for (int i = 1; i <= copy->condition_count; i++)
    if (copy->forms[i].value + position * copy->forms[i].steps[axis] < 0) return false;
  return true;
}

// Copies `count` elements along the last axis, from `first` on, to `target` at element `at`.
static void copy_run(const copy_t *copy, const char *source, int axis, int64_t first, int64_t count,
                     char *target, int64_t at) {
  ey_dtype_t dtype = copy->source->dtype;
  int64_t step = copy->forms[0].steps[axis], offset = copy->forms[0].value + first * step;
  bool all_pass = passes(copy, axis, first) && passes(copy, axis, first + count - 1);
  if (all_pass && ey_dtype_bits(dtype) == 32) {
    // A panel's runs lie a row apart, which no hardware prefetcher follows.
    int64_t ahead = axis ? RUNS_AHEAD * copy->forms[0].steps[axis - 1] : 0;
    uintptr_t later = (uintptr_t)source + 4 * (uintptr_t)(offset + ahead);
    __builtin_prefetch((const void *)later);
    __builtin_prefetch((const void *)(later + 63));
    if (step == 1) memcpy(target + 4 * at, source + 4 * offset, 4 * (size_t)count);
    for (int64_t i = 0; step != 1 && i < count; i++)
      memcpy(target + 4 * (at + i), source + 4 * (offset + i * step), 4);
    return;
  }
  if (all_pass && ey_dtype_bits(dtype) == 16) {
    for (int64_t i = 0; i < count; i++)
      memcpy(target + 2 * (at + i), source + 2 * (offset + i * step), 2);
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    bool exists = all_pass || passes(copy, axis, first + i);
    ey_lane_store(dtype, target, (uint64_t)(at + i),
                  exists ? ey_lane_load(dtype, source, (uint64_t)(offset + i * step)) : 0);
  }
}

// Moves on along the first `rank` axes, like an odometer. False after the last position.
static bool advance(copy_t *copy, const ey_indices_t *shape, int rank, int64_t *position) {
  for (int axis = rank - 1; axis >= 0; axis--) {
    bool wraps = position[axis] + 1 == shape->at[axis]->constant;
    int64_t change = wraps ? -position[axis] : 1;
    position[axis] += change;
    for (int i = 0; i <= copy->condition_count; i++)
      copy->forms[i].value += change * copy->forms[i].steps[axis];
    if (!wraps) return true;
  }
  return false;
}

// The last few axes of a copy of narrow elements, whose runs would be too short to be worth a call.
typedef struct {
  int first_axis;
  int64_t count;
  int64_t offsets[MAX_BLOCK];
} block_t;

static bool is_tested_along(const copy_t *copy, int axis) {
  for (int i = 1; i <= copy->condition_count; i++)
    if (copy->forms[i].steps[axis]) return true;
  return false;
}

// False unless the block has several axes, and chunks hold a whole number of blocks.
static bool plan_block(const ey_node_t *node, const copy_t *copy, block_t *block) {
  *block = (block_t){node->shape.count, 1};
  for (int axis = node->shape.count - 1; axis >= 0; block->first_axis = axis--) {
    int64_t size = node->shape.at[axis]->constant;
    if (size > MAX_BLOCK || MAX_BLOCK % (block->count * size) || is_tested_along(copy, axis)) break;
    for (int64_t i = block->count; i < block->count * size; i++)
      block->offsets[i] = block->offsets[i - block->count] + copy->forms[0].steps[axis];
    block->count *= size;
  }
  return ey_dtype_bits(node->dtype) >= 4 && ey_dtype_bits(node->dtype) < 32 &&
         node->dtype != EY_BOOL && block->first_axis < node->shape.count - 1 && block->count > 1;
}

static unsigned nibble_at(const char *source, int64_t offset) {
  return (uint8_t)source[offset >> 1] >> (offset & 1) * 4 & 15;
}

static void gather_block(const block_t *block, int bits, const char *source, int64_t start,
                         char *target) {
  const int64_t *offsets = block->offsets;
  if (bits == 16)
    for (int64_t i = 0; i < block->count; i++)
      memcpy(target + 2 * i, source + 2 * (start + offsets[i]), 2);
  else if (bits == 8)
    for (int64_t i = 0; i < block->count; i++) target[i] = source[start + offsets[i]];
  else
    for (int64_t i = 0; i < block->count; i += 2)
      target[i / 2] = (char)(nibble_at(source, start + offsets[i]) |
                             nibble_at(source, start + offsets[i + 1]) << 4);
}

static void stream_blocks(const ey_node_t *node, copy_t *copy, const block_t *block, sink_t sink,
                          void *context) {
  char chunk[CHUNK_BYTES];
  const char *source = copy->bytes;
  size_t size = ey_dtype_bytes(node->dtype, (uint64_t)block->count), filled = 0;
  int64_t position[EY_MAX_AXES] = {0};
  do {
    if (passes(copy, 0, 0))
      gather_block(block, ey_dtype_bits(node->dtype), source, copy->forms[0].value, chunk + filled);
    else
      memset(chunk + filled, 0, size);
    filled = (filled + size) % CHUNK_BYTES;
    if (!filled) sink(context, chunk, CHUNK_BYTES);
  } while (advance(copy, &node->shape, block->first_axis, position));
  if (filled) sink(context, chunk, filled);
}

static void stream_copy(const ey_node_t *node, copy_t *copy, sink_t sink, void *context) {
  block_t block;
  if (plan_block(node, copy, &block)) {
    stream_blocks(node, copy, &block, sink, context);
    return;
  }
  char chunk[CHUNK_BYTES] = {0};
  const char *source = copy->bytes;
  int last = node->shape.count - 1;
  int64_t room = (int64_t)CHUNK_BYTES * 8 / ey_dtype_bits(node->dtype), filled = 0;
  int64_t length = node->shape.at[last]->constant, position[EY_MAX_AXES] = {0};
  do {
    for (int64_t first = 0, count; first < length; first += count) {
      count = EY_MIN(length - first, room - filled);
      copy_run(copy, source, last, first, count, chunk, filled);
      filled = (filled + count) % room;
      if (!filled) sink(context, chunk, CHUNK_BYTES);
    }
  } while (advance(copy, &node->shape, last, position));
  for (int64_t i = filled; i % ey_dtype_per_byte(node->dtype); i++)
    ey_lane_store(node->dtype, chunk, (uint64_t)i, 0);
  if (filled) sink(context, chunk, ey_dtype_bytes(node->dtype, (uint64_t)filled));
}

static void interpret(ey_graph_t *graph, ey_node_t *node, void *result) {
  ey_arena_t *arena = graph->arena;
  ey_kernel_t *kernel = ey_schedule_interpreted(graph, node);
  ey_text_t encoded = ey_encode_interpreted(kernel);
  ey_text_t executable = ey_link_interpreted(arena, &encoded, 1);
  ey_interpreted_kernel_t loaded;
  ey_arena_check(arena, ey_interpreter_load(executable.data, executable.length, 0, &loaded));
  void **bindings = EY_NEW_ARRAY(arena, void *, kernel->bindings.count);
  uint64_t *lengths = EY_NEW_ARRAY(arena, uint64_t, kernel->bindings.count);
  for (int i = 0; i < kernel->bindings.count; i++) {
    bindings[i] = i ? (void *)bytes_of(graph, kernel->bindings.items[i]) : result;
    lengths[i] = (uint64_t)ey_byte_size(graph, kernel->bindings.items[i])->constant;
  }
  void *scratch = ey_allocate(arena->heap, loaded.scratch_size + 1, 1);
  if (!scratch) ey_arena_throw(arena, ey_out_of_memory("folding a constant"));
  ey_interpreter_result_t outcome = EY_INTERPRETER_DONE;
  for (int64_t i = 0; i < kernel->workgroups->constant && !outcome; i++)
    outcome =
        ey_interpreter_run(&loaded, &(ey_kernel_call_t){bindings, lengths}, (uint64_t)i, scratch);
  ey_free(arena->heap, scratch);
  if (outcome) ey_fail(graph, EY_OUT_OF_RANGE, "folding a constant reads outside a tensor");
}

static void append_bytes(void *context, const void *bytes, size_t size) {
  char **next = context;
  memcpy(*next, bytes, size);
  *next += size;
}

static void multiply_floats(void *context, const void *bytes, size_t size) {
  float **next = context;
  float *products = *next;
  for (size_t i = 0; i < size / sizeof *products; i++) {
    float factor;
    memcpy(&factor, (const char *)bytes + i * sizeof factor, sizeof factor);
    products[i] *= factor;
  }
  *next += size / sizeof *products;
}

// A copy, times any number of others, as when a scale is folded into weights. False if `expr` is
// anything else.
static bool copy_and_scale(ey_graph_t *graph, const ey_node_t *node, ey_expr_t expr, void *data) {
  bool is_product = ey_is_op(expr, EY_OP_mul) && expr->dtype == EY_F32;
  int last = is_product && expr->operands[1]->kind == EY_EXPR_LOAD;
  copy_t copy;
  if (!match_copy(graph, node, is_product ? expr->operands[last] : expr, &copy) ||
      (is_product && !copy_and_scale(graph, node, expr->operands[!last], data)))
    return false;
  copy.bytes = bytes_of(graph, copy.source);
  char *bytes = data;
  float *floats = data;
  if (is_product)
    stream_copy(node, &copy, multiply_floats, &floats);
  else
    stream_copy(node, &copy, append_bytes, &bytes);
  return true;
}

// A large matmul, and then its epilogue in place. False if the node is anything else.
static bool multiply_matrices(ey_graph_t *graph, ey_node_t *node, void *data) {
  ey_contraction_t found;
  if (node->dtype != EY_F32 || !ey_find_matmul(graph, ey_body(node), &found) ||
      !ey_can_fold_matmul(graph, node, &found))
    return false;
  ey_fold_matmul(graph, node, &found, bytes_of(graph, found.lhs->node),
                 bytes_of(graph, found.rhs->node), data);
  if (found.sum == ey_body(node)) return true;
  ey_node_t *sums =
      ey_node_add(graph, &(ey_node_t){EY_NODE_CONSTANT, .dtype = EY_F32, .shape = node->shape,
                                      .data = data, .is_constant = true});
  ey_expr_t load = ey_load(graph, sums, ey_axes(graph, node->shape));
  interpret(graph,
            ey_compute(graph, node->shape, ey_replace(graph, ey_body(node), found.sum, load)),
            data);
  return true;
}

// For a computed node whose inputs are all known.
static void evaluate(ey_graph_t *graph, ey_node_t *node, void *data) {
  if (!copy_and_scale(graph, node, ey_body(node), data) && !multiply_matrices(graph, node, data))
    interpret(graph, node, data);
}

static void keep(ey_graph_t *graph, ey_node_t *node) {
  int64_t size = ey_byte_size(graph, node)->constant;
  ey_charge_for_folding(graph, node);
  char *data = ey_arena_allocate(graph->arena, (size_t)size + 1, 1);
  if (size) evaluate(graph, node, data);
  ey_map_put(&graph->evaluated, node, data);
}

static ey_node_t *first_unknown_input(ey_graph_t *graph, const ey_node_t *node) {
  for (int i = 0; i < node->inputs.count; i++) {
    ey_node_t *input = node->inputs.items[i];
    if (input->kind == EY_NODE_COMPUTE && !bytes_of(graph, input)) return input;
  }
  return NULL;
}

static void evaluate_inputs(ey_graph_t *graph, ey_node_t *node) {
  ey_nodes_t path = {0};
  EY_PUSH(graph->arena, path, node);
  while (path.count) {
    ey_node_t *top = path.items[path.count - 1], *unknown = first_unknown_input(graph, top);
    if (unknown)
      EY_PUSH(graph->arena, path, unknown);
    else if (--path.count)
      keep(graph, top);
  }
}

bool ey_can_evaluate(ey_graph_t *graph, ey_node_t *node) {
  ey_map_t seen = {graph->arena};
  ey_nodes_t found = {0};
  EY_PUSH(graph->arena, found, node);
  for (int i = 0; i < found.count; i++) {
    node = found.items[i];
    if (!node->is_constant || node->kind == EY_NODE_PARAMETER) return false;
    if (ey_map_get(&seen, node)) continue;
    ey_map_put(&seen, node, node);
    EY_PUSH_ALL(graph->arena, found, node->inputs);
  }
  return true;
}

const void *ey_constant_data(ey_graph_t *graph, ey_node_t *node) {
  if (!node->is_constant) ey_fail(graph, EY_INTERNAL, "a value is not known while compiling");
  const void *known = node->data ? ey_map_get(&graph->evaluated, node) : bytes_of(graph, node);
  if (known) return known;
  if (node->kind == EY_NODE_COMPUTE) {
    evaluate_inputs(graph, node);
    keep(graph, node);
    return bytes_of(graph, node);
  }
  if (node->data &&
      (uintptr_t)node->data % (uintptr_t)EY_MAX(ey_dtype_bits(node->dtype) / 8, 1) == 0)
    return node->data;
  known = ey_arena_copy(graph->arena, node->data, (size_t)node->source_bytes, 1);
  ey_map_put(&graph->evaluated, node, known);
  return known;
}

static void free_workspace(void *resource) {
  ey_graph_t *graph = resource;
  ey_free(graph->arena->heap, graph->workspace);
}

// One block serves every large constant in turn, since fresh pages cost more than filling them.
static void *workspace_of(ey_graph_t *graph, size_t size) {
  if (size < graph->workspace_size) return graph->workspace;
  if (!graph->workspace_size) ey_arena_defer(graph->arena, free_workspace, graph);
  free_workspace(graph);
  graph->workspace_size = size + 1;
  graph->workspace = ey_allocate(graph->arena->heap, size + 1, 1);
  if (!graph->workspace) ey_arena_throw(graph->arena, ey_out_of_memory("folding a constant"));
  return graph->workspace;
}

static void visit_constant(ey_graph_t *graph, ey_node_t *node, sink_t visit, void *context) {
  size_t size = (size_t)ey_byte_size(graph, node)->constant;
  if (!size || bytes_of(graph, node)) {
    visit(context, bytes_of(graph, node), size);
    return;
  }
  ey_charge_for_folding(graph, node);
  evaluate_inputs(graph, node);
  char *bytes = workspace_of(graph, size);
  bytes[size - 1] = 0;  // elements that share bytes may not fill the last
  evaluate(graph, node, bytes);
  visit(context, bytes, size);
}

typedef struct {
  const ey_node_t *node;
  copy_t copy;
  sink_t sink;
  void *context;
} streamer_t;

static void stream_from(void *context, const void *source, size_t size) {
  (void)size;
  streamer_t *streamer = context;
  streamer->copy.bytes = source;
  stream_copy(streamer->node, &streamer->copy, streamer->sink, streamer->context);
}

// A transformed weight is there to be packed, so it too is dropped once that is done.
void ey_stream_constant(ey_graph_t *graph, ey_node_t *node, sink_t sink, void *context) {
  if (!ey_byte_size(graph, node)->constant) return;
  streamer_t streamer = {node, .sink = sink, .context = context};
  if (bytes_of(graph, node) || !match_copy(graph, node, ey_body(node), &streamer.copy)) {
    visit_constant(graph, node, sink, context);
    return;
  }
  ey_charge_for_folding(graph, node);
  ey_node_t *source = streamer.copy.source;
  // Many small slices of one source would each work it out again.
  if (ey_byte_size(graph, source)->constant > ey_byte_size(graph, node)->constant &&
      source->kind == EY_NODE_COMPUTE)
    ey_constant_data(graph, source);
  visit_constant(graph, source, stream_from, &streamer);
}
