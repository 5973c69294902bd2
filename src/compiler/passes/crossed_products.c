// Winograd's inner product, for processors whose adders stand idle during a matmul.
//
//   a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
//
// The last two terms belong to a row and to a column, so they are summed once. Of every three
// steps, two are crossed like this and one is direct, which fills adders and multipliers alike.
//
// Adding data to weights is accurate only if they are of one size, so both are first scaled by
// powers of two: the weights while compiling, and each row of data by its own norm.
#include "compiler/graph/contraction.h"
#include "compiler/graph/evaluate.h"
#include "compiler/passes/balance.h"
#include "compiler/passes/passes.h"

// Scaling a row is repaid over the columns, and undoing the scales over the steps.
#define LEAST_COLUMNS 128
#define LEAST_STEPS 96
#define MOST_STEPS 32768
// With fewer rows, the weights take longer to fetch than to multiply.
#define LEAST_ROWS 24
// Overlapping windows are each copied, which must not take much more memory than the data.
#define MOST_GROWTH 3
#define LINE_FLOATS 16
#define EXPONENT_BITS 0x7F800000

typedef struct {
  ey_graph_t *graph;
  ey_contraction_t contraction;
  ey_indices_t rows, steps, columns;  // axes
  int64_t depth, width;               // how many steps and columns
  int64_t padded_depth;               // a multiple of three
  ey_balance_t balance;
} product_t;

// The sum's axes, in the order in which the data lies in memory.
static ey_indices_t steps_along_data(ey_graph_t *graph, const ey_contraction_t *contraction) {
  ey_indices_t steps = {0}, position = ey_expr_indices(contraction->data);
  for (int i = 0; i <= position.count; i++) {
    for (int j = 0; j < contraction->sum->index_count; j++) {
      ey_index_t axis = contraction->sum->indices[j];
      if (ey_find(&steps, axis) < 0 && (i == position.count || ey_index_uses(position.at[i], axis)))
        ey_append(graph, &steps, axis);
    }
  }
  return steps;
}

static bool would_gain(const product_t *product) {
  double rows = ey_estimate_product(ey_extents(product->rows));
  double elements = ey_estimate_product(product->contraction.data->node->shape);
  return rows >= LEAST_ROWS && product->width >= LEAST_COLUMNS && product->depth >= LEAST_STEPS &&
         product->depth <= MOST_STEPS && rows * (double)product->depth <= MOST_GROWTH * elements;
}

static bool match(product_t *product, const ey_node_t *node, ey_expr_t body) {
  ey_graph_t *graph = product->graph;
  if (node->is_constant || !ey_find_contraction(graph, body, &product->contraction)) return false;
  ey_expr_t data = product->contraction.data, weights = product->contraction.weights;
  if (weights->dtype != EY_F32 || weights->kind != EY_EXPR_LOAD || !weights->is_constant ||
      data->kind != EY_EXPR_LOAD || data->is_constant)
    return false;
  ey_indices_t axes = ey_axes(graph, node->shape);
  for (int i = 0; i < axes.count; i++) {
    bool is_row = ey_expr_uses(data, axes.at[i]), is_column = ey_expr_uses(weights, axes.at[i]);
    if (is_row && is_column) return false;
    if (is_row || is_column)
      ey_append(graph, is_row ? &product->rows : &product->columns, axes.at[i]);
  }
  product->steps = steps_along_data(graph, &product->contraction);
  ey_index_t depth = ey_product(graph, ey_extents(product->steps)),
             width = ey_product(graph, ey_extents(product->columns));
  product->depth = depth->constant;
  product->padded_depth = ey_ceil_div(depth->constant, 3) * 3;
  product->width = width->constant;
  return ey_is_static(depth) && ey_is_static(width) &&
         product->contraction.sum->axes.count == product->rows.count + product->columns.count &&
         would_gain(product) && ey_can_evaluate(graph, weights->node);
}

static ey_indices_t joined(ey_graph_t *graph, ey_indices_t first, ey_indices_t second) {
  for (int i = 0; i < second.count; i++) ey_append(graph, &first, second.at[i]);
  return first;
}

static ey_expr_t element(ey_graph_t *graph, const float *values, int64_t count, ey_index_t at) {
  ey_node_t *table = ey_constant(graph, EY_F32, ey_static_shape(graph, &count, 1), values);
  return ey_load_if(graph, table, (ey_indices_t){1, {at}},
                    ey_within(graph, at, table->shape.at[0]));
}

// [padded depth, columns...]
static ey_node_t *balanced_weights(const product_t *product) {
  ey_graph_t *graph = product->graph;
  ey_index_t step = ey_axis(graph, ey_int(graph, product->padded_depth));
  ey_index_t column = ey_ravel(graph, product->columns, ey_extents(product->columns));
  ey_expr_t weight = ey_substitute(graph, product->contraction.weights, product->steps,
                                   ey_unravel(graph, step, ey_extents(product->steps)));
  weight = ey_guarded(graph, weight, ey_within(graph, step, ey_int(graph, product->depth)));
  weight =
      ey_mul(graph, weight, element(graph, product->balance.step_inverses, product->depth, step));
  weight = ey_mul(graph, weight,
                  element(graph, product->balance.column_inverses, product->width, column));
  return ey_compute_over(graph, joined(graph, (ey_indices_t){1, {step}}, product->columns), weight);
}

// A value for each row, worked out once.
static ey_expr_t for_each_row(const product_t *product, ey_expr_t value) {
  return ey_load(product->graph, ey_compute_over(product->graph, product->rows, value),
                 product->rows);
}

static ey_expr_t times(ey_graph_t *graph, ey_expr_t x, double factor) {
  return ey_mul(graph, x, ey_float(graph, EY_F32, factor));
}

// A row of zeros has a size of zero, and must stay as it is.
static ey_expr_t inverse_of(ey_graph_t *graph, ey_expr_t size) {
  return ey_div(graph, ey_float(graph, EY_F32, 1),
                ey_max(graph, size, ey_float(graph, EY_F32, 0x1p-126)));
}

// Element `at` of a row of a tensor of [rows..., steps...], or zero past its end.
static ey_expr_t in_row(const product_t *product, ey_node_t *node, ey_index_t at) {
  ey_graph_t *graph = product->graph;
  ey_indices_t position = ey_unravel(graph, at, ey_extents(product->steps));
  return ey_load_if(graph, node, joined(graph, product->rows, position),
                    ey_within(graph, at, ey_int(graph, product->depth)));
}

// The power of two nearest to a row's root mean square. The mean magnitude comes first, so that no
// square overflows.
static ey_expr_t row_scale(const product_t *product, ey_node_t *data) {
  ey_graph_t *graph = product->graph;
  ey_indices_t along = {1, {ey_axis(graph, ey_int(graph, product->depth))}};
  ey_expr_t value = in_row(product, data, along.at[0]);
  double share = 1 / (double)product->depth;
  ey_expr_t mean = for_each_row(
      product,
      ey_reduce(graph, EY_OP_add, along, times(graph, ey_unary(graph, EY_OP_abs, value), share)));
  value = ey_mul(graph, value, for_each_row(product, inverse_of(graph, mean)));
  ey_expr_t squares = ey_reduce(graph, EY_OP_add, along, ey_mul(graph, value, value));
  ey_expr_t size =
      ey_mul(graph, mean, ey_unary(graph, EY_OP_sqrt, times(graph, squares, 2 * share)));
  ey_expr_t bits =
      ey_and(graph, ey_bitcast(graph, size, EY_I32), ey_bits(graph, EY_I32, EXPONENT_BITS));
  return for_each_row(product, ey_bitcast(graph, bits, EY_F32));
}

static ey_expr_t row_cross_term(const product_t *product, ey_node_t *data, ey_expr_t inverse) {
  ey_graph_t *graph = product->graph;
  // Neighbours are multiplied at every step, since that is contiguous, and a mask keeps a third.
  int64_t count = product->depth - 1;
  int32_t *masks = EY_NEW_ARRAY(graph->arena, int32_t, count);
  for (int64_t i = 0; i < count; i += 3) masks[i] = -1;
  ey_index_t step = ey_axis(graph, ey_int(graph, count));
  ey_expr_t first = ey_mul(graph, in_row(product, data, step), inverse),
            second = ey_mul(graph, in_row(product, data, ey_index_offset(graph, step, 1)), inverse);
  ey_expr_t mask =
      ey_load(graph, ey_constant(graph, EY_I32, ey_static_shape(graph, &count, 1), masks),
              (ey_indices_t){1, {step}});
  ey_expr_t term = ey_bitcast(graph, ey_mul(graph, first, second), EY_I32);
  term = ey_bitcast(graph, ey_and(graph, term, mask), EY_F32);
  return for_each_row(product, ey_reduce(graph, EY_OP_add, (ey_indices_t){1, {step}}, term));
}

// Each row holds its balanced data, and then its scale and its cross term, so that one kernel
// makes all three. The extra line also keeps a tile's rows out of one set of the cache.
static ey_node_t *balanced_data(const product_t *product) {
  ey_graph_t *graph = product->graph;
  ey_index_t step = ey_ravel(graph, product->steps, ey_extents(product->steps));
  ey_node_t *data =
      ey_compute_over(graph, joined(graph, product->rows, product->steps),
                      ey_mul(graph, product->contraction.data,
                             element(graph, product->balance.step_scales, product->depth, step)));
  ey_expr_t scale = row_scale(product, data),
            inverse = for_each_row(product, inverse_of(graph, scale));
  int64_t end = product->padded_depth;
  ey_index_t at = ey_axis(graph, ey_int(graph, ey_ceil_div(end + 2, LINE_FLOATS) * LINE_FLOATS));
  ey_expr_t trailer = ey_select(graph, ey_at_most(graph, at, ey_int(graph, end)), scale,
                                row_cross_term(product, data, inverse));
  ey_node_t *node =
      ey_compute_over(graph, joined(graph, product->rows, (ey_indices_t){1, {at}}),
                      ey_select(graph, ey_at_most(graph, at, ey_int(graph, end - 1)),
                                ey_mul(graph, in_row(product, data, at), inverse), trailer));
  node->is_balanced = true;
  return node;
}

static ey_expr_t data_at(const product_t *product, ey_node_t *data, ey_index_t at) {
  return ey_load(product->graph, data,
                 joined(product->graph, product->rows, (ey_indices_t){1, {at}}));
}

static ey_expr_t crossed_sum(const product_t *product) {
  ey_graph_t *graph = product->graph;
  ey_node_t *data = balanced_data(product), *weights = balanced_weights(product);
  ey_index_t triple = ey_axis(graph, ey_int(graph, product->padded_depth / 3));
  ey_crossed_t parts;
  for (int i = 0; i < 3; i++) {
    ey_index_t step = ey_index_offset(graph, ey_index_scale(graph, triple, 3), i);
    parts.data[i] = data_at(product, data, step);
    parts.weights[i] =
        ey_load(graph, weights, joined(graph, (ey_indices_t){1, {step}}, product->columns));
  }
  ey_expr_t sum =
      ey_reduce(graph, EY_OP_add, (ey_indices_t){1, {triple}}, ey_crossed_step(graph, &parts));
  ey_index_t column = ey_ravel(graph, product->columns, ey_extents(product->columns));
  sum = ey_sub(graph, sum, element(graph, product->balance.cross_terms, product->width, column));
  sum = ey_sub(graph, sum, data_at(product, data, ey_int(graph, product->padded_depth + 1)));
  sum = ey_mul(graph, sum, element(graph, product->balance.column_scales, product->width, column));
  return ey_mul(graph, sum, data_at(product, data, ey_int(graph, product->padded_depth)));
}

static ey_expr_t cross(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  (void)context;
  product_t product = {graph};
  if (!match(&product, node, body)) return body;
  ey_node_t *matrix = ey_compute_over(graph, joined(graph, product.steps, product.columns),
                                      product.contraction.weights);
  if (!ey_balance(graph, matrix, product.depth, &product.balance)) return body;
  return ey_replace(graph, body, product.contraction.sum, crossed_sum(&product));
}

void ey_pass_crossed_products(ey_graph_t *graph) {
  ey_rebuild(graph, ey_order_graph(graph), &(ey_map_t){graph->arena}, cross, NULL);
}
