// Group normalisation of a channels-last image works on runs of a few channels, which fill no
// vector. This pass has it work on whole pixels instead. With groups of three:
//
//   total[g] = sum over p, j of x[p, 3g + j]    ->    sums[g, j] = sum over p of x[p, 3g + j]
//                                                     total[g] = sum over j of sums[g, j]
//
//   y[p, c] = x[p, c] - mean[c / 3]             ->    means[c] = mean[c / 3]
//                                                     y[p, c] = x[p, c] - means[c]
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/nest.h"
#include "compiler/ops/sizes.h"
#include "compiler/passes/passes.h"

// A new tensor must be this many times smaller than the work that it speeds up.
#define LEAST_PIXELS 16
#define MOST_GROUP_VECTORS 4

static bool is_ragged(const ey_cpu_t *cpu, ey_index_t size) {
  return ey_is_static(size) && size->constant > 1 && size->constant % cpu->lanes &&
         size->constant < (int64_t)MOST_GROUP_VECTORS * cpu->lanes;
}

static ey_index_t stride_along(ey_graph_t *graph, ey_expr_t load, ey_index_t axis) {
  return ey_index_stride(graph, ey_flatten(graph, load)->indices[0], axis);
}

// Those of `axes` that `expr` uses.
static ey_indices_t used_axes(ey_graph_t *graph, ey_indices_t axes, ey_expr_t expr) {
  ey_indices_t used = {0};
  for (int i = 0; i < axes.count; i++)
    if (ey_expr_uses(expr, axes.at[i])) ey_append(graph, &used, axes.at[i]);
  return used;
}

static ey_expr_t sum_by_channel(ey_graph_t *graph, const ey_cpu_t *cpu, ey_indices_t axes,
                                ey_expr_t sum) {
  ey_indices_t steps = ey_expr_indices(sum), kept = used_axes(graph, axes, sum);
  ey_expr_t term = sum->operands[0];
  ey_split_axes(graph, &steps, &term);
  ey_expr_t image = ey_largest_load(graph, term);
  if (!image || !kept.count || kept.count < sum->axes.count || kept.count >= EY_MAX_RANK)
    return sum;
  for (int i = 0; i < steps.count; i++) {
    ey_index_t channel = steps.at[i];
    ey_indices_t pixels = ey_indices_pick(steps, ~ey_axis_bit(i));
    if (!is_ragged(cpu, ey_extent(channel)) ||
        stride_along(graph, image, channel) != ey_int(graph, 1) ||
        stride_along(graph, image, kept.at[kept.count - 1]) != ey_extent(channel) ||
        ey_estimate_product(ey_extents(pixels)) < LEAST_PIXELS)
      continue;
    ey_append(graph, &kept, channel);
    ey_node_t *sums = ey_compute_over(graph, kept, ey_reduce(graph, sum->op, pixels, term));
    return ey_reduce(graph, sum->op, EY_INDICES(channel), ey_load(graph, sums, kept));
  }
  return sum;
}

// Whether a load moves by groups, where the last axis is a channel or a place in a group.
static bool reads_by_group(ey_graph_t *graph, const ey_cpu_t *cpu, ey_indices_t axes,
                           ey_expr_t load) {
  ey_index_t last = axes.at[axes.count - 1];
  if (!ey_expr_uses(load, last))
    return is_ragged(cpu, ey_extent(last)) && ey_expr_uses(load, axes.at[axes.count - 2]);
  ey_atoms_t atoms = ey_expr_atoms(graph, &load, 1);
  for (int i = 0; i < atoms.count; i++)
    if (atoms.items[i]->kind == EY_ATOM_DIV && atoms.items[i]->x == last &&
        is_ragged(cpu, atoms.items[i]->y))
      return true;
  return false;
}

static ey_expr_t read_by_channel(ey_graph_t *graph, const ey_cpu_t *cpu, ey_indices_t axes,
                                 ey_expr_t load) {
  if (ey_guard_of(load) || ey_dtype_is_packed(load->dtype) ||
      !reads_by_group(graph, cpu, axes, load))
    return load;
  ey_indices_t own = used_axes(graph, axes, load);
  if (!ey_expr_uses(load, axes.at[axes.count - 1])) ey_append(graph, &own, axes.at[axes.count - 1]);
  if (LEAST_PIXELS * ey_estimate_product(ey_extents(own)) > ey_estimate_product(ey_extents(axes)))
    return load;
  return ey_load(graph, ey_compute_over(graph, own, load), own);
}

static ey_expr_t by_channel(ey_graph_t *graph, void *cpu, ey_node_t *node, ey_expr_t body) {
  if (node->is_constant || node->shape.count < 2 || node->unrolled_axes ||
      ey_find_contraction(graph, body, &(ey_contraction_t){0}))
    return body;
  ey_indices_t axes = ey_axes(graph, node->shape);
  ey_exprs_t parts = ey_parts_of_kind(graph, body, body->has_loop ? EY_EXPR_REDUCE : EY_EXPR_LOAD);
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t part = parts.items[i], better = part;
    if (part->kind == EY_EXPR_LOAD)
      better = read_by_channel(graph, cpu, axes, part);
    else if (part->op == EY_OP_add && !part->has_accumulator)
      better = sum_by_channel(graph, cpu, axes, part);
    if (better != part) body = ey_replace(graph, body, part, better);
  }
  return body;
}

void ey_pass_channel_groups(ey_pass_context_t *context) {
  ey_rebuild_graph(context->graph, by_channel, (void *)context->cpu);
}
