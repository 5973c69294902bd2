// Winograd's minimal filtering, F(2x2, 3x3) and F(4x4, 3x3), for convolutions of stride 1.
//
// Patches of the input and the filters move to a domain in which the convolution is one small
// matmul for each point of a patch. That takes up to four times fewer multiplications, and stores
// up to four times as many weights.
//
// In floats it is opt-in. The transforms mix every value of a patch into every result of its tile,
// so whole numbers come out inexact, and a large value or a NaN spoils results that never read it.
//
// Quantised convolutions stay exact. Their filter transform is scaled to whole numbers, and the
// transformed operands still fit in 16 bits. The sums may wrap around, since the scale is taken off
// modulo 2^32. Only the result must fit in the bits that this leaves.
#include <stdlib.h>

#include "compiler/analysis/contraction.h"
#include "compiler/fold/evaluate.h"
#include "compiler/passes/passes.h"

#define TAPS 3
#define MAX_PATCH 6
// With fewer channels, the transforms cost more than the multiplications that they save.
#define LEAST_CHANNELS 24
// With more, four times a sum of products of 9-bit numbers could overflow.
#define MOST_INTEGER_CHANNELS 896
// The larger tile's integer results are 9 * 64 times too great, and its filters grow 144 times.
#define INVERSE_OF_9 0x38E38E39
#define LARGE_TILE_SHIFT 6
#define LARGE_TILE_FILTER_GROWTH 144
// Rough rates for one core, which decide between the tile sizes.
#define WEIGHTS_FETCHED_PER_CYCLE 1.25
#define TRANSFORM_STEPS_PER_VALUE 8

typedef struct {
  ey_graph_t *graph;
  ey_node_t *node;  // [leading..., height, width, filters]
  ey_contraction_t contraction;
  ey_index_t taps[2], channel;  // the sum's axes
  int spatial;                  // the position of the height
  int tile, patch;              // the sides of an output tile and of the input patch behind it
  ey_node_t *tiled;             // [leading..., tiles down, tile, tiles across, tile, filters]
} convolution_t;

// Whether the data depends on two axes only through their sum.
static bool slides(ey_graph_t *graph, ey_expr_t data, ey_index_t position, ey_index_t tap) {
  if (!ey_is_int(ey_extent(tap), TAPS) || !ey_expr_uses(data, position)) return false;
  ey_index_t sum = ey_axis(graph, ey_index_offset(graph, ey_extent(position), TAPS - 1));
  return !ey_expr_uses(ey_substitute_one(graph, data, position, ey_index_sub(graph, sum, tap)),
                       tap);
}

// The form that ey_pass_int8_contraction leaves, in which both sides have at most 9 bits.
static bool is_quantised(const ey_contraction_t *contraction) {
  if (contraction->sum->dtype != EY_I32 || !ey_is_op(contraction->lhs, EY_OP_cast)) return false;
  ey_expr_t load = contraction->lhs->operands[0];
  return load->kind == EY_EXPR_LOAD && load->node->holds_centred_bytes;
}

static bool is_integer(const convolution_t *convolution) {
  return convolution->contraction.sum->dtype == EY_I32;
}

// How transformed operands are stored.
static ey_expr_t stored(const convolution_t *convolution, ey_expr_t value) {
  return is_integer(convolution) ? ey_cast(convolution->graph, value, EY_I16) : value;
}

static bool match(convolution_t *found, ey_expr_t body) {
  ey_graph_t *graph = found->graph;
  ey_contraction_t *contraction = &found->contraction;
  ey_indices_t axes = ey_axes(graph, found->node->shape);
  found->spatial = axes.count - 3;
  if (found->spatial < 0 || found->node->is_constant ||
      !ey_find_contraction(graph, body, contraction))
    return false;
  ey_expr_t sum = contraction->sum, weights = contraction->rhs;
  ey_index_t filter = axes.at[axes.count - 1];
  bool is_float = sum->dtype == EY_F32 && weights->kind == EY_EXPR_LOAD;
  if ((!is_float && !is_quantised(contraction)) || sum->index_count != 3 || !weights->is_constant ||
      weights->axes.count != 4 || !ey_expr_uses(weights, filter) ||
      ey_expr_uses(contraction->lhs, filter))
    return false;
  for (int i = 0; i < 3; i++) {
    ey_index_t axis = sum->indices[i], *role = &found->channel;
    if (!ey_expr_uses(weights, axis)) return false;
    for (int side = 0; side < 2; side++)
      if (slides(graph, contraction->lhs, axes.at[found->spatial + side], axis))
        role = &found->taps[side];
    if (*role) return false;
    *role = axis;
  }
  if (!found->channel || !found->taps[0] || !found->taps[1]) return false;
  if (!is_float && ey_extent(found->channel)->high > MOST_INTEGER_CHANNELS) return false;
  return ey_extent(found->channel)->low >= LEAST_CHANNELS &&
         ey_extent(filter)->low >= LEAST_CHANNELS && ey_is_static(ey_extent(found->channel)) &&
         ey_is_static(ey_extent(filter));
}

// A tile of 1 stands for the direct convolution.
static double estimate_cycles(const convolution_t *convolution, int tile, int lanes) {
  ey_indices_t shape = convolution->node->shape;
  double filters = (double)shape.at[shape.count - 1]->constant;
  double channels = (double)ey_extent(convolution->channel)->constant;
  double tiles = 1, points = (tile + TAPS - 1) * (tile + TAPS - 1);
  for (int i = 0; i < shape.count - 1; i++) {
    bool is_spatial = i >= convolution->spatial;
    // An unknown batch may well be 1.
    tiles *= is_spatial ? (double)ey_ceil_div(ey_estimate(shape.at[i]), tile)
                        : (double)EY_MAX(shape.at[i]->low, 1);
  }
  double multiplying = tiles * points * channels * filters / (2 * lanes);
  double fetching = points * channels * filters / WEIGHTS_FETCHED_PER_CYCLE;
  if (is_integer(convolution)) fetching /= 2;
  double transforming =
      tile == 1 ? 0 : tiles * points * (channels + filters) * TRANSFORM_STEPS_PER_VALUE / lanes;
  return EY_MAX(multiplying, fetching) + EY_MIN(multiplying, fetching) / 2 + transforming;
}

static ey_expr_t plus_multiple(ey_graph_t *graph, ey_expr_t x, double factor, ey_expr_t y) {
  return ey_add(graph, x, ey_mul(graph, y, ey_float(graph, y->dtype, factor)));
}

// The transforms in one dimension, at the points 0, 1, -1, (2, -2,) and infinity.
static void transform_input(ey_graph_t *graph, int tile, const ey_expr_t *in, ey_expr_t *out) {
  if (tile == 2) {
    out[0] = ey_sub(graph, in[0], in[2]);
    out[1] = ey_add(graph, in[1], in[2]);
    out[2] = ey_sub(graph, in[2], in[1]);
    out[3] = ey_sub(graph, in[3], in[1]);
    return;
  }
  ey_expr_t even = plus_multiple(graph, in[4], -4, in[2]),
            odd = plus_multiple(graph, in[3], -4, in[1]);
  ey_expr_t far_even = ey_sub(graph, in[4], in[2]), far_odd = ey_sub(graph, in[3], in[1]);
  out[0] = plus_multiple(graph, plus_multiple(graph, in[4], -5, in[2]), 4, in[0]);
  out[1] = ey_add(graph, even, odd);
  out[2] = ey_sub(graph, even, odd);
  out[3] = plus_multiple(graph, far_even, 2, far_odd);
  out[4] = plus_multiple(graph, far_even, -2, far_odd);
  out[5] = plus_multiple(graph, plus_multiple(graph, in[5], -5, in[3]), 4, in[1]);
}

static void transform_output(ey_graph_t *graph, int tile, const ey_expr_t *in, ey_expr_t *out) {
  ey_expr_t even = ey_add(graph, in[1], in[2]), odd = ey_sub(graph, in[1], in[2]);
  if (tile == 2) {
    out[0] = ey_add(graph, in[0], even);
    out[1] = ey_add(graph, odd, in[3]);
    return;
  }
  ey_expr_t far_even = ey_add(graph, in[3], in[4]), far_odd = ey_sub(graph, in[3], in[4]);
  out[0] = ey_add(graph, ey_add(graph, in[0], even), far_even);
  out[1] = plus_multiple(graph, odd, 2, far_odd);
  out[2] = plus_multiple(graph, even, 4, far_even);
  out[3] = plus_multiple(graph, plus_multiple(graph, odd, 8, far_odd),
                         in[5]->dtype == EY_I32 ? 4 : 1, in[5]);
}

static const float filter_transform_2[4][TAPS] = {
    {1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}};
static const int32_t doubled_filter_transform_2[4][TAPS] = {
    {2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
static const float filter_transform_4[6][TAPS] = {{1.0f / 4, 0, 0},
                                                  {-1.0f / 6, -1.0f / 6, -1.0f / 6},
                                                  {-1.0f / 6, 1.0f / 6, -1.0f / 6},
                                                  {1.0f / 24, 1.0f / 12, 1.0f / 6},
                                                  {1.0f / 24, -1.0f / 12, 1.0f / 6},
                                                  {0, 0, 1}};
// 24 times that. To keep the last row small, transform_output supplies a factor of 4 for it.
static const int32_t scaled_filter_transform_4[6][TAPS] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                                           {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

typedef void (*transform_t)(ey_graph_t *graph, int tile, const ey_expr_t *in, ey_expr_t *out);

static ey_expr_t pick_by_axis(ey_graph_t *graph, const ey_expr_t *values, ey_index_t axis) {
  int count = (int)ey_extent(axis)->constant;
  ey_expr_t picked = values[count - 1];
  for (int i = count - 2; i >= 0; i--)
    picked = ey_select(graph, ey_at_most(graph, axis, ey_int(graph, i)), values[i], picked);
  return picked;
}

// Transforms a patch, given column by column, in both dimensions. Once the two axes are unrolled,
// the selects vanish and all the results share their partial sums.
static ey_expr_t transform_patch(const convolution_t *convolution, transform_t transform,
                                 ey_expr_t patch[MAX_PATCH][MAX_PATCH], ey_index_t down,
                                 ey_index_t across) {
  ey_graph_t *graph = convolution->graph;
  ey_expr_t halfway[MAX_PATCH][MAX_PATCH] = {{0}}, line[MAX_PATCH] = {0}, rows[MAX_PATCH] = {0};
  for (int column = 0; column < convolution->patch; column++) {
    transform(graph, convolution->tile, patch[column], line);
    for (int row = 0; row < MAX_PATCH; row++) halfway[row][column] = line[row];
  }
  for (int row = 0; row < ey_extent(down)->constant; row++) {
    transform(graph, convolution->tile, halfway[row], line);
    rows[row] = pick_by_axis(graph, line, across);
  }
  return pick_by_axis(graph, rows, down);
}

// [leading..., tiles down, tiles across, patch, patch, depth]
static ey_indices_t transformed_shape(const convolution_t *convolution, ey_index_t depth) {
  ey_graph_t *graph = convolution->graph;
  ey_indices_t shape = convolution->node->shape;
  shape.count--;
  for (int i = convolution->spatial; i < shape.count; i++)
    shape.at[i] = ey_index_ceil_div(graph, shape.at[i], ey_int(graph, convolution->tile));
  ey_append(graph, &shape, ey_int(graph, convolution->patch));
  ey_append(graph, &shape, ey_int(graph, convolution->patch));
  ey_append(graph, &shape, depth);
  return shape;
}

// `expr` at `position` and the first tap. It is zero more than `reach` past the output's edge.
static ey_expr_t at_position(const convolution_t *convolution, ey_expr_t expr,
                             ey_indices_t position, int reach) {
  ey_graph_t *graph = convolution->graph;
  ey_indices_t shape = convolution->node->shape;
  ey_expr_t exists = ey_bits(graph, EY_BOOL, true);
  for (int i = convolution->spatial; i < convolution->spatial + 2; i++)
    exists =
        ey_and(graph, exists,
               ey_at_most(graph, position.at[i], ey_index_offset(graph, shape.at[i], reach - 1)));
  // The taps go at the same time, or the padding would be simplified for too narrow a range.
  ey_indices_t axes = ey_axes(graph, shape);
  for (int side = 0; side < 2; side++) {
    ey_append(graph, &axes, convolution->taps[side]);
    ey_append(graph, &position, ey_int(graph, 0));
  }
  ey_expr_t guarded = ey_guarded(graph, ey_substitute(graph, expr, axes, position), exists);
  // What lies past the end is never read, so only the loads need the guard.
  return !reach && ey_is_op(guarded, EY_OP_select) && guarded->operands[0] == exists
             ? guarded->operands[1]
             : guarded;
}

// The transform reads each element several times, so channels that lie apart are first gathered.
static ey_expr_t with_channels_last(const convolution_t *convolution, ey_expr_t data) {
  ey_graph_t *graph = convolution->graph;
  ey_expr_t load = ey_is_op(data, EY_OP_cast) ? data->operands[0] : data;
  if (load->kind != EY_EXPR_LOAD) return data;
  ey_indices_t position = ey_expr_indices(load), axes = ey_axes(graph, load->node->shape);
  int channels = ey_find(&position, convolution->channel);
  if (channels < 0 || channels == axes.count - 1) return data;
  ey_expr_t element = ey_load(graph, load->node, axes);
  ey_node_t *copy = ey_compute_over(graph, ey_moved_last(axes, channels), element);
  return ey_replace(graph, data, load,
                    ey_load_if(graph, copy, ey_moved_last(position, channels), ey_guard_of(load)));
}

static ey_node_t *transformed_input(const convolution_t *convolution) {
  ey_graph_t *graph = convolution->graph;
  int spatial = convolution->spatial;
  ey_indices_t shape = transformed_shape(convolution, ey_extent(convolution->channel));
  ey_indices_t axes = ey_axes(graph, shape), position = axes;
  position.count = spatial + 3;
  ey_expr_t data = with_channels_last(convolution, convolution->contraction.lhs);
  ey_expr_t patch[MAX_PATCH][MAX_PATCH];
  for (int i = 0; i < convolution->patch * convolution->patch; i++) {
    int offsets[] = {i % convolution->patch, i / convolution->patch};
    for (int side = 0; side < 2; side++)
      position.at[spatial + side] = ey_index_offset(
          graph, ey_index_scale(graph, axes.at[spatial + side], convolution->tile), offsets[side]);
    patch[offsets[1]][offsets[0]] =
        ey_substitute_one(graph, at_position(convolution, data, position, TAPS - 1),
                          convolution->channel, axes.at[spatial + 4]);
  }
  ey_expr_t value = transform_patch(convolution, transform_input, patch, axes.at[spatial + 2],
                                    axes.at[spatial + 3]);
  ey_node_t *node = ey_compute(graph, shape, stored(convolution, value));
  node->unrolled_axes = 3 << (spatial + 2);
  return node;
}

// Replaces one of the filters' two axes of taps by the patch's.
static ey_node_t *transform_filters(ey_graph_t *graph, ey_node_t *filters, ey_node_t *matrix,
                                    int side) {
  ey_indices_t shape = filters->shape;
  shape.at[side] = matrix->shape.at[0];
  ey_indices_t position = ey_axes(graph, shape);
  ey_index_t point = position.at[side],
             tap = position.at[side] = ey_axis(graph, matrix->shape.at[1]);
  ey_expr_t factor = ey_load(graph, matrix, (ey_indices_t){2, {point, tap}});
  return ey_compute(graph, shape,
                    ey_reduce(graph, EY_OP_add, (ey_indices_t){1, {tap}},
                              ey_mul(graph, ey_load(graph, filters, position), factor)));
}

// Each lies as it will be packed: floats along their filters, and integers in words of channels.
static ey_indices_t filter_position(const convolution_t *convolution, const ey_index_t taps[2],
                                    ey_index_t filter) {
  ey_indices_t position = {4, {taps[0], taps[1], convolution->channel, filter}};
  return is_integer(convolution) ? ey_moved_last(position, 2) : position;
}

static ey_node_t *filters_of(const convolution_t *convolution, ey_expr_t weight) {
  ey_indices_t own = ey_axes(convolution->graph, convolution->node->shape);
  ey_indices_t axes = filter_position(convolution, convolution->taps, own.at[own.count - 1]);
  return ey_compute_over(convolution->graph, axes, weight);
}

// [taps, taps, filters, channels]
static ey_node_t *integer_filters(const convolution_t *convolution) {
  return filters_of(convolution, stored(convolution, convolution->contraction.rhs));
}

// Whether the larger tile is exact for these integer filters, whatever the data.
static bool fits_large_tile(const convolution_t *convolution) {
  ey_graph_t *graph = convolution->graph;
  ey_node_t *filters = integer_filters(convolution);
  if (!ey_can_evaluate(graph, filters)) return false;
  const int16_t *weights = ey_constant_data(graph, filters);
  int64_t count = filters->shape.at[2]->constant, channels = filters->shape.at[3]->constant;
  int64_t *totals = EY_NEW_ARRAY(graph->arena, int64_t, count);
  for (int64_t line = 0; line < count * TAPS * TAPS; line++) {
    int64_t *total = &totals[line % count];
    for (int64_t i = 0; i < channels; i++, weights++) {
      if (abs(*weights) * LARGE_TILE_FILTER_GROWTH > INT16_MAX) return false;
      *total += abs(*weights);
    }
    if (*total * UINT8_MAX > INT32_MAX >> LARGE_TILE_SHIFT) return false;
  }
  return true;
}

static const void *filter_transform(const convolution_t *convolution) {
  if (is_integer(convolution))
    return convolution->tile == 2 ? doubled_filter_transform_2 : scaled_filter_transform_4;
  return convolution->tile == 2 ? filter_transform_2 : filter_transform_4;
}

// Folding would take far longer over this.
static ey_node_t *transform_integer_filters(const convolution_t *convolution, ey_node_t *filters) {
  ey_graph_t *graph = convolution->graph;
  const int32_t(*matrix)[TAPS] = filter_transform(convolution);
  const int16_t *weights = ey_constant_data(graph, filters);
  ey_indices_t shape = filters->shape;
  int patch = convolution->patch;
  shape.at[0] = shape.at[1] = ey_int(graph, patch);
  int64_t plane = shape.at[2]->constant * shape.at[3]->constant;
  int16_t *result = EY_NEW_ARRAY(graph->arena, int16_t, plane * patch * patch);
  for (int point = 0; point < patch * patch; point++)
    for (int tap = 0; tap < TAPS * TAPS; tap++) {
      int factor = matrix[point / patch][tap / TAPS] * matrix[point % patch][tap % TAPS];
      int16_t *sums = result + point * plane;
      for (int64_t i = 0; factor && i < plane; i++)
        sums[i] = (int16_t)(sums[i] + factor * weights[tap * plane + i]);
    }
  return ey_constant(graph, EY_I16, shape, result);
}

static ey_node_t *transformed_filters(const convolution_t *convolution) {
  ey_graph_t *graph = convolution->graph;
  if (is_integer(convolution) && ey_can_evaluate(graph, integer_filters(convolution)))
    return transform_integer_filters(convolution, integer_filters(convolution));
  ey_node_t *filters = filters_of(convolution, convolution->contraction.rhs);
  ey_node_t *matrix = ey_constant(graph, filters->dtype,
                                  ey_static_shape(graph, (int64_t[]){convolution->patch, TAPS}, 2),
                                  filter_transform(convolution));
  return transform_filters(graph, transform_filters(graph, filters, matrix, 0), matrix, 1);
}

static ey_node_t *multiply(const convolution_t *convolution) {
  ey_graph_t *graph = convolution->graph;
  ey_node_t *input = transformed_input(convolution), *filters = transformed_filters(convolution);
  ey_indices_t shape = transformed_shape(convolution,
                                         filters->shape.at[is_integer(convolution) ? 2 : 3]),
               position = ey_axes(graph, shape);
  const ey_index_t *point = &position.at[convolution->spatial + 2];
  ey_expr_t weight = ey_load(graph, filters, filter_position(convolution, point, point[2]));
  position.at[position.count - 1] = convolution->channel;
  ey_dtype_t dtype = convolution->contraction.sum->dtype;
  return ey_compute(graph, shape,
                    ey_reduce(graph, EY_OP_add, (ey_indices_t){1, {convolution->channel}},
                              ey_mul(graph, ey_cast(graph, ey_load(graph, input, position), dtype),
                                     ey_cast(graph, stored(convolution, weight), dtype))));
}

// An integer result, without the scale of the filter transform.
static ey_expr_t unscaled(const convolution_t *convolution, ey_expr_t sum) {
  ey_graph_t *graph = convolution->graph;
  bool is_large = convolution->tile == 4;
  if (is_large) sum = ey_mul(graph, sum, ey_integer(graph, EY_I32, INVERSE_OF_9));
  return ey_binary(graph, EY_OP_shr, sum,
                   ey_integer(graph, EY_I32, is_large ? LARGE_TILE_SHIFT : 2));
}

// The original body, with its sum taken from the products transformed back.
static ey_node_t *transformed_output(const convolution_t *convolution, ey_expr_t body) {
  ey_graph_t *graph = convolution->graph;
  int spatial = convolution->spatial;
  ey_node_t *products = multiply(convolution);
  ey_indices_t shape = products->shape;
  shape.at[spatial + 2] = shape.at[spatial + 1];
  shape.at[spatial + 1] = shape.at[spatial + 3] = ey_int(graph, convolution->tile);
  ey_indices_t axes = ey_axes(graph, shape), source = axes, position = axes;
  source.at[spatial + 1] = axes.at[spatial + 2];
  ey_expr_t patch[MAX_PATCH][MAX_PATCH];
  for (int i = 0; i < convolution->patch * convolution->patch; i++) {
    source.at[spatial + 2] = ey_int(graph, i % convolution->patch);
    source.at[spatial + 3] = ey_int(graph, i / convolution->patch);
    patch[i / convolution->patch][i % convolution->patch] = ey_load(graph, products, source);
  }
  ey_expr_t sum = transform_patch(convolution, transform_output, patch, axes.at[spatial + 1],
                                  axes.at[spatial + 3]);
  for (int side = 0; side < 2; side++)
    position.at[spatial + side] =
        ey_index_add(graph, ey_index_scale(graph, axes.at[spatial + 2 * side], convolution->tile),
                     axes.at[spatial + 2 * side + 1]);
  position.at[spatial + 2] = axes.at[spatial + 4];
  position.count = spatial + 3;
  if (is_integer(convolution)) sum = unscaled(convolution, sum);
  ey_expr_t hole = ey_accumulator(graph, sum->dtype);
  body = at_position(convolution, ey_replace(graph, body, convolution->contraction.sum, hole),
                     position, 0);
  ey_node_t *node = ey_compute(graph, shape, ey_replace(graph, body, hole, sum));
  node->unrolled_axes = 5 << (spatial + 1);
  return node;
}

static ey_expr_t load_tiled(const convolution_t *convolution, ey_indices_t position,
                            ey_expr_t guard) {
  ey_graph_t *graph = convolution->graph;
  ey_indices_t tiled = position;
  tiled.count = convolution->spatial;
  for (int i = tiled.count; i < position.count - 1; i++) {
    ey_append(graph, &tiled, ey_index_div(graph, position.at[i], ey_int(graph, convolution->tile)));
    ey_append(graph, &tiled, ey_index_mod(graph, position.at[i], ey_int(graph, convolution->tile)));
  }
  ey_append(graph, &tiled, position.at[position.count - 1]);
  return ey_load_if(graph, convolution->tiled, tiled, guard);
}

typedef struct {
  ey_map_t replacements, convolutions;
  int lanes;
  bool includes_floats;
} pass_t;

static ey_expr_t redirect_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const pass_t *pass = rewriter->context;
  ey_node_t *replacement = expr->node ? ey_map_get(&pass->replacements, expr->node) : NULL;
  if (!replacement) return expr;
  const convolution_t *convolution = ey_map_get(&pass->convolutions, expr->node);
  if (convolution) return load_tiled(convolution, ey_expr_indices(expr), ey_guard_of(expr));
  return ey_expr_like(rewriter->graph, expr, replacement, expr->operands, expr->indices);
}

// The node's new body, which is a view of the tiled result if it is worth transforming.
static ey_expr_t transform(pass_t *pass, ey_graph_t *graph, ey_node_t *node, ey_expr_t body) {
  convolution_t found = {graph, node, .tile = 1};
  if (!match(&found, body) || !(is_integer(&found) || pass->includes_floats)) return body;
  for (int tile = 2; tile <= 4; tile += 2)
    if (estimate_cycles(&found, tile, pass->lanes) <
            estimate_cycles(&found, found.tile, pass->lanes) &&
        (tile == 2 || !is_integer(&found) || fits_large_tile(&found)))
      found.tile = tile;
  if (found.tile == 1) return body;
  found.patch = found.tile + TAPS - 1;
  found.tiled = transformed_output(&found, body);
  ey_map_put(&pass->convolutions, node, EY_COPY(graph->arena, &found));
  return load_tiled(&found, ey_axes(graph, node->shape), NULL);
}

static void rebuild(pass_t *pass, ey_rewriter_t *loads, ey_node_t *node) {
  ey_graph_t *graph = loads->graph;
  ey_node_t *rebuilt = ey_compute(graph, node->shape,
                                  transform(pass, graph, node, ey_rewrite(loads, ey_body(node))));
  const convolution_t *convolution = ey_map_get(&pass->convolutions, node);
  (convolution ? convolution->tiled : rebuilt)->holds_centred_bytes |= node->holds_centred_bytes;
  ey_map_put(&pass->replacements, node, rebuilt);
}

void ey_pass_winograd(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_order_t order = ey_order_graph(graph);
  pass_t pass = {
      {graph->arena}, {graph->arena}, context->cpu->lanes, !context->options->has_direct_products};
  ey_rewriter_t loads = ey_rewriter(graph, &pass);
  loads.after = redirect_load;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    ey_derive_from(graph, node);
    if (node->kind != EY_NODE_COMPUTE)
      ey_retarget_node(&loads, &pass.replacements, node);
    else
      rebuild(&pass, &loads, node);
  }
  ey_retarget_results(&pass.replacements, order);
}
