// Pools, with fixed windows or with windows that adapt to the size of the result.
#include "compiler/import/torch/operators/operators.h"

// Any window, as the elements that it covers.
typedef struct {
  ey_indices_t shape, offsets, position;  // as in ey_sliding_t, but the position is in the input
  ey_expr_t is_inside;
  ey_index_t population;  // how many elements an average divides by
} cover_t;

// The digit in the operator's name is how many axes it pools.
static int pooled_count(const ey_aten_call_t *call, const ey_node_t *x) {
  int count = *strpbrk(call->callee->name, "123") - '0';
  ey_require_rank(call->graph, x, count + 1, count + 2, "the input");
  return count;
}

static ey_window_t fixed_window(ey_aten_call_t *call, const ey_node_t *x) {
  ey_graph_t *graph = call->graph;
  ey_window_t window =
      ey_aten_window(call, ey_aten_per_axis(call, "kernel_size", pooled_count(call, x)));
  for (int i = 0; i < window.count; i++) {
    ey_window_axis_t *axis = &window.at[i];
    ey_index_t size = x->shape.at[ey_rank_of(x) - window.count + i];
    if (ey_aten_flag(call, "ceil_mode")) ey_round_windows_up(graph, axis, size);
    ey_require_at_most(graph, ey_int(graph, 1), ey_window_count(graph, axis, size),
                       "the window is larger than the padded input");
  }
  return window;
}

static cover_t fixed_cover(ey_aten_call_t *call, const ey_node_t *x, const ey_window_t *window) {
  ey_graph_t *graph = call->graph;
  ey_sliding_t sliding = ey_slide(graph, x->shape, window);
  cover_t cover = {sliding.shape, sliding.offsets, sliding.position,
                   .population = ey_int(graph, 1)};
  ey_indices_t axes = ey_axes(graph, cover.shape);
  for (int i = 0, at = axes.count - window->count; at < axes.count; i++, at++) {
    const ey_window_axis_t *axis = &window->at[i];
    cover.position.at[at] = ey_index_sub(graph, cover.position.at[at], axis->before);
    ey_index_t margin = ey_aten_flag(call, "count_include_pad") ? axis->before : ey_int(graph, 0);
    ey_index_t start =
        ey_index_sub(graph, ey_index_scale(graph, axes.at[at], axis->stride), axis->before);
    ey_index_t end = ey_index_min(graph, ey_index_add(graph, start, axis->size),
                                  ey_index_add(graph, x->shape.at[at], margin));
    start = ey_index_max(graph, start, ey_index_scale(graph, margin, -1));
    bool is_whole = ey_proves_at_most(graph, axis->before, margin) &&
                    ey_proves_at_most(graph, axis->after, margin);
    cover.population = ey_index_mul(graph, cover.population,
                                    is_whole ? axis->size : ey_index_sub(graph, end, start));
  }
  cover.is_inside = ey_in_bounds(graph, cover.position, x->shape);
  return cover;
}

// Result i covers the elements from floor(i n / m) up to ceil((i + 1) n / m).
static cover_t adaptive_cover(ey_aten_call_t *call, const ey_node_t *x) {
  ey_graph_t *graph = call->graph;
  int count = pooled_count(call, x), first = ey_rank_of(x) - count;
  cover_t cover = {ey_indices_join(graph, ey_indices_part(x->shape, 0, first),
                                   ey_aten_per_axis(call, "output_size", count)),
                   .is_inside = ey_bits(graph, EY_BOOL, true), .population = ey_int(graph, 1)};
  cover.position = ey_axes(graph, cover.shape);
  for (int at = first; at < cover.shape.count; at++) {
    ey_index_t size = x->shape.at[at],
               results = ey_index_max(graph, cover.shape.at[at], ey_int(graph, 1));
    ey_index_t scaled = ey_index_mul(graph, cover.position.at[at], size),
               length = ey_index_div(graph, size, results);
    bool is_even = ey_index_mul(graph, length, results) == size;
    ey_index_t start = is_even ? ey_index_mul(graph, cover.position.at[at], length)
                               : ey_index_div(graph, scaled, results);
    if (ey_is_int(results, 1)) start = ey_int(graph, 0);
    ey_index_t offset = ey_axis(graph, is_even ? length : ey_index_offset(graph, length, 2));
    if (!is_even) {
      length = ey_index_sub(
          graph, ey_index_ceil_div(graph, ey_index_add(graph, scaled, size), results), start);
      cover.is_inside = ey_and(graph, cover.is_inside, ey_within(graph, offset, length));
    }
    ey_append(graph, &cover.offsets, offset);
    cover.position.at[at] = ey_index_add(graph, start, offset);
    cover.population = ey_index_mul(graph, cover.population, length);
  }
  return cover;
}

static ey_node_t *reduce_cover(ey_graph_t *graph, ey_op_t op, ey_node_t *x, const cover_t *cover) {
  ey_expr_t element = ey_load_if(graph, x, cover->position, cover->is_inside);
  if (op != EY_OP_add)
    element = ey_select(graph, cover->is_inside, element, ey_identity(graph, op, x->dtype));
  return ey_compute(graph, cover->shape, ey_reduce(graph, op, cover->offsets, element));
}

static ey_node_t *divide(ey_graph_t *graph, ey_node_t *sums, ey_index_t count) {
  return ey_compute(graph, sums->shape,
                    ey_div(graph, ey_each(graph, sums), ey_index_as(graph, count, sums->dtype)));
}

static ey_node_t *import_average_pool(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_widened(graph, ey_aten_self(call));
  ey_window_t window = fixed_window(call, x);
  ey_index_t count = ey_aten_has(call, "divisor_override")
                         ? ey_aten_size(call, "divisor_override")
                         : fixed_cover(call, x, &window).population;
  return divide(graph, ey_pool(graph, EY_OP_add, x, &window), count);
}

static ey_node_t *import_adaptive_average_pool(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_widened(graph, ey_aten_self(call));
  cover_t cover = adaptive_cover(call, x);
  return divide(graph, reduce_cover(graph, EY_OP_add, x, &cover), cover.population);
}

// The offset within its plane of each window's first maximum, or of its last NaN.
static ey_node_t *maximum_offsets(ey_graph_t *graph, ey_node_t *x, ey_node_t *maxima,
                                  const cover_t *cover) {
  int rank = ey_rank_of(x), first = rank - cover->offsets.count;
  ey_expr_t offset =
      ey_from_index(graph, ey_ravel(graph, ey_indices_part(cover->position, first, rank),
                                    ey_indices_part(x->shape, first, rank)));
  ey_expr_t element = ey_load_if(graph, x, cover->position, cover->is_inside),
            is_nan = ey_is_nan(graph, element);
  ey_expr_t is_chosen = ey_and(graph, cover->is_inside,
                               ey_or(graph, is_nan, ey_eq(graph, element, ey_each(graph, maxima))));
  ey_expr_t key = ey_select(graph, is_nan, ey_unary(graph, EY_OP_neg, offset), offset);
  key = ey_select(graph, is_chosen, key, ey_identity(graph, EY_OP_min, EY_I64));
  return ey_compute(graph, cover->shape,
                    ey_unary(graph, EY_OP_abs, ey_reduce(graph, EY_OP_min, cover->offsets, key)));
}

static ey_node_t *import_max_pool(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_window_t window = fixed_window(call, x);
  ey_node_t *maxima = ey_pool(graph, EY_OP_max, x, &window);
  cover_t cover = fixed_cover(call, x, &window);
  if (call->declared.count > 1) ey_aten_give(call, maximum_offsets(graph, x, maxima, &cover));
  return maxima;
}

static ey_node_t *import_adaptive_max_pool(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  cover_t cover = adaptive_cover(call, x);
  ey_node_t *maxima = reduce_cover(graph, EY_OP_max, x, &cover);
  ey_aten_give(call, maximum_offsets(graph, x, maxima, &cover));
  return maxima;
}

// Puts each element at its offset within its plane. A gradient adds those that meet.
static ey_node_t *import_unpool(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call), *offsets = ey_aten_positions(call, "indices");
  int rank = ey_rank_of(x), count = pooled_count(call, x), first = rank - count;
  ey_require_shape(graph, offsets, x->shape, "the indices");
  bool is_gradient = ey_aten_has(call, "grad_output");
  ey_indices_t shape = is_gradient ? ey_aten_tensor(call, "self")->shape
                                   : ey_indices_join(graph, ey_indices_part(x->shape, 0, first),
                                                     ey_aten_per_axis(call, "output_size", count));
  ey_require_count(graph, shape.count, rank, "the result's dimensions");
  ey_node_t *y = ey_merge_axes(graph, ey_zeros(graph, x->dtype, shape), first, rank);
  y = ey_scatter_elements(graph, is_gradient ? EY_OP_add : EY_SCATTER_ASSIGN, y,
                          ey_merge_axes(graph, offsets, first, rank),
                          ey_merge_axes(graph, x, first, rank), first);
  return ey_reshape(graph, y, shape);
}

#define ALL_RANKS(name, suffix) name "1d" suffix " " name "2d" suffix " " name "3d" suffix

const ey_aten_row_t ey_aten_pooling_rows[] = {
    {ALL_RANKS("avg_pool", ""),
     "self kernel_size stride padding=0 ceil_mode=0 count_include_pad=1 divisor_override",
     import_average_pool},
    {ALL_RANKS("max_pool", "") " " ALL_RANKS("max_pool", "_with_indices"),
     "self kernel_size stride padding=0 dilation=1 ceil_mode=0", import_max_pool},
    {ALL_RANKS("adaptive_avg_pool", "") " _adaptive_avg_pool2d _adaptive_avg_pool3d",
     "self output_size", import_adaptive_average_pool},
    {ALL_RANKS("adaptive_max_pool", ""), "self output_size", import_adaptive_max_pool},
    {"max_unpool2d max_unpool3d", "self indices output_size", import_unpool},
    {"max_pool2d_with_indices_backward",
     "grad_output self kernel_size stride padding dilation ceil_mode indices", import_unpool},
    {0},
};
