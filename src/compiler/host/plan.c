#include "compiler/host/plan.h"

#include <limits.h>

#include "compiler/host/kernel_reuse.h"
#include "compiler/host/levels.h"
#include "compiler/ops/sizes.h"
#include "compiler/passes/common/overwrites.h"

// A constant that is both larger than this and far larger than its sources is made at run time.
#define ALWAYS_STORED_BYTES (1 << 20)
#define MOST_GROWTH 4

static bool is_stored(ey_graph_t *graph, const ey_node_t *node) {
  if (!node->is_constant) return node->kind == EY_NODE_PARAMETER;
  int64_t bytes = ey_byte_size(graph, node)->constant;
  return bytes <= ALWAYS_STORED_BYTES || bytes / MOST_GROWTH <= node->source_bytes;
}

// The node whose bytes this one has, in the same order; or NULL.
static ey_node_t *aliased_node(ey_graph_t *graph, const ey_node_t *node) {
  if (node->kind == EY_NODE_BARRIER) return node->inputs.items[0];
  if (node->kind != EY_NODE_COMPUTE || ey_body(node)->kind != EY_EXPR_LOAD) return NULL;
  ey_expr_t load = ey_body(node);
  ey_indices_t position = ey_axes(graph, node->shape);
  for (int i = 0; i < position.count; i++)
    if (ey_is_int(node->shape.at[i], 1)) position.at[i] = ey_int(graph, 0);
  bool is_same = !ey_guard_of(load) && !load->is_flat &&
                 ey_product(graph, node->shape) == ey_product(graph, load->node->shape) &&
                 ey_ravel(graph, ey_expr_indices(load), load->node->shape) ==
                     ey_ravel(graph, position, node->shape);
  return is_same ? load->node : NULL;
}

static int depth_of(const ey_sequence_t *sequence) {
  int depth = 0;
  for (; sequence->owner; sequence = sequence->owner->home) depth++;
  return depth;
}

static ey_sequence_t *common_ancestor(ey_sequence_t *first, ey_sequence_t *second) {
  while (first != second) {
    if (depth_of(first) > depth_of(second))
      first = first->owner->home;
    else
      second = second->owner->home;
  }
  return first;
}

static ey_step_t *add_step(ey_plan_t *plan, ey_node_t *node, ey_sequence_t *home) {
  ey_step_t *step = EY_MAKE(plan->graph->arena, ey_step_t, node, home);
  ey_map_put(&plan->steps, node, step);
  return step;
}

// A pure node runs in the innermost region that holds all its users.
static void need(ey_plan_t *plan, ey_nodes_t nodes, ey_sequence_t *where) {
  for (int i = 0; i < nodes.count; i++) {
    ey_step_t *step = ey_step_of(plan, nodes.items[i]);
    if (step)
      step->home = common_ancestor(step->home, where);
    else if (!is_stored(plan->graph, nodes.items[i]))
      add_step(plan, nodes.items[i], where);
  }
}

static ey_sequence_t *add_sequence(ey_plan_t *plan, const ey_region_t *region, ey_step_t *owner) {
  ey_sequence_t *sequence =
      EY_MAKE(plan->graph->arena, ey_sequence_t, region, owner, .last_uses = {plan->graph->arena});
  ey_map_put(&plan->sequences, region, sequence);
  need(plan, region->arguments, sequence);
  need(plan, region->effects, sequence);
  need(plan, region->results, sequence);
  return sequence;
}

// But it stays outside any loop that the source has it outside, where it runs just once.
static void leave_loops(ey_step_t *step) {
  while (step->home->region->loop_depth > step->node->loop_depth)
    step->home = step->home->owner->home;
}

// 1 where the condition holds and otherwise 0; or NULL unless it only compares indices.
static ey_index_t condition_as_index(ey_graph_t *graph, ey_expr_t condition) {
  if (condition->kind == EY_EXPR_CONDITION)
    return ey_flag_at_most(graph, ey_index_scale(graph, condition->indices[0], -1), 0);
  bool needs_both = ey_is_op(condition, EY_OP_and);
  if (!needs_both && !ey_is_op(condition, EY_OP_or)) return NULL;
  ey_index_t x = condition_as_index(graph, condition->operands[0]);
  ey_index_t y = condition_as_index(graph, condition->operands[1]);
  return x && y ? (needs_both ? ey_index_min : ey_index_max)(graph, x, y) : NULL;
}

static ey_index_t size_test_of(ey_graph_t *graph, const ey_node_t *node) {
  const ey_node_t *condition = node->kind == EY_NODE_IF ? node->inputs.items[0] : NULL;
  bool reads_nothing = condition && condition->kind == EY_NODE_COMPUTE &&
                       !condition->inputs.count && !ey_body(condition)->axes.count;
  return reads_nothing ? condition_as_index(graph, ey_body(condition)) : NULL;
}

static void schedule_step(ey_plan_t *plan, const ey_target_t *target, const ey_map_t *groups,
                          ey_step_t *step) {
  ey_node_t *node = step->node;
  leave_loops(step);
  ey_derive_from(plan->graph, node);
  for (int i = 0; i < 2 && node->regions[i]; i++) add_sequence(plan, node->regions[i], step);
  if ((step->size_test = size_test_of(plan->graph, node))) return;
  if (!node->exprs.count || aliased_node(plan->graph, node)) {
    need(plan, node->inputs, step->home);
    return;
  }
  const ey_group_t *group = ey_map_get(groups, node);
  step->group = group ? *group : (ey_group_t){{&step->node, 1}};
  step->kernel = ey_schedule_or_reuse(plan->graph, target, &step->group, &plan->kernels);
  for (const ey_kernel_t *kernel = step->kernel; kernel; kernel = kernel->alternative)
    EY_PUSH_ALL(plan->graph->arena, step->bindings, kernel->bindings);
  need(plan, step->bindings, step->home);
  for (int i = 0; i < ey_state_count(node); i++)
    need(plan, (ey_nodes_t){&node->inputs.items[i], 1}, step->home);
}

static ey_storage_t *new_storage(ey_plan_t *plan, ey_node_t *node, const ey_step_t *step) {
  return EY_MAKE(plan->graph->arena, ey_storage_t, node, !step, step ? step->home : NULL,
                 step ? step->position : 0);
}

ey_storage_t *ey_storage_of(ey_plan_t *plan, ey_node_t *node) {
  ey_step_t *step = ey_step_of(plan, node);
  if (!step) (step = add_step(plan, node, NULL))->storage = new_storage(plan, node, NULL);
  return step->storage;
}

static void assign_storage(ey_plan_t *plan, ey_step_t *step, ey_storages_t *all) {
  ey_graph_t *graph = plan->graph;
  ey_node_t *node = step->node, *aliased = step->kernel ? NULL : aliased_node(graph, node);
  if (aliased) {
    step->storage = ey_storage_of(plan, aliased);
  } else if (node->kind == EY_NODE_RESULT) {
    const ey_step_t *source = ey_step_of(plan, node->inputs.items[0]);
    step->storage = source->node->kind == EY_NODE_UPDATE
                        ? ey_storage_of(plan, source->node->inputs.items[node->number])
                        : source->results.items[node->number];
  } else if (node->dtype != EY_DTYPE_NONE) {
    EY_PUSH(graph->arena, *all, step->storage = new_storage(plan, node, step));
  }
  for (int i = 0; i < node->result_types.count; i++) {
    EY_PUSH(graph->arena, step->results, new_storage(plan, ey_result(graph, node, i), step));
    EY_PUSH(graph->arena, *all, step->results.items[i]);
  }
}

static int *last_use_within(ey_sequence_t *sequence, ey_storage_t *storage) {
  if (sequence == storage->home) return &storage->last_use;
  int *position = ey_map_get(&sequence->last_uses, storage);
  if (position) return position;
  ey_map_put(&sequence->last_uses, storage, position = EY_NEW(sequence->last_uses.arena, int));
  EY_PUSH(sequence->last_uses.arena, sequence->borrowed, storage);
  return position;
}

// A use inside an if or a while also counts as a use by that whole step.
static void record_use(ey_plan_t *plan, ey_storage_t *storage, ey_sequence_t *where, int position) {
  int *last_use = last_use_within(where, storage);
  *last_use = EY_MAX(*last_use, position);
  if (where == storage->home) return;
  if (!where->owner) ey_fail(plan->graph, EY_INTERNAL, "a value is used outside its region");
  record_use(plan, storage, where->owner->home, where->owner->position);
}

static void record_uses(ey_plan_t *plan, ey_nodes_t nodes, ey_sequence_t *where, int position) {
  for (int i = 0; i < nodes.count; i++) {
    ey_storage_t *storage = ey_storage_of(plan, nodes.items[i]);
    if (storage && !storage->is_constant) record_use(plan, storage, where, position);
  }
}

static void record_reads(ey_plan_t *plan, const ey_step_t *step) {
  const ey_node_t *node = step->node;
  record_uses(plan, step->bindings, step->home, step->position);
  if (!step->kernel && !step->size_test && node->kind >= EY_NODE_ARGUMENT)
    record_uses(plan, node->inputs, step->home, step->position);
  // A state is filled only when its update runs.
  for (int i = 0; node->kind == EY_NODE_UPDATE && i < node->inputs.count; i++) {
    ey_node_t *state = node->inputs.items[i];
    if (state->kind != EY_NODE_STATE) break;
    record_uses(plan, (ey_nodes_t){&state, 1}, step->home, step->position);
    record_uses(plan, state->inputs, step->home, step->position);
  }
  for (int i = 0; i < 2 && node->regions[i]; i++)
    record_uses(plan, node->regions[i]->results, ey_sequence_of(plan, node->regions[i]), INT_MAX);
}

// Whether nothing reads `storage` after `step`. A loop around the step would come back to it.
static bool is_last_read(ey_storage_t *storage, const ey_step_t *step) {
  if (storage->is_constant || *last_use_within(step->home, storage) != step->position) return false;
  const ey_step_t *owner = step->home->owner;
  return step->home == storage->home ||
         (owner->node->kind == EY_NODE_IF && is_last_read(storage, owner));
}

bool ey_loop_consumes(ey_plan_t *plan, const ey_step_t *loop, ey_storage_t *initial) {
  const ey_sequence_t *body = ey_sequence_of(plan, loop->node->regions[0]);
  return is_last_read(initial, loop) && !ey_map_get(&body->last_uses, initial);
}

static bool takes_over(ey_plan_t *plan, const ey_step_t *step, const ey_storage_t *storage) {
  ey_nodes_t inputs = step->node->inputs;
  for (int i = 0; i < ey_state_count(step->node); i++)
    if (ey_storage_of(plan, inputs.items[i])->predecessor == storage) return true;
  return false;
}

// A state can take over its initial value if the update has no other use for that, and nor has
// anything after it.
static void plan_in_place(ey_plan_t *plan, const ey_step_t *step) {
  ey_nodes_t inputs = step->node->inputs, bindings = step->bindings;
  for (int i = 0; i < ey_state_count(step->node); i++) {
    if (!inputs.items[i]->inputs.count) continue;
    ey_storage_t *state = ey_storage_of(plan, inputs.items[i]);
    ey_storage_t *initial = ey_storage_of(plan, inputs.items[i]->inputs.items[0]);
    bool is_free = is_last_read(initial, step) && !takes_over(plan, step, initial);
    for (int j = 0; j < bindings.count; j++)
      is_free &= ey_storage_of(plan, bindings.items[j]) != initial;
    if (!is_free) continue;
    state->predecessor = initial;
    if (initial->home == step->home) initial->successor = state;
  }
}

// A branch lets go of an outer value as soon as it can, since what it makes may share that memory.
static void plan_early_releases(ey_plan_t *plan, ey_sequence_t *branch) {
  for (int i = 0; i < branch->borrowed.count; i++) {
    ey_storage_t *storage = branch->borrowed.items[i];
    int position = *last_use_within(branch, storage);
    ey_step_t *step = position < INT_MAX ? branch->steps.items[position] : NULL;
    if (step && is_last_read(storage, step) && !takes_over(plan, step, storage))
      EY_PUSH(plan->graph->arena, step->dying, storage);
  }
}

// Which nodes share a kernel. None do in the interpreter, or with --no-optimize.
static ey_map_t group_nodes(ey_graph_t *graph, const ey_target_t *target, ey_order_t order) {
  if (target->options->skips_passes || !(target->cpu || target->gpu))
    return (ey_map_t){graph->arena};
  return target->cpu ? ey_group_rows(graph, order) : ey_group_for_gpu(graph, target->gpu, order);
}

typedef EY_LIST(ey_step_t *) steps_t;

// The first walk. It gives the steps in an order in which they can run.
static steps_t schedule_steps(ey_plan_t *plan, const ey_target_t *target, ey_order_t order) {
  ey_map_t groups = group_nodes(plan->graph, target, order);
  int total = order.nodes.count;
  steps_t steps = {EY_NEW_ARRAY(plan->graph->arena, ey_step_t *, total) + total};
  for (int i = total - 1; i >= 0; i--) {
    ey_step_t *step = ey_step_of(plan, order.nodes.items[i]);
    if (!step) continue;
    ey_progress(target->options, "scheduling", (size_t)(total - i), (size_t)total);
    schedule_step(plan, target, &groups, step);
    *--steps.items = step;
    steps.count++;
  }
  if (target->gpu && target->gpu->overlaps_kernels)
    ey_order_by_levels(plan, steps.items, steps.count);
  return steps;
}

ey_plan_t *ey_plan_function(ey_graph_t *graph, const ey_target_t *target, ey_region_t *body) {
  ey_arena_t *arena = graph->arena;
  ey_plan_t *plan = EY_MAKE(arena, ey_plan_t, graph, {arena}, {arena}, .kernels = {arena});
  ey_order_t order = ey_order_region(graph, body);
  order.nodes = ey_order_reads_first(graph, order.nodes);
  ey_sequence_t *top = add_sequence(plan, body, NULL);
  steps_t steps = schedule_steps(plan, target, order);
  ey_storages_t storages = {0};
  for (int i = 0; i < steps.count; i++) {
    ey_step_t *step = steps.items[i];
    step->position = step->home->steps.count;
    EY_PUSH(arena, step->home->steps, step);
    assign_storage(plan, step, &storages);
  }
  for (int i = 0; i < steps.count; i++) record_reads(plan, steps.items[i]);
  record_uses(plan, body->results, top, INT_MAX);
  for (int i = 0; i < steps.count; i++)
    if (steps.items[i]->node->kind == EY_NODE_UPDATE) plan_in_place(plan, steps.items[i]);
  for (int i = 0; i < order.regions.count; i++)
    plan_early_releases(plan, ey_sequence_of(plan, order.regions.items[i]));
  for (int i = 0; i < storages.count; i++) {
    ey_storage_t *storage = storages.items[i];
    if (storage->last_use < INT_MAX && !storage->successor)
      EY_PUSH(arena, storage->home->steps.items[storage->last_use]->dying, storage);
  }
  return plan;
}
