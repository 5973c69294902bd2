// The stages that IREE divides a convolution or a Fourier transform into.
#include <math.h>

#include "compiler/import/mlir/dialects/dialects.h"

// Winograd's F(6, 3) at the points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.
enum { TILE = 6, POINTS = 8 };

static const double input_matrix[POINTS][POINTS] = {
    {1, 0, -5.25, 0, 5.25, 0, -1, 0},    {0, 1, 1, -4.25, -4.25, 1, 1, 0},
    {0, -1, 1, 4.25, -4.25, -1, 1, 0},   {0, .5, .25, -2.5, -1.25, 2, 1, 0},
    {0, -.5, .25, 2.5, -1.25, -2, 1, 0}, {0, 2, 4, -2.5, -5, .5, 1, 0},
    {0, -2, 4, 2.5, -5, -.5, 1, 0},      {0, -1, 0, 5.25, 0, -5.25, 0, 1}};
static const double output_matrix[TILE][POINTS] = {
    {1, 1, 1, 1, 1, 1, 1, 0},           {0, 1, -1, 2, -2, .5, -.5, 0},
    {0, 1, 1, 4, 4, .25, .25, 0},       {0, 1, -1, 8, -8, .125, -.125, 0},
    {0, 1, 1, 16, 16, .0625, .0625, 0}, {0, 1, -1, 32, -32, .03125, -.03125, 1}};
static const double filter_matrix[POINTS][3] = {{1, 0, 0},
                                                {-2. / 9, -2. / 9, -2. / 9},
                                                {-2. / 9, 2. / 9, -2. / 9},
                                                {1. / 90, 1. / 45, 2. / 45},
                                                {1. / 90, -1. / 45, 2. / 45},
                                                {32. / 45, 16. / 45, 8. / 45},
                                                {32. / 45, -16. / 45, 8. / 45},
                                                {0, 0, 1}};

// Between an image and its tiles, [point, point, batch, tile row, tile column, channel].
static void import_winograd(ey_graph_t *graph, ey_mlir_call_t *call) {
  bool is_output = call->rule->variant;
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_indices_t shape = ey_mlir_tensor(call, 1)->shape, axes = ey_axes(graph, shape);
  int64_t row = ey_mlir_ints_for(call, "image_dimensions", 2, 0, 1).at[0];
  if (ey_mlir_int(call, "output_tile_size", 0) != TILE ||
      ey_mlir_int(call, "kernel_size", 0) != 3 || row > 2 || shape.count != (is_output ? 4 : 6) ||
      ey_rank_of(x) != (is_output ? 6 : 4))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "only tiles of 6 and kernels of 3, on images of rank 4, are supported");
  int channel = row == 1 ? 3 : 1;
  ey_node_t *matrix = ey_convert(
      graph,
      ey_constant(graph, EY_F64,
                  EY_INDICES(ey_int(graph, is_output ? TILE : POINTS), ey_int(graph, POINTS)),
                  is_output ? output_matrix : input_matrix),
      ey_working_dtype(x->dtype));
  ey_indices_t taps = ey_new_axes(graph, ey_indices_repeat(graph, POINTS, 2)),
               position = {ey_rank_of(x)};
  position.at[is_output ? 2 : 0] = axes.at[is_output ? 0 : 2];
  position.at[is_output ? 5 : channel] = axes.at[is_output ? channel : 5];
  ey_expr_t weight = ey_float(graph, matrix->dtype, 1);
  for (int i = 0; i < 2; i++) {
    ey_index_t tile = ey_int(graph, TILE),
               line = is_output ? ey_index_mod(graph, axes.at[row + i], tile) : axes.at[i];
    if (is_output) {
      position.at[i] = taps.at[i];
      position.at[3 + i] = ey_index_div(graph, axes.at[row + i], tile);
    } else {
      ey_require_equal(graph, shape.at[i], ey_int(graph, POINTS), "a tile has another size");
      position.at[row + i] =
          ey_index_add(graph, ey_index_mul(graph, axes.at[3 + i], tile), taps.at[i]);
    }
    weight = ey_mul(graph, weight, ey_load(graph, matrix, EY_INDICES(line, taps.at[i])));
  }
  ey_expr_t element =
      ey_widen(graph, ey_load_if(graph, x, position, ey_in_bounds(graph, position, x->shape)));
  ey_mlir_give_computed(
      call, shape,
      ey_cast(graph, ey_reduce(graph, EY_OP_add, taps, ey_mul(graph, element, weight)), x->dtype));
}

// From [row, column, channel, filter] or [filter, channel, row, column], to
// [point, point, channel, filter].
static void import_winograd_filter(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  int64_t row = ey_mlir_ints_for(call, "kernel_dimensions", 2, 0, 0).at[0];
  if (ey_mlir_int(call, "output_tile_size", 0) != TILE ||
      ey_mlir_int(call, "kernel_size", 0) != 3 || (row != 0 && row != 2) || ey_rank_of(x) != 4)
    ey_fail(graph, EY_UNIMPLEMENTED, "only tiles of 6 and kernels of 3, of rank 4, are supported");
  if (row) x = ey_permute(graph, x, EY_INTS(2, 3, 1, 0));
  ey_index_t points = ey_int(graph, POINTS), three = ey_int(graph, 3);
  ey_node_t *matrix =
      ey_convert(graph, ey_constant(graph, EY_F64, EY_INDICES(points, three), filter_matrix),
                 ey_working_dtype(x->dtype));
  ey_indices_t shape = EY_INDICES(points, points, x->shape.at[2], x->shape.at[3]),
               axes = ey_axes(graph, shape), taps = ey_new_axes(graph, EY_INDICES(three, three));
  for (int i = 0; i < 2; i++)
    ey_require_equal(graph, x->shape.at[i], three, "the kernel has another size");
  ey_expr_t term = ey_widen(
      graph, ey_load(graph, x, EY_INDICES(taps.at[0], taps.at[1], axes.at[2], axes.at[3])));
  for (int i = 0; i < 2; i++)
    term = ey_mul(graph, term, ey_load(graph, matrix, EY_INDICES(axes.at[i], taps.at[i])));
  ey_mlir_give_computed(call, shape,
                        ey_cast(graph, ey_reduce(graph, EY_OP_add, taps, term), x->dtype));
}

// The sizes in a list such as `[%n, 2]`. With no list, `count` zeros.
static ey_indices_t sizes_in(ey_mlir_call_t *call, const ey_mlir_item_t *list, int count) {
  ey_graph_t *graph = call->graph;
  ey_exprs_t values = list ? ey_mlir_mixed_list(call, list) : (ey_exprs_t){0};
  if (!values.count) return ey_indices_repeat(graph, 0, EY_MAX(count, 0));
  if (count >= 0) ey_require_count(graph, values.count, count, "sizes");
  ey_indices_t sizes = {0};
  for (int i = 0; i < values.count; i++)
    ey_append(graph, &sizes, ey_size_from(graph, values.items[i], 0, EY_MAX_SIZE));
  return sizes;
}

// Where each entry of the attribute went, which is required to be a permutation.
static ey_ints_t inverse_of(ey_mlir_call_t *call, const char *key, int count) {
  ey_ints_t order = ey_mlir_ints_for(call, key, count, 0, 0), inverse = order;
  ey_axis_mask(call->graph, order, count);
  for (int i = 0; i < count; i++) inverse.at[order.at[i]] = i;
  return inverse;
}

// Each axis of im2col's result is several coordinates: those of the batch, then those of the
// window's corner, then those within the window.
typedef EY_LIST(ey_index_t) coordinates_t;

static coordinates_t column_coordinates(ey_mlir_call_t *call, ey_indices_t axes) {
  ey_graph_t *graph = call->graph;
  ey_indices_t offsets = sizes_in(call, ey_mlir_find(call, "offsets static_offsets"), axes.count);
  ey_ints_t places = inverse_of(call, "output_perm", axes.count);
  const ey_mlir_item_t *list = ey_mlir_require(call, "output_sizes static_output_sizes")->first;
  coordinates_t coordinates = {0};
  for (int i = 0; i < axes.count && list; i++, list = list->next) {
    ey_indices_t sizes = sizes_in(call, list, -1);
    ey_index_t offset = ey_index_add(graph, offsets.at[i], axes.at[places.at[i]]);
    for (int j = 1; j < sizes.count; j++)
      ey_require_at_most(graph, ey_int(graph, 1), sizes.at[j], "an output size is zero");
    ey_indices_t digits = ey_unravel(graph, offset, sizes);
    for (int j = 0; j < digits.count; j++) EY_PUSH(graph->arena, coordinates, digits.at[j]);
  }
  return coordinates;
}

// The element of the padded input that each element of im2col's result is.
static ey_indices_t column_source(ey_mlir_call_t *call, ey_indices_t axes, int rank) {
  ey_graph_t *graph = call->graph;
  ey_ints_t batch = ey_mlir_ints(call, "batch_pos"), image = ey_mlir_ints(call, "m_pos"),
            channels = ey_mlir_ints(call, "k_pos"), all = batch,
            strides = ey_mlir_ints_for(call, "strides", image.count, 1, 1),
            dilations = ey_mlir_ints_for(call, "dilations", image.count, 1, 1);
  for (int i = 0; i < image.count; i++) ey_ints_append(graph, &all, image.at[i]);
  for (int i = 0; i < channels.count; i++) ey_ints_append(graph, &all, channels.at[i]);
  ey_require_count(graph, all.count, rank, "positions");
  ey_axis_mask(graph, all, rank);
  ey_axis_mask_t in_image = ey_axis_mask(graph, image, rank),
                 in_batch = ey_axis_mask(graph, batch, rank);
  coordinates_t coordinates = column_coordinates(call, axes);
  ey_require_count(graph, coordinates.count, rank + image.count, "output sizes");
  ey_ints_t places = inverse_of(call, "input_k_perm", rank - batch.count);
  ey_index_t *corner = coordinates.items + batch.count, *within = corner + image.count;
  ey_indices_t position = {rank};
  for (int axis = 0, b = 0, m = 0, k = 0; axis < rank; axis++) {
    if (ey_mask_has(in_batch, axis)) {
      position.at[batch.at[b]] = coordinates.items[b], b++;
    } else if (ey_mask_has(in_image, axis)) {
      position.at[image.at[m]] = ey_index_add(
          graph, ey_index_mul(graph, corner[m], ey_int(graph, strides.at[m])),
          ey_index_mul(graph, within[places.at[m + k]], ey_int(graph, dilations.at[m])));
      m++;
    } else {
      position.at[channels.at[k]] = within[places.at[m + k]], k++;
    }
  }
  return position;
}

static void import_columns(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *inputs = ey_mlir_find(call, "ins"),
                       *padding = ey_mlir_find(call, "pad_value");
  int input = inputs && inputs->first ? (int)inputs->first->integer : 0;
  ey_node_t *x = ey_mlir_tensor(call, input);
  ey_indices_t shape = ey_mlir_operand_shape(call, input + 1), axes = ey_axes(graph, shape),
               position = column_source(call, axes, ey_rank_of(x)),
               before = sizes_in(call, ey_mlir_find(call, "input_pad_low static_input_pad_low"),
                                 position.count),
               low = sizes_in(call, ey_mlir_find(call, "output_pad_low static_output_pad_low"),
                              axes.count),
               high = sizes_in(call, ey_mlir_find(call, "output_pad_high static_output_pad_high"),
                               axes.count);
  for (int i = 0; i < position.count; i++)
    position.at[i] = ey_index_sub(graph, position.at[i], before.at[i]);
  ey_expr_t is_inside = ey_in_bounds(graph, position, x->shape);
  for (int i = 0; i < axes.count; i++) {
    ey_index_t length =
        ey_index_sub(graph, shape.at[i], ey_index_add(graph, low.at[i], high.at[i]));
    is_inside = ey_and(graph, is_inside,
                       ey_within(graph, ey_index_sub(graph, axes.at[i], low.at[i]),
                                 ey_index_positive_part(graph, length)));
  }
  ey_expr_t element = ey_load_if(graph, x, position, is_inside);
  // The generic form has it as the last operand.
  int fill = padding && padding->first             ? (int)padding->first->integer
             : !inputs && call->operands.count > 2 ? call->operands.count - 1
                                                   : -1;
  if (fill >= 0) element = ey_select(graph, is_inside, element, ey_mlir_scalar(call, fill));
  ey_mlir_give_computed(call, shape, element);
}

// One stage of Cooley and Tukey's transform, along the last axis. The coefficients are optional.
static void import_butterflies(ey_graph_t *graph, ey_mlir_call_t *call) {
  int first = call->operands.count > 3 ? 3 : 1;
  int64_t stage = ey_static_size(graph, ey_mlir_size(call, 0, 0), "the stage");
  ey_mlir_values_t parts = ey_mlir_operand_range(call, first, 2);
  ey_indices_t shape = ey_mlir_common_shape(graph, parts), even = ey_axes(graph, shape), odd = even;
  if (stage < 1 || stage > 30 || !shape.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "fft takes a stage from 1 to 30, and vectors");
  int last = shape.count - 1;
  ey_index_t half = ey_int(graph, (int64_t)1 << (stage - 1)),
             whole = ey_int(graph, (int64_t)1 << stage), axis = even.at[last],
             turn = ey_index_mod(graph, axis, half);
  ey_require_equal(graph, ey_index_mod(graph, shape.at[last], whole), ey_int(graph, 0),
                   "the stage is too late for this length");
  even.at[last] =
      ey_index_add(graph, ey_index_mul(graph, ey_index_div(graph, axis, whole), whole), turn);
  odd.at[last] = ey_index_add(graph, even.at[last], half);
  ey_expr_t u[2], v[2], w[2];
  for (int i = 0; i < 2; i++) {
    ey_node_t *x = ey_mlir_tensor(call, first + i);
    u[i] = ey_widen(graph, ey_load(graph, x, even)), v[i] = ey_widen(graph, ey_load(graph, x, odd));
    if (first == 3) {
      ey_node_t *table = ey_reshape(graph, ey_mlir_tensor(call, 1 + i), EY_INDICES(half));
      w[i] = ey_widen(graph, ey_load(graph, table, EY_INDICES(turn)));
    } else {
      ey_expr_t angle = ey_cast(graph, ey_from_index(graph, turn), u[i]->dtype);
      w[i] = ey_unary(graph, i ? EY_OP_sin : EY_OP_cos,
                      ey_times(graph, angle, -M_PI / (double)half->constant));
    }
  }
  ey_expr_t turned[] = {ey_sub(graph, ey_mul(graph, w[0], v[0]), ey_mul(graph, w[1], v[1])),
                        ey_add(graph, ey_mul(graph, w[0], v[1]), ey_mul(graph, w[1], v[0]))};
  ey_expr_t is_even = ey_within(graph, ey_index_mod(graph, axis, whole), half);
  for (int i = 0; i < 2; i++) {
    ey_expr_t y =
        ey_select(graph, is_even, ey_add(graph, u[i], turned[i]), ey_sub(graph, u[i], turned[i]));
    ey_mlir_give_computed(call, shape, ey_cast(graph, y, ey_mlir_tensor(call, first + i)->dtype));
  }
}

const ey_mlir_rule_t ey_mlir_stages_rules[] = {
    {"iree_linalg_ext.winograd.input_transform", import_winograd, 0, false},
    {"iree_linalg_ext.winograd.output_transform", import_winograd, 0, true},
    {"iree_linalg_ext.winograd.filter_transform", import_winograd_filter},
    {"iree_linalg_ext.im2col", import_columns},
    {"iree_linalg_ext.fft", import_butterflies},
    {0},
};
