// A convolution with few channels, such as a network's first, would gather its tiles an element at
// a time. So each row of each window is copied out, and padded with zeros to whole chunks:
//
//   y[h, w, o] = sum over c, i, j of x[c, h + i, w + j] * filter[o, c, i, j]      becomes
//   rows[h, w, (c, j)] = x[c, h, w + j]
//   y[h, w, o] = sum over i, r of rows[h + i, w, r] * padded[o, i, r]
//
// The copy takes the place of the one that pads the image. A window could not instead be widened
// with weights of zero, since a NaN beside it would then reach its result.
#include "compiler/schedule/gpu/few_channels.h"

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/graph/retarget.h"
#include "compiler/schedule/gpu/matmul/matmul.h"

#define CHUNK 8  // elements

typedef struct {
  ey_contraction_t found;
  ey_expr_t image;          // a load
  ey_index_t channel, tap;  // the axes of a window's row; a lone channel has an axis of its own
  ey_indices_t other_taps;
  ey_index_t column;    // the result's axis that the tap slides along
  ey_indices_t padded;  // the row's sizes in the copy
} convolution_t;

// The operands in the 16-bit type that a matrix unit takes them in. False if there is none.
static bool narrow_operands(ey_graph_t *graph, const ey_gpu_t *gpu, ey_contraction_t *found) {
  for (int i = 0; i < gpu->matrix_unit_count; i++) {
    ey_dtype_t type = gpu->matrix_units[i].operand_type;
    ey_expr_t lhs = ey_narrowed(graph, found->lhs, type),
              rhs = ey_narrowed(graph, found->rhs, type);
    if (!ey_dtype_is_half(type) || !lhs || !rhs) continue;
    found->lhs = lhs;
    found->rhs = rhs;
    return true;
  }
  return false;
}

// The result's axis that `tap` slides along, if windows overlap along it; else NULL.
static ey_index_t find_column(ey_graph_t *graph, ey_expr_t image, ey_index_t tap) {
  ey_index_t column = NULL;
  for (int i = 0; i < image->index_count; i++) {
    ey_index_t index = image->indices[i];
    if (!ey_index_uses(index, tap)) continue;
    if (column || index->axes.count != 2 || index->has_values) return NULL;
    column = index->axes.items[index->axes.items[0] == tap];
    ey_index_t stride = ey_index_stride(graph, index, column);
    if (!stride || stride->high >= ey_extent(tap)->low) return NULL;
  }
  return column;
}

static bool match(ey_graph_t *graph, const ey_gpu_t *gpu, ey_expr_t body, convolution_t *out) {
  ey_contraction_t *found = &out->found;
  if (!ey_find_matmul(graph, body, found) || !found->rhs->is_constant ||
      found->sum->dtype != EY_F32 || !narrow_operands(graph, gpu, found))
    return false;
  ey_expr_t image = out->image = ey_without_float_casts(found->lhs);
  if (image->kind != EY_EXPR_LOAD || image->is_flat || ey_guard_of(image)) return false;
  ey_indices_t axes = ey_expr_indices(found->sum), position = ey_expr_indices(image);
  out->tap = axes.at[--axes.count];
  for (int i = 0; i < axes.count; i++) {
    if (!out->channel && ey_find(&position, axes.at[i]) >= 0)
      out->channel = axes.at[i];
    else if (find_column(graph, image, axes.at[i]))
      ey_append(graph, &out->other_taps, axes.at[i]);
    else
      return false;
  }
  if (!out->channel) out->channel = ey_axis(graph, ey_int(graph, 1));
  out->column = find_column(graph, image, out->tap);
  return out->column && !ey_expr_uses(found->rhs, out->column) &&
         ey_is_static(ey_product(graph, ey_extents(ey_expr_indices(found->sum))));
}

// Each channel's taps are padded too, so that a thread of the copy can store them in one access.
static ey_indices_t pad_row(ey_graph_t *graph, const convolution_t *convolution) {
  ey_index_t taps = ey_extent(convolution->tap);
  int run = ey_power_of_two((double)taps->constant, CHUNK);
  return EY_INDICES(ey_index_round_up(graph, ey_extent(convolution->channel), CHUNK / run),
                    ey_index_round_up(graph, taps, run));
}

// Whether the channels are not in chunks already, and a row is no longer than a pixel of the
// result.
static bool is_worth_copying(ey_graph_t *graph, const convolution_t *convolution) {
  double filters = 1;
  ey_axis_set_t axes = convolution->found.sum->axes;
  for (int i = 0; i < axes.count; i++)
    if (!ey_expr_uses(convolution->image, axes.items[i]))
      filters *= (double)ey_extent(axes.items[i])->low;
  return !ey_is_multiple(graph, ey_extent(convolution->channel), CHUNK) &&
         ey_estimate_product(convolution->padded) <= filters;
}

// `operand` at the element `step` of a padded row.
static ey_expr_t along_row(ey_graph_t *graph, const convolution_t *convolution, ey_expr_t operand,
                           ey_index_t step) {
  ey_indices_t row = EY_INDICES(convolution->channel, convolution->tap);
  ey_indices_t position = ey_unravel(graph, step, convolution->padded);
  return ey_guarded(graph, ey_substitute(graph, operand, row, position),
                    ey_in_bounds(graph, position, ey_extents(row)));
}

static bool only_pads(const ey_node_t *node) {
  if (node->kind != EY_NODE_COMPUTE) return false;
  ey_expr_t load = ey_without_float_casts(ey_body(node));
  return load->kind == EY_EXPR_LOAD && ey_guard_of(load);
}

static ey_expr_t copy_rows(ey_graph_t *graph, const convolution_t *convolution, ey_index_t step) {
  ey_expr_t image = convolution->image;
  ey_indices_t source = ey_expr_indices(image), axes = {0}, position = {0};
  for (int i = 0; i < source.count; i++) {
    if (ey_index_uses(source.at[i], convolution->tap) || source.at[i] == convolution->channel)
      continue;
    ey_append(graph, &position, source.at[i]);
    ey_append(graph, &axes, source.at[i] = ey_axis(graph, image->node->shape.at[i]));
  }
  ey_indices_t last = EY_INDICES(convolution->column, step);
  ey_expr_t element = ey_load(graph, image->node, source);
  if (only_pads(image->node)) element = ey_inline_load(graph, element);
  element = along_row(graph, convolution, ey_replace(graph, convolution->found.lhs, image, element),
                      step);
  return ey_load(graph, ey_compute_over(graph, ey_indices_join(graph, axes, last), element),
                 ey_indices_join(graph, position, last));
}

static ey_expr_t pad_filter(ey_graph_t *graph, const convolution_t *convolution, ey_index_t step) {
  ey_expr_t element = along_row(graph, convolution, convolution->found.rhs, step);
  ey_indices_t axes = {0};
  for (int i = 0; i < element->axes.count; i++) ey_append(graph, &axes, element->axes.items[i]);
  ey_node_t *padded = ey_compute_over(graph, axes, element);
  padded->source_bytes = ey_byte_size(graph, padded)->constant;
  return ey_load(graph, padded, axes);
}

static ey_expr_t read_copied_rows(ey_graph_t *graph, void *gpu, ey_node_t *node, ey_expr_t body) {
  convolution_t convolution = {0};
  if (node->is_constant || !match(graph, gpu, body, &convolution)) return body;
  convolution.padded = pad_row(graph, &convolution);
  if (!is_worth_copying(graph, &convolution)) return body;
  ey_index_t step = ey_axis(graph, ey_product(graph, convolution.padded));
  ey_expr_t term = ey_mul(graph, ey_cast(graph, copy_rows(graph, &convolution, step), EY_F32),
                          ey_cast(graph, pad_filter(graph, &convolution, step), EY_F32));
  ey_append(graph, &convolution.other_taps, step);
  return ey_replace(graph, body, convolution.found.sum,
                    ey_reduce(graph, EY_OP_add, convolution.other_taps, term));
}

void ey_pass_few_channels(ey_pass_context_t *context) {
  ey_rebuild_graph(context->graph, read_copied_rows, (void *)context->gpu);
}
