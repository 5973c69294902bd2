// Chooses the order of each stored tensor's axes, and rewrites its readers to match.
//
// Schedules vectorise the last axis. So a contraction puts last the axes that only its weights
// have, which makes convolutions channels-last. Any other node follows the largest tensor that it
// reads, so a chain of layers needs no transposes. A function's results are transposed back at the
// end.
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/analysis/nest.h"
#include "compiler/analysis/readers.h"
#include "compiler/analysis/scores.h"
#include "compiler/passes/passes.h"

// Beside a sum of up to this many products, transposing its result takes a good part of the time.
#define MOST_SHALLOW_PRODUCTS 256
#define LEAST_SHALLOW_COLUMNS 16
#define MOST_IDLE_PRODUCTS 24
#define LEAST_SHUFFLED_CHANNELS 8
#define CHUNK_ELEMENTS 8
#define LEAST_WIDE_WINDOW 16  // elements in one of its rows, over all filters

enum { BATCH_RANK, ROW_RANK, COLUMN_RANK };

// The node that replaces another, and its position in terms of the other's axes.
typedef struct {
  ey_node_t *node;
  ey_indices_t position;
} layout_t;

typedef struct {
  ey_graph_t *graph;
  const ey_cpu_t *cpu;  // or NULL
  ey_map_t pinned, scores, layouts, replacements;
  ey_map_t shuffles, projections, biases;  // see readers.h
} chooser_t;

static ey_indices_t permuted(ey_indices_t indices, const int *source) {
  ey_indices_t result = {indices.count};
  for (int i = 0; i < indices.count; i++) result.at[i] = indices.at[source[i]];
  return result;
}

static ey_expr_t redirect_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const chooser_t *chooser = rewriter->context;
  ey_graph_t *graph = rewriter->graph;
  const layout_t *layout = expr->node ? ey_map_get(&chooser->layouts, expr->node) : NULL;
  if (!layout) return expr;
  ey_rewriter_t mover = ey_rewriter(graph, NULL);
  ey_indices_t axes = ey_axes(graph, expr->node->shape), position = layout->position;
  for (int i = 0; i < axes.count; i++) ey_rewriter_bind(&mover, axes.at[i], expr->indices[i]);
  for (int i = 0; i < position.count; i++)
    position.at[i] = ey_rewrite_index(&mover, position.at[i]);
  return ey_load_if(graph, layout->node, position, ey_guard_of(expr));
}

// Attention's probabilities give the rows of their product, even if the source has them second.
static void rank_for_contraction(const chooser_t *chooser, const ey_contraction_t *contraction,
                                 ey_indices_t axes, int *ranks) {
  ey_expr_t data = contraction->lhs, weights = contraction->rhs;
  ey_exprs_t loads = ey_parts_of_kind(chooser->graph, weights, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (ey_map_get(&chooser->scores, loads.items[i]->node))
      data = contraction->rhs, weights = contraction->lhs;
  for (int i = 0; i < axes.count; i++)
    ranks[i] = !ey_expr_uses(weights, axes.at[i]) ? ROW_RANK
               : ey_expr_uses(data, axes.at[i])   ? BATCH_RANK
                                                  : COLUMN_RANK;
}

// Ranks each axis by the last dimension of `load` that it moves. False if it leaves one out.
static bool rank_like_load(ey_expr_t load, ey_indices_t axes, int *ranks) {
  for (int i = 0; i < axes.count; i++) {
    ranks[i] = load->index_count - 1;
    while (ranks[i] >= 0 && !ey_index_uses(load->indices[ranks[i]], axes.at[i])) ranks[i]--;
    if (ranks[i] < 0 && !ey_is_int(ey_extent(axes.at[i]), 1)) return false;
  }
  return true;
}

static bool rank_like_largest_load(ey_graph_t *graph, ey_expr_t body, ey_indices_t axes,
                                   int *ranks) {
  ey_exprs_t loads = ey_parts_of_kind(graph, body, EY_EXPR_LOAD);
  ey_expr_t largest = NULL;
  for (int i = 0; i < loads.count; i++) {
    ey_expr_t load = loads.items[i];
    if (load->is_constant || !rank_like_load(load, axes, ranks)) continue;
    if (!largest ||
        ey_estimate_product(load->node->shape) > ey_estimate_product(largest->node->shape))
      largest = load;
  }
  return largest && rank_like_load(largest, axes, ranks);
}

// The place of `index` among the digits of `axes`: a quotient comes before its remainder. -1 if it
// is neither an axis nor such a digit.
static int digit_rank(ey_indices_t axes, ey_index_t index) {
  const ey_atom_t *atom = ey_as_atom(index);
  if (!atom) return -1;
  bool is_digit = atom->kind == EY_ATOM_DIV || atom->kind == EY_ATOM_MOD;
  int position = ey_find(&axes, is_digit ? atom->x : index);
  return position < 0 ? -1 : 2 * position + (atom->kind == EY_ATOM_MOD);
}

// Orders a contraction's pixels as `shuffle` does, which leaves that a plain transpose. The axis of
// the channels stays last.
static void rank_for_shuffle(ey_graph_t *graph, const ey_node_t *shuffle, const ey_node_t *node,
                             int *ranks) {
  ey_exprs_t loads = ey_parts_of_kind(graph, ey_body(shuffle), EY_EXPR_LOAD);
  ey_indices_t axes = ey_axes(graph, shuffle->shape);
  ey_expr_t load = NULL;
  for (int i = 0; i < loads.count; i++)
    if (loads.items[i]->node == node) load = loads.items[i];
  int channels = -1;
  for (int i = 0; load && i < load->index_count; i++) {
    if (ey_is_int(node->shape.at[i], 1)) continue;
    if (digit_rank(axes, load->indices[i]) < 0) return;
    if (ranks[i] == COLUMN_RANK && ey_find(&axes, load->indices[i]) >= 0) channels = i;
  }
  if (channels < 0 || ey_estimate(node->shape.at[channels]) < LEAST_SHUFFLED_CHANNELS) return;
  for (int i = 0; i < load->index_count; i++)
    ranks[i] = i == channels ? 2 * axes.count : digit_rank(axes, load->indices[i]);
}

// A stable sort by rank, in which axes of one element keep their places.
static void sort_axes(int *source, ey_indices_t shape, const int *ranks) {
  for (int i = 1; i < shape.count; i++) {
    if (ey_is_int(shape.at[i], 1)) continue;
    for (int at = i, before = i - 1; before >= 0; before--) {
      if (ey_is_int(shape.at[before], 1)) continue;
      if (ranks[source[before]] <= ranks[source[at]]) break;
      int moved = source[at];
      source[at] = source[before];
      source[at = before] = moved;
    }
  }
}

// A node's body in some axes, and those axes in terms of the node's own.
typedef struct {
  ey_expr_t body;
  ey_indices_t axes, position;
} ordering_t;

static ordering_t by_ranks(ordering_t ordering, const int *ranks) {
  int source[EY_MAX_AXES];
  for (int i = 0; i < ordering.axes.count; i++) source[i] = i;
  sort_axes(source, ey_extents(ordering.axes), ranks);
  return (ordering_t){ordering.body, permuted(ordering.axes, source),
                      permuted(ordering.position, source)};
}

// Puts the axes in their best order, and gives whether that has moved any.
static bool reorder(chooser_t *chooser, const ey_node_t *node, ordering_t *ordering) {
  ey_graph_t *graph = chooser->graph;
  ey_expr_t body = ordering->body;
  ey_indices_t axes = ordering->axes;
  ey_contraction_t contraction;
  int ranks[EY_MAX_AXES];
  if (ey_find_matmul(graph, body, &contraction)) {
    rank_for_contraction(chooser, &contraction, axes, ranks);
    const ey_node_t *shuffle = ey_map_get(&chooser->shuffles, node);
    if (shuffle && ey_same_indices(axes, ey_axes(graph, node->shape)))
      rank_for_shuffle(graph, shuffle, node, ranks);
  } else if ((ey_map_get(&chooser->pinned, node) && !body->has_loop) ||
             !rank_like_largest_load(graph, body, axes, ranks)) {
    return false;
  }
  *ordering = by_ranks(*ordering, ranks);
  return !ey_same_indices(axes, ordering->axes);
}

// Takes apart the axes that a reshape has merged, as group normalisation's does, except `kept`.
static ordering_t with_digits(ey_graph_t *graph, ordering_t whole, ey_indices_t kept) {
  ordering_t split = {whole.body};
  for (int i = 0; i < whole.axes.count; i++) {
    ey_indices_t digits = {1, {whole.axes.at[i]}};
    if (!ey_is_int(ey_extent(digits.at[0]), 1) && ey_find(&kept, digits.at[0]) < 0)
      ey_split_axes(graph, &digits, &split.body);
    ey_indices_t position = ey_unravel(graph, whole.axes.at[i], ey_extents(digits));
    if (split.axes.count + digits.count > EY_MAX_RANK) return whole;
    for (int j = 0; j < digits.count; j++) {
      ey_append(graph, &split.axes, digits.at[j]);
      ey_append(graph, &split.position, position.at[j]);
    }
  }
  return split;
}

// Rows are grouped only if their leading axes match one for one. Exporters merge heads with the
// batch, and add or drop axes of one element, from step to step of an attention. On a CPU an axis
// that the scores have whole stays so, even if several heads share their values.
static ordering_t with_plain_axes(const chooser_t *chooser, ordering_t whole) {
  ey_graph_t *graph = chooser->graph;
  ey_exprs_t loads = ey_parts_of_kind(graph, whole.body, EY_EXPR_LOAD);
  ey_indices_t kept = {0};
  for (int i = 0; i < loads.count && chooser->cpu; i++)
    if (ey_map_get(&chooser->scores, loads.items[i]->node)) kept = ey_expr_indices(loads.items[i]);
  ordering_t split = with_digits(graph, whole, kept), plain = {split.body};
  for (int i = 0; i < split.axes.count; i++) {
    if (ey_is_int(ey_extent(split.axes.at[i]), 1)) continue;
    ey_append(graph, &plain.axes, split.axes.at[i]);
    ey_append(graph, &plain.position, split.position.at[i]);
  }
  return plain;
}

// How many results share each element of the LHS; 0 if the body is no matmul.
static double count_columns(ey_graph_t *graph, const ordering_t *ordering) {
  ey_contraction_t matmul;
  ey_indices_t sizes = {0};
  if (!ey_find_matmul(graph, ordering->body, &matmul)) return 0;
  for (int i = 0; i < ordering->axes.count; i++) {
    ey_index_t axis = ordering->axes.at[i];
    if (ey_expr_uses(matmul.rhs, axis) && !ey_expr_uses(matmul.lhs, axis))
      ey_append(graph, &sizes, ey_extent(axis));
  }
  return sizes.count ? ey_estimate_product(sizes) : 0;
}

// Whether an axis that both operands have is partly the weights' own, as a group's filters are.
static bool hides_columns(ey_graph_t *graph, const ordering_t *whole) {
  ey_contraction_t matmul;
  if (!ey_find_matmul(graph, whole->body, &matmul)) return false;
  for (int i = 0; i < whole->axes.count; i++) {
    ordering_t axis = {whole->body, {1, {whole->axes.at[i]}}};
    if (!ey_expr_uses(matmul.lhs, axis.axes.at[0])) continue;
    ey_split_axes(graph, &axis.axes, &axis.body);
    if (axis.axes.count > 1 && count_columns(graph, &axis)) return true;
  }
  return false;
}

// How many products, for each result, go to the idle lanes at the end of each row of an image. A
// sum over channels alone has no such ends, and in a grouped one lanes would idle either way.
static double idle_products(const chooser_t *chooser, const ey_contraction_t *convolution,
                            ey_index_t width) {
  if (!ey_is_static(width) || convolution->sum->index_count == 1 || !ey_reuses_data(convolution))
    return 0;
  int64_t lanes = chooser->cpu->lanes, idle = (lanes - width->constant % lanes) % lanes;
  return ey_estimate_steps(convolution->sum) * (double)idle / (double)width->constant;
}

// A CPU can also vectorise a convolution along its image. That is better if the image arrives and
// leaves channels-first, and each sum has few products beside the cost of two transposes.
static bool stays_channels_first(const chooser_t *chooser, const ey_node_t *node, ey_expr_t body) {
  ey_contraction_t found;
  if (!chooser->cpu || !ey_map_get(&chooser->pinned, node) || !node->shape.count ||
      !ey_find_contraction(chooser->graph, body, &found) || !ey_dtype_is_float(found.sum->dtype) ||
      ey_estimate_steps(found.sum) > MOST_SHALLOW_PRODUCTS)
    return false;
  ey_index_t last = ey_axes(chooser->graph, node->shape).at[node->shape.count - 1];
  if (ey_expr_uses(found.rhs, last) || ey_extent(last)->high < LEAST_SHALLOW_COLUMNS ||
      idle_products(chooser, &found, ey_extent(last)) > MOST_IDLE_PRODUCTS)
    return false;
  ey_exprs_t loads = ey_parts_of_kind(chooser->graph, found.lhs, EY_EXPR_LOAD);
  ey_expr_t load = loads.count == 1 ? loads.items[0] : NULL;
  return load && load->index_count && ey_index_uses(load->indices[load->index_count - 1], last);
}

// The windows of a transposed convolution with few filters stay planes, so that a CPU can add them
// up along the image. They come as [batch, taps..., filters, pixels...].
static bool has_narrow_windows(const chooser_t *chooser, const ey_node_t *node, ey_expr_t body) {
  ey_contraction_t found;
  int filters = node->shape.count / 2;
  if (!chooser->cpu || node->shape.count % 2 || filters < 2 ||
      !ey_find_matmul(chooser->graph, body, &found) || !found.rhs->is_constant ||
      found.sum->dtype != EY_F32 || found.sum->index_count != 1)
    return false;
  ey_indices_t axes = ey_axes(chooser->graph, node->shape);
  return ey_expr_uses(found.rhs, axes.at[filters - 1]) &&
         !ey_expr_uses(found.rhs, axes.at[axes.count - 1]) &&
         !ey_expr_uses(found.lhs, axes.at[filters]) &&
         ey_estimate(node->shape.at[filters - 1]) * ey_estimate(node->shape.at[filters]) <
             LEAST_WIDE_WINDOW;
}

// Makes the next matmul's LHS a plain matrix. So an attention joins its heads as it stores them.
static void put_depth_last(chooser_t *chooser, const ey_node_t *node, ordering_t *ordering) {
  ey_graph_t *graph = chooser->graph;
  const ey_contraction_t *projection = ey_map_get(&chooser->projections, node);
  if (!projection) return;
  ey_expr_t load = ey_without_float_casts(projection->lhs);
  ey_indices_t depth = ey_expr_indices(projection->sum);
  int ranks[EY_MAX_AXES] = {0};
  for (int i = 0; i < ordering->axes.count; i++) {
    ey_expr_t position = ey_substitute(graph, ey_from_index(graph, ordering->position.at[i]),
                                       ey_axes(graph, node->shape), ey_expr_indices(load));
    ranks[i] = position->axes.count > 0;
    for (int j = 0; j < position->axes.count; j++)
      ranks[i] &= ey_find(&depth, position->axes.items[j]) >= 0;
  }
  *ordering = by_ranks(*ordering, ranks);
}

static bool ends_in_chunks(ey_graph_t *graph, ey_indices_t axes) {
  return axes.count && ey_is_multiple(graph, ey_extent(axes.at[axes.count - 1]), CHUNK_ELEMENTS);
}

// A GPU's matmul reads its LHS along either side, but fast only in whole chunks.
static void allow_chunks(chooser_t *chooser, const ey_node_t *node, ordering_t *ordering) {
  if (ordering->body->has_loop || ey_map_get(&chooser->pinned, node) ||
      ends_in_chunks(chooser->graph, ordering->axes))
    return;
  ordering_t moved = *ordering;
  put_depth_last(chooser, node, &moved);
  if (ends_in_chunks(chooser->graph, moved.axes)) *ordering = moved;
}

static bool is_part_of_attention(const chooser_t *chooser, const ey_node_t *node, ey_expr_t body) {
  return ey_map_get(&chooser->scores, node) || ey_reads_scores(&chooser->scores, node) ||
         (ey_map_get(&chooser->projections, node) && ey_is_run_time_matmul(chooser->graph, body));
}

static ordering_t choose(chooser_t *chooser, const ey_node_t *node, ey_expr_t body) {
  ey_indices_t axes = ey_axes(chooser->graph, node->shape);
  ordering_t whole = {body, axes, axes}, split = whole;
  if (is_part_of_attention(chooser, node, body)) {
    ordering_t plain = with_plain_axes(chooser, whole);
    reorder(chooser, node, &plain);
    put_depth_last(chooser, node, &plain);
    return plain;
  }
  const int *ranks = ey_map_get(&chooser->biases, node);
  if (ranks) return by_ranks(whole, ranks);
  if (node->is_constant || stays_channels_first(chooser, node, body) ||
      has_narrow_windows(chooser, node, body))
    return whole;
  bool needs_digits = hides_columns(chooser->graph, &whole);
  if (reorder(chooser, node, &whole) && !needs_digits) return whole;
  split = with_digits(chooser->graph, split, (ey_indices_t){0});
  // So few columns, such as the phases of a depthwise upsampling, would leave most lanes idle.
  double columns = count_columns(chooser->graph, &split);
  if (chooser->cpu && !needs_digits && columns && 4 * columns <= chooser->cpu->lanes) return whole;
  return split.axes.count > axes.count && reorder(chooser, node, &split) ? split : whole;
}

static void rebuild(chooser_t *chooser, ey_rewriter_t *loads, ey_node_t *node) {
  ey_graph_t *graph = chooser->graph;
  ordering_t ordering = choose(chooser, node, ey_rewrite(loads, ey_body(node)));
  allow_chunks(chooser, node, &ordering);
  layout_t *layout = EY_NEW(graph->arena, layout_t);
  ey_derive_from(graph, node);
  layout->node = ey_compute_over(graph, ordering.axes, ordering.body);
  layout->position = ordering.position;
  if (ey_map_get(&chooser->scores, node)) ey_map_put(&chooser->scores, layout->node, layout->node);
  ey_map_put(&chooser->layouts, node, layout);
  if (ey_map_get(&chooser->pinned, node))
    ey_map_put(&chooser->replacements, node,
               ey_compute(graph, node->shape, ey_load(graph, layout->node, layout->position)));
}

static ey_index_t stride_of(ey_graph_t *graph, ey_expr_t load, ey_index_t axis) {
  return ey_index_stride(graph, ey_flatten(graph, load)->indices[0], axis);
}

// Constant weights are reordered to suit a flattened image. Weights that come at run time cannot
// be, so the far smaller image is copied into their order.
static ey_expr_t follow_weights(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  (void)context, (void)node;
  ey_contraction_t found;
  if (!ey_find_matmul(graph, body, &found) || found.sum->index_count != 1) return body;
  ey_expr_t image = found.lhs, weights = found.rhs;
  ey_index_t depth = found.sum->indices[0];
  if (image->kind != EY_EXPR_LOAD || weights->kind != EY_EXPR_LOAD || weights->is_constant ||
      ey_guard_of(image) || stride_of(graph, image, depth) || !stride_of(graph, weights, depth))
    return body;
  ey_indices_t axes = {0};
  for (int i = 0; i < image->axes.count; i++)
    if (image->axes.items[i] != depth) ey_append(graph, &axes, image->axes.items[i]);
  ey_append(graph, &axes, depth);
  if (2 * ey_estimate_product(ey_extents(axes)) > ey_estimate_product(weights->node->shape))
    return body;
  return ey_replace(graph, body, image, ey_load(graph, ey_compute_over(graph, axes, image), axes));
}

void ey_pass_layout(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_order_t order = ey_order_graph(graph);
  ey_map_t none = {graph->arena};
  chooser_t chooser = {
      graph, context->cpu, ey_find_pinned(graph, order), ey_find_scores(graph, order.nodes),
      none,  none};
  chooser.shuffles = context->cpu ? ey_find_shuffles(graph, order.nodes, &chooser.pinned) : none;
  chooser.projections =
      context->gpu ? ey_find_projections(graph, order.nodes, &chooser.scores) : none;
  chooser.biases = ey_find_biases(graph, order.nodes);
  ey_rewriter_t loads = ey_rewriter(graph, &chooser);
  loads.after = redirect_load;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    if (node->kind == EY_NODE_COMPUTE)
      rebuild(&chooser, &loads, node);
    else
      ey_retarget_node(&loads, &chooser.replacements, node);
  }
  ey_retarget_results(&chooser.replacements, order);
  ey_rebuild_graph(context->graph, follow_weights, NULL);
}
