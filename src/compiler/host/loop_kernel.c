#include "compiler/host/loop_kernel.h"

#include <string.h>

#include "compiler/analysis/contraction.h"
#include "compiler/kernel/lower.h"

// A kernel with this little work gains nothing from threads, however many workgroups it has.
#define SMALL_WORK 4096
// The host would pass a larger value on without copying it.
#define SMALL_COPY_BYTES 65536
// Of kernel IR. A larger body would slow the C compiler, and hardly feels the host's share.
#define MOST_VALUES 20000

typedef struct {
  ey_graph_t *graph;
  ey_plan_t *plan;
  const ey_sequence_t *body;
  ey_lowering_t lowering;
  ey_map_t places;  // for each storage, the node that is bound or has scratch memory
  ey_index_t excess;
} builder_t;

// A state that took over its initial value has no memory of its own.
static ey_storage_t *memory_of(ey_plan_t *plan, ey_node_t *node) {
  ey_storage_t *storage = ey_storage_of(plan, node);
  while (storage->predecessor && storage->predecessor->home == storage->home)
    storage = storage->predecessor;
  return storage;
}

static ey_node_t *new_scratch(builder_t *builder, ey_index_t bytes) {
  return ey_lower_scratch(&builder->lowering, EY_U8, (ey_indices_t){1, {bytes}});
}

// A pointer of type `dtype`, to where a node of new_scratch or a bound one lies.
static ey_value_t *pointer_into(builder_t *builder, ey_node_t *place, ey_dtype_t dtype) {
  ey_kernel_t *kernel = builder->lowering.kernel;
  const ey_value_t *start = ey_lower_lookup(&builder->lowering, place);
  if (!start) start = ey_k_binding(kernel, place);
  return ey_k_emit(kernel, (ey_value_t){start->kind, .dtype = dtype, .bits = start->bits,
                                        .operands = {start->operands[0]}});
}

static ey_value_t *pointer_to(builder_t *builder, ey_node_t *node, ey_dtype_t dtype) {
  const ey_storage_t *memory = memory_of(builder->plan, node);
  if (!ey_map_get(&builder->places, memory)) {
    ey_node_t *place = node;
    if (memory->home == builder->body)
      place = memory->node->kind == EY_NODE_ARGUMENT
                  ? memory->node
                  : new_scratch(builder, ey_byte_size(builder->graph, memory->node));
    ey_map_put(&builder->places, memory, place);
  }
  return pointer_into(builder, ey_map_get(&builder->places, memory), dtype);
}

static void add_excess(builder_t *builder, ey_index_t excess) {
  builder->excess = ey_index_max(builder->graph, builder->excess, excess);
}

static void copy(builder_t *builder, ey_value_t *target, ey_value_t *source, ey_node_t *like) {
  ey_index_t bytes = ey_byte_size(builder->graph, like);
  add_excess(builder, ey_index_offset(builder->graph, bytes, -SMALL_COPY_BYTES));
  ey_value_t *count = ey_lower_index(&builder->lowering, bytes);
  ey_k_emit(builder->lowering.kernel,
            (ey_value_t){EY_K_COPY_BYTES, .operands = {target, source, count}});
}

// One kernel of the body, while it is being inlined.
typedef struct {
  builder_t *builder;
  const ey_kernel_t *source;
  ey_value_t *workgroup, *scratch_offset;
  ey_map_t copies;  // of its values
} inliner_t;

static void inline_scope(inliner_t *inliner, const ey_scope_t *scope);

static void inline_control(inliner_t *inliner, const ey_value_t *value, ey_value_t *operand) {
  ey_kernel_t *kernel = inliner->builder->lowering.kernel;
  if (value->kind == EY_K_LOOP)
    ey_map_put(&inliner->copies, value, ey_k_loop(kernel, operand));
  else
    ey_k_if(kernel, operand);
  inline_scope(inliner, value->bodies[0]);
  if (value->bodies[1]) {
    ey_k_else(kernel);
    inline_scope(inliner, value->bodies[1]);
  }
  ey_k_end(kernel);
}

static ey_value_t *inline_value(inliner_t *inliner, ey_value_t model) {
  ey_kernel_t *kernel = inliner->builder->lowering.kernel;
  if (model.kind == EY_K_WORKGROUP) return inliner->workgroup;
  if (model.kind == EY_K_SIZE) return ey_k_size(kernel, inliner->source->sizes.items[model.bits]);
  if (model.kind == EY_K_BINDING)
    return pointer_to(inliner->builder, inliner->source->bindings.items[model.bits], model.dtype);
  if (model.kind == EY_K_SCRATCH)
    model.operands[0] = ey_k_binary(kernel, EY_OP_add, model.operands[0], inliner->scratch_offset);
  return ey_k_emit(kernel, model);
}

static void inline_scope(inliner_t *inliner, const ey_scope_t *scope) {
  for (int i = 0; i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    ey_value_t model = *value;
    for (size_t j = 0; j < EY_COUNT_OF(model.operands); j++)
      if (model.operands[j]) model.operands[j] = ey_map_get(&inliner->copies, model.operands[j]);
    if (value->bodies[0])
      inline_control(inliner, value, model.operands[0]);
    else
      ey_map_put(&inliner->copies, value, inline_value(inliner, model));
  }
}

static void fill_states(builder_t *builder, const ey_node_t *update) {
  for (int i = 0; i < ey_state_count(update); i++) {
    ey_node_t *state = update->inputs.items[i];
    if (ey_storage_of(builder->plan, state)->predecessor) continue;
    ey_value_t *initial = pointer_to(builder, state->inputs.items[0], EY_U8);
    copy(builder, pointer_to(builder, state, EY_U8), initial, state);
  }
}

static ey_index_t excess_of(ey_graph_t *graph, const ey_step_t *step) {
  const ey_node_t *node = step->node;
  ey_index_t work =
      ey_product(graph, node->kind == EY_NODE_UPDATE ? ey_extents(node->shape) : node->shape);
  for (int i = 0; i < step->group.stages.count; i++)
    work = ey_index_add(graph, work, ey_operation_count(graph, step->group.stages.items[i]));
  return ey_index_min(graph, ey_index_offset(graph, step->kernel->workgroups, -1),
                      ey_index_offset(graph, work, -SMALL_WORK));
}

static void inline_step(builder_t *builder, const ey_step_t *step) {
  ey_lowering_t *lowering = &builder->lowering;
  add_excess(builder, excess_of(builder->graph, step));
  fill_states(builder, step->node);
  inliner_t inliner = {builder, step->kernel, .copies = {builder->graph->arena}};
  inliner.scratch_offset = ey_lower_index(lowering, lowering->kernel->scratch_bytes);
  new_scratch(builder, step->kernel->scratch_bytes);
  ey_index_t workgroup = ey_lower_loop(lowering, step->kernel->workgroups);
  inliner.workgroup = ey_lower_index(lowering, workgroup);
  inline_scope(&inliner, step->kernel->root);
  ey_lower_end_loop(lowering, workgroup);
}

// A value that moves from one carried buffer to another is set aside before any is overwritten.
static void carry_results(builder_t *builder) {
  const ey_region_t *region = builder->body->region;
  ey_value_t **sources = EY_NEW_ARRAY(builder->graph->arena, ey_value_t *, region->results.count);
  for (int i = 0; i < region->results.count; i++) {
    ey_node_t *result = region->results.items[i];
    const ey_storage_t *memory = memory_of(builder->plan, result);
    if (memory->node == region->arguments.items[i]) continue;
    ey_value_t *source = sources[i] = pointer_to(builder, result, EY_U8);
    if (memory->home != builder->body || memory->node->kind != EY_NODE_ARGUMENT) continue;
    sources[i] =
        pointer_into(builder, new_scratch(builder, ey_byte_size(builder->graph, result)), EY_U8);
    copy(builder, sources[i], source, result);
  }
  for (int i = 0; i < region->results.count; i++) {
    ey_node_t *argument = region->arguments.items[i];
    if (sources[i]) copy(builder, pointer_to(builder, argument, EY_U8), sources[i], argument);
  }
}

static void emit_loop(builder_t *builder) {
  ey_kernel_t *kernel = builder->lowering.kernel;
  ey_value_t *flag = pointer_to(builder, builder->body->region->arguments.items[0], EY_U8);
  ey_k_loop(kernel, ey_k_integer(kernel, INT64_MAX));
  flag = ey_k_emit(
      kernel, (ey_value_t){EY_K_LOAD, .dtype = EY_U8, .operands = {flag, ey_k_integer(kernel, 0)}});
  ey_value_t *is_done = ey_k_binary(kernel, EY_OP_eq, flag, ey_k_constant(kernel, EY_U8, 0));
  ey_k_emit(kernel, (ey_value_t){EY_K_RETURN, .operands = {is_done}});
  for (int i = 0; i < builder->body->steps.count; i++)
    if (builder->body->steps.items[i]->kernel) inline_step(builder, builder->body->steps.items[i]);
  carry_results(builder);
  ey_k_end(kernel);
}

static bool keeps_its_sizes(const ey_step_t *loop, const ey_region_t *body) {
  for (int i = 0; i < body->arguments.count; i++) {
    ey_indices_t shape = loop->results.items[i]->node->shape;
    if (!ey_same_indices(shape, body->arguments.items[i]->shape) ||
        !ey_same_indices(shape, body->results.items[i]->shape))
      return false;
  }
  return true;
}

// The host checks sizes that may be negative. And within one function, C lets memory have one type.
static bool can_inline(ey_plan_t *plan, const ey_step_t *step) {
  if (!step->kernel) return !ey_is_effect(step->node);
  for (int i = 0; step->storage && i < step->node->shape.count; i++)
    if (!ey_proves_at_most(plan->graph, ey_int(plan->graph, 0), step->node->shape.at[i]))
      return false;
  for (int i = 0; i < step->kernel->bindings.count; i++) {
    ey_node_t *binding = step->kernel->bindings.items[i];
    const ey_storage_t *memory = memory_of(plan, binding);
    if (memory->home == step->home && memory->node->dtype != binding->dtype) return false;
  }
  return true;
}

// A dispatch has one message for its faults, which `dispatched` gets from the body's checks.
static bool can_inline_body(ey_plan_t *plan, const ey_sequence_t *body, ey_node_t *dispatched) {
  int values = 0;
  dispatched->name = NULL;
  for (int i = 0; i < body->steps.count; i++) {
    const ey_step_t *step = body->steps.items[i];
    if (!can_inline(plan, step)) return false;
    values += step->kernel ? step->kernel->value_count : 0;
    if (step->node->kind != EY_NODE_CHECK) continue;
    if (dispatched->name && strcmp(dispatched->name, step->node->name) != 0) return false;
    dispatched->name = step->node->name;
  }
  return values <= MOST_VALUES;
}

// Whether `excess` is 0 when every unknown size is 1.
static bool is_ever_small(ey_graph_t *graph, ey_index_t excess) {
  ey_expr_t expr = ey_from_index(graph, excess);
  ey_atoms_t atoms = ey_expr_atoms(graph, &expr, 1);
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  for (int i = 0; i < atoms.count; i++)
    if (atoms.items[i]->kind == EY_ATOM_SYMBOL)
      ey_rewriter_bind(&rewriter, atoms.items[i]->index, ey_int(graph, 1));
  return ey_is_int(ey_rewrite_index(&rewriter, excess), 0);
}

ey_loop_kernel_t ey_make_loop_kernel(ey_plan_t *plan, const ey_target_t *target,
                                     const ey_step_t *loop) {
  ey_graph_t *graph = plan->graph;
  const ey_sequence_t *body = ey_sequence_of(plan, loop->node->regions[0]);
  ey_node_t *node = EY_COPY(graph->arena, loop->node);
  if (!target->cpu || target->options->skips_passes || !keeps_its_sizes(loop, body->region) ||
      !can_inline_body(plan, body, node))
    return (ey_loop_kernel_t){0};
  builder_t builder = {graph,          plan,
                       body,           ey_lowering_create(graph, target->cpu->lanes),
                       {graph->arena}, ey_int(graph, 0)};
  emit_loop(&builder);
  if (!is_ever_small(graph, builder.excess)) return (ey_loop_kernel_t){0};
  ey_step_t *step = EY_NEW(graph->arena, ey_step_t);
  *step = (ey_step_t){node, .group = {{&step->node, 1}}, .kernel = builder.lowering.kernel};
  return (ey_loop_kernel_t){step, builder.excess};
}
