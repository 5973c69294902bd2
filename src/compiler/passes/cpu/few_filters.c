// A convolution with a few filters, such as the last layer of a network that gives an image, would
// leave most lanes idle if it were channels-last. So its vectors run along the image instead:
//
//   y[h, w, o] = sum over c, i, j of x[h + i, w + j, c] * filter[o, c, i, j]      becomes
//   planes[h, c, w] = x[h, w, c]
//   rows[h, o, w] = sum over c, i, j of planes[h + i, c, w + j] * filter[o, c, i, j]
//   y[h, w, o] = rows[h, o, w]
//
// If those few are the filters of one group among many, as with a channel multiplier, each gets a
// copy of its group's channels, and the convolution is then depthwise:
//
//   copies[h, w, c, o] = x[h, w, o / filters * channels + c]
//   y[h, w, o] = sum over c, i, j of copies[h + i, w + j, c, o] * filter[o, c, i, j]
#include "compiler/analysis/contraction.h"
#include "compiler/passes/passes.h"

// Each element must take part in this many products, to repay its copy.
#define LEAST_USES 8
#define LEAST_ROW_VECTORS 2

// The one dimension of `load` that `axis` moves, if it does so an element at a time; else -1.
static int dimension_along(ey_graph_t *graph, ey_expr_t load, ey_index_t axis) {
  int found = -1;
  for (int i = 0; i < load->index_count; i++) {
    if (!ey_index_uses(load->indices[i], axis)) continue;
    if (found >= 0 || ey_index_stride(graph, load->indices[i], axis) != ey_int(graph, 1)) return -1;
    found = i;
  }
  return found;
}

// `filter` is NULL if there is only one.
static bool has_few_filters(const ey_cpu_t *cpu, const ey_contraction_t *convolution,
                            ey_index_t width, ey_index_t filter) {
  if (filter ? ey_expr_uses(convolution->lhs, filter) || ey_extent(filter)->high > cpu->lanes / 2
             : ey_reuses_data(convolution) ||
                   convolution->rhs->axes.count > convolution->sum->index_count)
    return false;
  return convolution->rhs->is_constant && convolution->sum->dtype == EY_F32 &&
         ey_is_op(convolution->sum->operands[0], EY_OP_mul) &&
         convolution->lhs->kind == EY_EXPR_LOAD && !ey_expr_uses(convolution->rhs, width) &&
         ey_estimate(ey_extent(width)) >= (int64_t)LEAST_ROW_VECTORS * cpu->lanes;
}

static ey_expr_t along_rows(ey_graph_t *graph, void *cpu, ey_node_t *node, ey_expr_t body) {
  ey_contraction_t found;
  ey_indices_t axes = ey_axes(graph, node->shape);
  int at_width = axes.count - 1;
  while (at_width >= 0 && ey_is_int(node->shape.at[at_width], 1)) at_width--;
  if (at_width < 0 || node->is_constant || node->unrolled_axes ||
      !ey_find_contraction(graph, body, &found))
    return body;
  ey_index_t filter = ey_expr_uses(found.rhs, axes.at[at_width]) ? axes.at[at_width--] : NULL;
  if (at_width < 0 || !has_few_filters(cpu, &found, axes.at[at_width], filter)) return body;
  ey_node_t *image = found.lhs->node;
  int width = dimension_along(graph, found.lhs, axes.at[at_width]);
  double products = ey_estimate_product(node->shape) * ey_estimate_steps(found.sum);
  if (width < 0 || (!filter && width == image->shape.count - 1) ||
      products < LEAST_USES * ey_estimate_product(image->shape))
    return body;
  ey_indices_t pixel = ey_axes(graph, image->shape);
  ey_node_t *planes =
      ey_compute_over(graph, ey_moved_last(pixel, width), ey_load(graph, image, pixel));
  ey_expr_t load = ey_load_if(graph, planes, ey_moved_last(ey_expr_indices(found.lhs), width),
                              ey_guard_of(found.lhs));
  axes = ey_moved_last(axes, at_width);
  return ey_load(graph, ey_compute_over(graph, axes, ey_replace(graph, body, found.lhs, load)),
                 axes);
}

// The filters in each group, if `channel` divides the axis `filter` by that; else 0.
static int64_t filters_per_group(ey_graph_t *graph, ey_index_t channel, ey_index_t filter) {
  ey_atoms_t atoms = ey_expr_atoms(graph, &(ey_expr_t){ey_from_index(graph, channel)}, 1);
  for (int i = 0; i < atoms.count; i++)
    if (atoms.items[i]->kind == EY_ATOM_DIV && atoms.items[i]->x == filter &&
        ey_is_static(atoms.items[i]->y))
      return atoms.items[i]->y->constant;
  return 0;
}

static ey_expr_t as_depthwise(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  const ey_cpu_t *cpu = context;
  ey_contraction_t found;
  if (node->is_constant || !node->shape.count || !ey_find_contraction(graph, body, &found) ||
      found.lhs->kind != EY_EXPR_LOAD || found.lhs->index_count < 2)
    return body;
  ey_index_t filter = ey_axes(graph, node->shape).at[node->shape.count - 1];
  ey_indices_t position = ey_expr_indices(found.lhs),
               axes = ey_new_axes(graph, found.lhs->node->shape);
  ey_index_t channel = position.at[--position.count];
  int64_t filters = filters_per_group(graph, channel, filter);
  if (!filters || filters >= cpu->lanes / 2 || channel->axes.count > 2 || channel->has_values ||
      ey_estimate_steps(found.sum) < LEAST_USES ||
      !ey_is_bits(ey_within(graph, channel, ey_extent(axes.at[position.count])), true))
    return body;
  ey_indices_t source = axes;
  source.at[--axes.count] = channel;
  for (int i = 0; i < channel->axes.count; i++) {
    ey_index_t step = channel->axes.items[i];
    if (step == filter) continue;
    if (ey_expr_uses(found.sum, step)) return body;
    ey_append(graph, &axes, step);
    ey_append(graph, &position, step);
  }
  ey_append(graph, &axes, filter);
  ey_append(graph, &position, filter);
  ey_node_t *copies = ey_compute_over(graph, axes, ey_load(graph, found.lhs->node, source));
  return ey_replace(graph, body, found.lhs,
                    ey_load_if(graph, copies, position, ey_guard_of(found.lhs)));
}

void ey_pass_few_filters(ey_pass_context_t *context) {
  ey_rebuild_graph(context->graph, as_depthwise, (void *)context->cpu);
  ey_rebuild_graph(context->graph, along_rows, (void *)context->cpu);
}
