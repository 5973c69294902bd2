// Fusion. Working back from the results, each node learns how the kernels after it would read it.
// It is substituted into them if that repeats no work, and otherwise starts a kernel of its own.
#include <string.h>

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/analysis/scores.h"
#include "compiler/passes/passes.h"

// These bound the size of one kernel, and so the time that it takes to compile.
#define MAX_CHAIN 48
#define MAX_VIEW_CHAIN 160
#define MAX_KERNEL_COST 1200
#define MAX_KERNEL_INPUTS 48
// A constant up to this size is folded even if it is larger than what it is made from.
#define SMALL_CONSTANT_BYTES (1 << 16)
// So is one up to this size, if it would be costly to work out at each use.
#define MOST_TABLE_BYTES (1 << 22)
// Checking for padding is too slow unless this many steps of a contraction share each check.
#define STEPS_PER_CHECK 16
#define LEAST_TAPS 2
#define MOST_GROWTH_BY_PADDING 4
// In the units of ey_expr_cost: what a logarithm takes.
#define COSTLY_EPILOGUE 20

typedef struct {
  ey_node_t *node;
  bool has_loop;
  int cost, input_count;
  ey_text_t origin;
} root_t;

// One way in which a kernel reads a node.
typedef struct {
  root_t *root;
  ey_expr_t load;         // in the root's axes
  double count;           // how many times it is evaluated
  int chain;              // how many substitutions lead to it
  ey_expr_t loop;         // the innermost one around it, or NULL
  ey_expr_t contraction;  // the sum whose operand it is part of, if that reuses its data
} use_t;

typedef struct {
  EY_LIST(use_t *) uses;
  root_t *root;  // if it is computed by a kernel of its own, or folded
  bool is_inlined;
} plan_t;

typedef struct {
  ey_graph_t *graph;
  ey_map_t pinned, masks, plans, uses, replacements, dequantisations, tables;
} fusion_t;

static plan_t *plan_of(fusion_t *fusion, const ey_node_t *node) {
  plan_t *plan = ey_map_get(&fusion->plans, node);
  if (!plan) ey_map_put(&fusion->plans, node, plan = EY_NEW(fusion->graph->arena, plan_t));
  return plan;
}

static void add_use(fusion_t *fusion, use_t use) {
  const void *key[] = {use.root, use.load};
  use_t *known = ey_map_get_bytes(&fusion->uses, key, sizeof key);
  if (!known) {
    known = EY_COPY(fusion->graph->arena, &use);
    ey_map_put_bytes(&fusion->uses, key, sizeof key, known);
    plan_t *plan = plan_of(fusion, use.load->node);
    EY_PUSH(fusion->graph->arena, plan->uses, known);
    use.root->input_count++;
  }
  known->count = EY_MAX(known->count, use.count);
  known->chain = EY_MAX(known->chain, use.chain);
  if (!known->loop) known->loop = use.loop;
}

// Records the loads in `expr`, which is evaluated in the circumstances of `outer`.
static void add_uses(fusion_t *fusion, ey_expr_t expr, use_t outer) {
  ey_graph_t *graph = fusion->graph;
  ey_contraction_t found = {0};
  bool is_contraction = ey_find_matmul(graph, expr, &found);
  ey_exprs_t parts = ey_expr_parts(graph, &expr, 1);
  // Outer loops come first here, so a load's first record knows its contraction.
  for (int i = parts.count - 1; i >= 0; i--) {
    ey_expr_t part = parts.items[i];
    if (part->kind != EY_EXPR_REDUCE && part->kind != EY_EXPR_FOLD) continue;
    use_t inner = outer;
    inner.loop = part;
    inner.count *= ey_estimate_steps(part);
    inner.contraction = is_contraction && part == found.sum ? part : NULL;
    for (int j = 0; j < part->operand_count; j++) add_uses(fusion, part->operands[j], inner);
  }
  for (int i = 0; i < parts.count; i++) {
    outer.load = parts.items[i];
    if (outer.load->kind == EY_EXPR_LOAD) add_use(fusion, outer);
  }
}

// `budget` bounds the walk, since as a tree a condition can be enormous.
static bool tests_only_position(ey_expr_t condition, int *budget) {
  if (ey_is_op(condition, EY_OP_and))
    return --*budget >= 0 && tests_only_position(condition->operands[0], budget) &&
           tests_only_position(condition->operands[1], budget);
  return condition->kind == EY_EXPR_CONDITION && !condition->indices[0]->has_values;
}

static bool is_positional(ey_expr_t condition) {
  return tests_only_position(condition, &(int){MAX_KERNEL_COST});
}

// The load, if `body` only rearranges or pads one tensor.
static ey_expr_t viewed_load(ey_expr_t body) {
  if (ey_is_op(body, EY_OP_select) && is_positional(body->operands[0]) &&
      body->operands[2]->kind == EY_EXPR_CONSTANT)
    body = body->operands[1];
  if (body->kind != EY_EXPR_LOAD || (ey_guard_of(body) && !is_positional(ey_guard_of(body))))
    return NULL;
  for (int i = 0; i < body->index_count; i++)
    if (body->indices[i]->has_values) return NULL;
  return body;
}

static bool checks_padding_too_often(ey_graph_t *graph, const use_t *use) {
  ey_expr_t load = use->contraction ? viewed_load(ey_inline_load(graph, use->load)) : NULL;
  ey_expr_t guard = load ? ey_guard_of(load) : NULL;
  if (!guard) return false;
  double steps = 1;
  for (int i = 0; i < use->contraction->index_count; i++) {
    ey_index_t axis = use->contraction->indices[i];
    if (!ey_expr_uses(guard, axis)) steps *= (double)ey_estimate(ey_extent(axis));
  }
  return steps < STEPS_PER_CHECK;
}

// Whether an index is a tap of a window: it moves with both the loop and the window's place.
static bool is_tap(ey_index_t index, ey_expr_t loop) {
  int steps = 0;
  for (int i = 0; i < loop->index_count; i++) steps += ey_index_uses(index, loop->indices[i]);
  return steps && steps < index->axes.count;
}

// Mirrored, wrapped or repeated padding, which a window would work out again at every tap.
static bool folds_window(ey_graph_t *graph, const ey_node_t *view, const use_t *use) {
  double size = ey_estimate_product(view->shape);
  if (!use->loop || view->is_constant || use->count < LEAST_TAPS * size ||
      size > MOST_GROWTH_BY_PADDING * ey_estimate_product(viewed_load(ey_body(view))->node->shape))
    return false;
  ey_indices_t axes = ey_axes(graph, view->shape);
  ey_atoms_t atoms = ey_expr_atoms(graph, view->exprs.items, 1);
  for (int i = 0; i < atoms.count; i++) {
    if (atoms.items[i]->kind < EY_ATOM_MOD || atoms.items[i]->kind > EY_ATOM_MAX) continue;
    for (int j = 0; j < axes.count; j++)
      if (ey_index_uses(atoms.items[i]->index, axes.at[j]) &&
          is_tap(use->load->indices[j], use->loop))
        return true;
  }
  return false;
}

static bool view_can_inline(ey_graph_t *graph, const ey_node_t *node, const plan_t *plan) {
  bool is_padded = ey_guard_of(viewed_load(ey_body(node))) != NULL;
  for (int i = 0; i < plan->uses.count; i++) {
    const use_t *use = plan->uses.items[i];
    if (use->chain > MAX_VIEW_CHAIN || (is_padded && checks_padding_too_often(graph, use)) ||
        folds_window(graph, node, use))
      return false;
  }
  return true;
}

// Folding this constant would store more than its sources, as dequantising a weight does.
static bool would_expand(ey_graph_t *graph, const ey_node_t *node) {
  int64_t bytes = ey_byte_size(graph, node)->constant;
  bool is_weight = node->shape.count > 1 && bytes > 64 && bytes <= 16 * node->source_bytes;
  return bytes > node->source_bytes && (bytes > SMALL_CONSTANT_BYTES || is_weight);
}

static bool reads_position_from_data(ey_expr_t load) {
  for (int i = 0; i < load->index_count; i++)
    if (load->indices[i]->has_values) return true;
  return false;
}

// How many positions there are along the axes that both operands use, where neither is reused.
static double batch_size(const ey_contraction_t *contraction) {
  ey_axis_set_t axes = contraction->sum->axes;
  ey_indices_t sizes = {0};
  for (int i = 0; i < axes.count && sizes.count < EY_MAX_AXES; i++)
    if (ey_expr_uses(contraction->lhs, axes.items[i]) &&
        ey_expr_uses(contraction->rhs, axes.items[i]))
      sizes.at[sizes.count++] = ey_extent(axes.items[i]);
  return ey_estimate_product(sizes);
}

// A reader that merges the columns with another axis, as in joining attention's heads or in a pixel
// shuffle, would hide that the operands are reused.
static bool hides_matmul(ey_graph_t *graph, ey_expr_t load) {
  ey_contraction_t apart, fused;
  return ey_find_matmul(graph, ey_body(load->node), &apart) &&
         (!ey_find_matmul(graph, ey_inline_load(graph, load), &fused) ||
          batch_size(&fused) > batch_size(&apart));
}

// A plain reduction along memory leaves a CPU one result at a time, with no vector to work on.
static bool would_be_scalar(ey_graph_t *graph, const ey_node_t *node, const root_t *root) {
  if (root->cost < COSTLY_EPILOGUE ||
      ey_find_contraction(graph, ey_body(node), &(ey_contraction_t){0}))
    return false;
  return node->shape.count > 1 && ey_is_int(node->shape.at[node->shape.count - 1], 1);
}

static bool fits_single_use(ey_graph_t *graph, const ey_node_t *node, const use_t *use) {
  const root_t *root = use->root;
  if (root->node->loop_depth > node->loop_depth || use->count > ey_estimate_product(node->shape) ||
      root->cost + ey_expr_cost(graph, ey_body(node)) > MAX_KERNEL_COST ||
      root->input_count + node->inputs.count > MAX_KERNEL_INPUTS)
    return false;
  if (!ey_body(node)->has_loop) return true;
  return !root->has_loop && !use->loop && !ey_guard_of(use->load) &&
         !reads_position_from_data(use->load) && root->node->kind == EY_NODE_COMPUTE &&
         !hides_matmul(graph, use->load) && !would_be_scalar(graph, node, root);
}

static bool is_operand_of_matmul(const plan_t *plan) {
  for (int i = 0; i < plan->uses.count; i++)
    if (plan->uses.items[i]->contraction) return true;
  return false;
}

// Quantised weights that arrive as arguments are dequantised within their matmuls, as constant ones
// are. Activations that meet constant weights are not: a CPU multiplies those in integers.
static bool dequantises_weights(fusion_t *fusion, ey_node_t *node, const plan_t *plan) {
  for (int i = 0; i < plan->uses.count; i++) {
    ey_expr_t sum = plan->uses.items[i]->contraction;
    ey_contraction_t found;
    if (!sum || !ey_find_contraction(fusion->graph, sum, &found) || found.rhs->is_constant)
      return false;
  }
  ey_find_dequantisation(fusion->graph, node, &fusion->dequantisations);
  return ey_map_get(&fusion->dequantisations, node);
}

// A constant of moderate size that is costly to work out, or is made from one that is as large.
static bool is_table(fusion_t *fusion, const ey_node_t *node) {
  ey_graph_t *graph = fusion->graph;
  if (node->kind != EY_NODE_COMPUTE || !node->is_constant ||
      ey_byte_size(graph, node)->constant > MOST_TABLE_BYTES)
    return false;
  for (int i = 0; i < node->inputs.count; i++) {
    const ey_node_t *table = ey_map_get(&fusion->tables, node->inputs.items[i]);
    if (table && ey_estimate_product(table->shape) >= ey_estimate_product(node->shape)) return true;
  }
  ey_expr_t body = ey_body(node);
  return !body->has_loop && (ey_expr_cost(graph, body) >= ey_ops[EY_OP_exp].cost ||
                             (body->kind == EY_EXPR_LOAD && reads_position_from_data(body)));
}

// A table that is read whole, such as the gathered bias of a window's attention.
static bool is_worth_tabulating(const fusion_t *fusion, const ey_node_t *node, const plan_t *plan) {
  if (!ey_map_get(&fusion->tables, node) || is_operand_of_matmul(plan)) return false;
  for (int i = 0; i < plan->uses.count; i++)
    if (plan->uses.items[i]->count >= ey_estimate_product(node->shape)) return true;
  return false;
}

static bool should_inline(fusion_t *fusion, ey_node_t *node, const plan_t *plan) {
  ey_graph_t *graph = fusion->graph;
  ey_expr_t body = ey_body(node);
  if (viewed_load(body)) return view_can_inline(graph, node, plan);
  bool is_used_at_run_time = false;
  for (int i = 0; i < plan->uses.count; i++) {
    if (plan->uses.items[i]->chain > MAX_CHAIN) return false;
    is_used_at_run_time |= !plan->uses.items[i]->root->node->is_constant;
  }
  if (!body->has_loop && !node->inputs.count && ey_expr_cost(graph, body) <= 4) return true;
  if (node->is_constant && is_used_at_run_time)
    return !body->has_loop && would_expand(graph, node) && !is_worth_tabulating(fusion, node, plan);
  if (ey_map_get(&fusion->pinned, node)) return false;
  if (dequantises_weights(fusion, node, plan)) return true;
  if (ey_map_get(&fusion->masks, node) && !is_operand_of_matmul(plan)) return true;
  return !plan->uses.count ||
         (plan->uses.count == 1 && fits_single_use(graph, node, plan->uses.items[0]));
}

// Puts the earlier node's names first, unless the kernel already has them.
static void add_origin(root_t *root, const char *origin) {
  size_t length = strlen(origin);
  const char *known = ey_text_string(&root->origin);
  if (!length || (!strncmp(known, origin, length) && (!known[length] || known[length] == '\n')))
    return;
  root->origin = (ey_text_t){root->origin.arena};
  ey_text_printf(&root->origin, "%s%s%s", origin, *known ? "\n" : "", known);
}

static void inline_into_users(fusion_t *fusion, const ey_node_t *node, const plan_t *plan) {
  bool is_named = !viewed_load(ey_body(node)) && !node->is_constant;
  int cost = ey_expr_cost(fusion->graph, ey_body(node)) - 1;
  for (int i = 0; i < plan->uses.count; i++) {
    use_t use = *plan->uses.items[i];
    use.chain++;
    use.root->has_loop |= ey_body(node)->has_loop;
    use.root->cost += cost;
    use.root->input_count--;
    if (is_named) add_origin(use.root, node->origin);
    add_uses(fusion, ey_inline_load(fusion->graph, use.load), use);
  }
}

static root_t *start_root(fusion_t *fusion, ey_node_t *node) {
  root_t *root = EY_MAKE(fusion->graph->arena, root_t, node, .origin = {fusion->graph->arena});
  add_origin(root, node->origin);
  bool is_update = node->kind == EY_NODE_UPDATE;
  use_t use = {root,
               .count = ey_estimate_product(is_update ? ey_extents(node->shape) : node->shape)};
  for (int i = 0; i < node->exprs.count; i++) {
    root->has_loop |= node->exprs.items[i]->has_loop;
    root->cost += ey_expr_cost(fusion->graph, node->exprs.items[i]);
    add_uses(fusion, node->exprs.items[i], use);
  }
  return root;
}

static void decide(fusion_t *fusion, ey_node_t *node) {
  if (!node->exprs.count) return;
  plan_t *plan = plan_of(fusion, node);
  plan->is_inlined = node->kind == EY_NODE_COMPUTE && should_inline(fusion, node, plan);
  if (plan->is_inlined) inline_into_users(fusion, node, plan);
  if (!plan->is_inlined || ey_map_get(&fusion->pinned, node)) plan->root = start_root(fusion, node);
}

static ey_expr_t expand_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  if (expr->kind != EY_EXPR_LOAD || !plan_of(rewriter->context, expr->node)->is_inlined)
    return NULL;
  return ey_rewrite(rewriter, ey_inline_load(rewriter->graph, expr));
}

static ey_expr_t redirect_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const fusion_t *fusion = rewriter->context;
  ey_node_t *node = expr->node ? ey_map_get(&fusion->replacements, expr->node) : NULL;
  return node ? ey_expr_like(rewriter->graph, expr, node, expr->operands, expr->indices) : expr;
}

// Positions that were only broadcast are checked once.
static void drop_repeats(ey_graph_t *graph, ey_node_t *check) {
  ey_indices_t axes = ey_axes(graph, check->shape);
  for (int i = 0; i < axes.count; i++)
    if (!ey_expr_uses(ey_body(check), axes.at[i]))
      check->shape.at[i] = ey_index_min(graph, check->shape.at[i], ey_int(graph, 1));
}

void ey_pass_fuse(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_order_t order = ey_order_graph(graph);
  ey_arena_t *arena = graph->arena;
  fusion_t fusion = {graph,
                     ey_find_pinned(graph, order),
                     ey_find_masks(graph, order.nodes),
                     {arena},
                     {arena},
                     {arena},
                     {arena},
                     {arena}};
  for (int i = 0; i < order.nodes.count; i++)
    if (is_table(&fusion, order.nodes.items[i]))
      ey_map_put(&fusion.tables, order.nodes.items[i], order.nodes.items[i]);
  for (int i = order.nodes.count - 1; i >= 0; i--) decide(&fusion, order.nodes.items[i]);

  ey_rewriter_t loads = ey_rewriter(graph, &fusion);
  loads.before = expand_load;
  loads.after = redirect_load;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    const root_t *root = plan_of(&fusion, node)->root;
    if (root) node->origin = ey_text_string(&root->origin);
    ey_derive_from(graph, node);
    if (node->kind != EY_NODE_COMPUTE)
      ey_retarget_node(&loads, &fusion.replacements, node);
    else if (root)
      ey_map_put(&fusion.replacements, node,
                 ey_compute(graph, node->shape, ey_rewrite(&loads, ey_body(node))));
    if (node->kind == EY_NODE_CHECK) drop_repeats(graph, node);
  }
  ey_retarget_results(&fusion.replacements, order);
}
