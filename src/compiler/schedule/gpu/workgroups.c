// Builds the updates that workgroups.h describes, fuses their sources, and lowers them.
#include "compiler/schedule/gpu/workgroups.h"

#include "compiler/analysis/contraction.h"
#include "compiler/schedule/gpu/accesses.h"
#include "compiler/schedule/gpu/splitting.h"

// A source is computed where it is read if that takes at most so many times the work.
#define MOST_REPEATS 3

// ---- Building ----

ey_workgroup_t *ey_begin_workgroups(ey_graph_t *graph, ey_indices_t grid, int size) {
  ey_workgroup_t *group = EY_NEW(graph->arena, ey_workgroup_t);
  *group = (ey_workgroup_t){graph, ey_new_axes(graph, grid), .size = size};
  group->thread = ey_axis(graph, ey_int(graph, size));
  return group;
}

ey_node_t *ey_new_shared(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape) {
  return ey_node_add(graph, &(ey_node_t){EY_NODE_SHARED, .dtype = dtype, .shape = shape});
}

void ey_put(ey_workgroup_t *group, ey_node_t *tensor, ey_indices_t position, ey_expr_t value,
            ey_expr_t guard) {
  ey_graph_t *graph = group->graph;
  EY_PUSH(graph->arena, group->stores,
          ey_store(graph, tensor, position, ey_cast(graph, value, tensor->dtype), guard));
}

static void add_statement(ey_workgroup_t *group, ey_statement_t statement) {
  EY_PUSH(group->graph->arena, group->statements.list, statement);
}

void ey_end_step(ey_workgroup_t *group) {
  int count = group->stores.count - group->step_start;
  if (count) add_statement(group, (ey_statement_t){EY_STATEMENT_STEP, count});
  group->step_start = group->stores.count;
}

ey_index_t ey_begin_steps(ey_workgroup_t *group, ey_index_t count, ey_index_t limit) {
  ey_end_step(group);
  ey_index_t counter = ey_axis(group->graph, count);
  ey_append(group->graph, &group->counters, counter);
  add_statement(
      group, (ey_statement_t){EY_STATEMENT_LOOP, .counter = counter,
                              .limit = limit ? ey_index_min(group->graph, limit, count) : count});
  return counter;
}

void ey_end_steps(ey_workgroup_t *group) {
  ey_end_step(group);
  add_statement(group, (ey_statement_t){EY_STATEMENT_END_LOOP});
}

ey_node_t *ey_end_workgroups(ey_workgroup_t *group) {
  ey_graph_t *graph = group->graph;
  ey_end_step(group);
  ey_node_t *update =
      ey_update(graph, ey_indices_join(graph, group->position, EY_INDICES(group->thread)),
                group->counters, group->stores.items, group->stores.count);
  update->statements = &group->statements;
  return update;
}

// ---- Fusing sources ----
//
// Fusion leaves a node alone if several loads read it, as they do when a thread takes several
// elements.

static double count_reads(ey_graph_t *graph, const ey_node_t *update, const ey_node_t *source) {
  ey_exprs_t parts = ey_expr_parts(graph, update->exprs.items, update->exprs.count);
  double total = 0;
  for (int i = 0; i < parts.count; i++) {
    if (parts.items[i]->node != source) continue;
    double count = 1;
    for (int j = 0; j < parts.items[i]->axes.count; j++)
      count *= (double)ey_estimate(ey_extent(parts.items[i]->axes.items[j]));
    total += count;
  }
  return total;
}

// Maps each node that has one reader to that reader, and any other that is read to itself.
static ey_map_t find_readers(ey_graph_t *graph, ey_order_t order) {
  ey_map_t readers = ey_find_pinned(graph, order);
  for (int i = 0; i < order.nodes.count; i++)
    for (int j = 0; j < order.nodes.items[i]->inputs.count; j++) {
      ey_node_t *input = order.nodes.items[i]->inputs.items[j];
      ey_map_put(&readers, input, ey_map_get(&readers, input) ? input : order.nodes.items[i]);
    }
  return readers;
}

static ey_expr_t inline_source(ey_rewriter_t *rewriter, ey_expr_t expr) {
  return expr->node && ey_map_get(rewriter->context, expr->node)
             ? ey_inline_load(rewriter->graph, expr)
             : expr;
}

// A constant is left to be stored, unless it is a formula alone, as positions are.
static bool can_fuse(ey_graph_t *graph, const ey_map_t *readers, const ey_node_t *update,
                     const ey_node_t *source) {
  if (source->kind != EY_NODE_COMPUTE || ey_body(source)->has_loop) return false;
  bool is_own = !source->is_constant && source->loop_depth >= update->loop_depth &&
                ey_map_get(readers, source) == update;
  return (is_own || !source->inputs.count) &&
         count_reads(graph, update, source) <= MOST_REPEATS * ey_estimate_product(source->shape);
}

static void fuse_sources(ey_graph_t *graph, const ey_map_t *readers, ey_node_t *update) {
  ey_map_t fused = {graph->arena};
  for (int i = 0; i < update->inputs.count; i++) {
    ey_node_t *source = update->inputs.items[i];
    if (can_fuse(graph, readers, update, source)) ey_map_put(&fused, source, source);
  }
  ey_rewriter_t loads = ey_rewriter(graph, &fused);
  loads.after = inline_source;
  if (fused.count) ey_retarget_node(&loads, &fused, update);
}

void ey_pass_fuse_sources(ey_pass_context_t *context) {
  ey_order_t order = ey_order_graph(context->graph);
  ey_map_t readers = find_readers(context->graph, order);
  for (int i = 0; i < order.nodes.count; i++)
    if (order.nodes.items[i]->statements)
      fuse_sources(context->graph, &readers, order.nodes.items[i]);
}

// ---- Lowering ----

static void place_shared_tensors(ey_threads_t *threads, const ey_node_t *update) {
  for (int i = 0; i < update->inputs.count; i++) {
    ey_node_t *node = update->inputs.items[i];
    if (node->kind != EY_NODE_SHARED) continue;
    ey_node_t *flat =
        ey_shared_tensor(threads, node->dtype, ey_product(threads->graph, node->shape)->constant);
    ey_lower_bind(threads->lowering, node, ey_lower_lookup(threads->lowering, flat));
  }
}

static bool have_one_guard(const ey_expr_t *stores, int count) {
  for (int i = 1; i < count; i++)
    if (ey_guard_of(stores[i]) != ey_guard_of(stores[0])) return false;
  return true;
}

// Whether a thread may read an element of shared memory that another writes.
static bool has_race(ey_graph_t *graph, const ey_expr_t *stores, int count, bool all_store) {
  ey_exprs_t parts = ey_expr_parts(graph, stores, count);
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t load = parts.items[i];
    if (load->kind != EY_EXPR_LOAD || load->node->kind != EY_NODE_SHARED) continue;
    bool is_written = false, is_own = false;
    for (int j = 0; j < count; j++) {
      is_written |= stores[j]->node == load->node;
      is_own |= stores[j]->node == load->node && stores[j]->indices[0] == load->indices[0];
    }
    if (is_written && !(is_own && all_store)) return true;
  }
  return false;
}

// Whether a reduction or a fold uses nothing of the loops around it.
static bool is_closed(const ey_threads_t *threads, ey_expr_t loop) {
  for (int i = 0; i < loop->axes.count; i++)
    if (!ey_lower_lookup(threads->lowering, loop->axes.items[i])) return false;
  ey_exprs_t parts = ey_expr_parts(threads->graph, &loop, 1);
  ey_map_t own = {threads->graph->arena};
  for (int i = parts.count - 1; i >= 0; i--) {
    ey_expr_t part = parts.items[i];
    for (int j = 0; part->kind == EY_EXPR_FOLD && j < part->operand_count / 3; j++)
      ey_map_put(&own, part->operands[j], part);
    if (part->kind == EY_EXPR_ACCUMULATOR && !ey_map_get(&own, part) &&
        !ey_lower_lookup(threads->lowering, part))
      return false;
  }
  return true;
}

// Runs a loop once, where it would otherwise run again in each iteration of one that uses it.
static ey_expr_t run_loop(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_threads_t *threads = rewriter->context;
  bool is_loop = expr->kind == EY_EXPR_REDUCE || expr->kind == EY_EXPR_PICK;
  return is_loop && is_closed(threads, expr)
             ? ey_stand_in(threads, ey_lower(threads->lowering, expr))
             : expr;
}

static void evaluate(ey_threads_t *threads, ey_expr_t *stores, int count) {
  ey_rewriter_t loops = ey_rewriter(threads->graph, threads);
  loops.after = run_loop;
  for (int i = 0; i < count; i++) stores[i] = ey_rewrite(&loops, stores[i]);
  ey_preload(threads, stores, count);
  for (int i = 0; i < count; i++) {
    ey_lower(threads->lowering, stores[i]->operands[0]);
    ey_lower_access(threads->lowering, stores[i]);
  }
}

// Threads that store nothing skip the step. Memory changes, so what it loaded is then forgotten.
static void emit_step(ey_threads_t *threads, ey_expr_t *stores, int count) {
  ey_map_t known = ey_map_copy(&threads->lowering->values);
  bool is_uniform = have_one_guard(stores, count);
  bool must_wait = has_race(threads->graph, stores, count, is_uniform);
  ey_expr_t guard = is_uniform && !must_wait ? ey_guard_of(stores[0]) : NULL;
  if (guard) ey_emit_if(threads, guard);
  evaluate(threads, stores, count);
  if (must_wait) ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
  ey_store_together(threads, stores, count);
  if (guard) ey_k_end(threads->kernel);
  threads->lowering->values = known;
  threads->places = (ey_map_t){threads->graph->arena};
}

static void emit_loop(ey_threads_t *threads, const ey_statement_t *loop) {
  ey_map_t known = ey_map_copy(&threads->lowering->values);
  ey_value_t *count = ey_lower_index(threads->lowering, loop->limit);
  threads->lowering->values = known;
  ey_lower_bind(threads->lowering, loop->counter, ey_k_loop(threads->kernel, count));
}

static void bind_grid(ey_threads_t *threads, ey_indices_t axes) {
  ey_indices_t position = ey_lower_grid(threads->lowering, ey_extents(axes));
  for (int i = 0; i < axes.count; i++)
    ey_lower_bind(threads->lowering, axes.at[i], ey_lower_index(threads->lowering, position.at[i]));
}

void ey_schedule_workgroups(ey_threads_t *threads, const ey_node_t *update) {
  ey_graph_t *graph = threads->graph;
  ey_index_t thread = update->shape.at[update->number - 1];
  ey_set_thread_count(threads, (int)ey_extent(thread)->constant);
  ey_lower_bind(threads->lowering, thread, ey_lower_index(threads->lowering, threads->thread));
  bind_grid(threads, ey_indices_part(update->shape, 0, update->number - 1));
  place_shared_tensors(threads, update);
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  ey_expr_t *stores = EY_NEW_ARRAY(graph->arena, ey_expr_t, update->exprs.count);
  for (int i = 0; i < update->exprs.count; i++)
    stores[i] = ey_flatten(graph, update->exprs.items[i]);
  for (int i = 0, count = update->statements->list.count; i < count; i++) {
    const ey_statement_t *statement = &update->statements->list.items[i];
    if (statement->kind == EY_STATEMENT_LOOP) {
      emit_loop(threads, statement);
    } else if (statement->kind == EY_STATEMENT_END_LOOP) {
      ey_k_end(threads->kernel);
    } else {
      emit_step(threads, stores, statement->store_count);
      stores += statement->store_count;
      if (i + 1 < count) ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
    }
  }
}
