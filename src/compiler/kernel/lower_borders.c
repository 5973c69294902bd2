// Loads whose position is clamped, mirrored or wrapped, as in padding. Away from the borders such a
// position moves evenly along the lanes, so the load becomes
//
//   if (no lane meets a border) one vector load  else a gather
#include "compiler/analysis/interior.h"
#include "compiler/kernel/lower.h"

// Each margin moves evenly, so the first and last lanes speak for all.
static ey_expr_t holds_in_all_lanes(const ey_lowering_t *lowering, ey_margins_t margins) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t ends[] = {ey_int(graph, 0), ey_int(graph, lowering->kernel->lanes - 1)};
  ey_expr_t holds = ey_bits(graph, EY_BOOL, true);
  for (int i = 0; i < 2 * margins.count; i++) {
    ey_expr_t condition = ey_at_most(graph, ends[0], margins.items[i / 2]);
    holds = ey_and(graph, holds, ey_substitute_one(graph, condition, lowering->lane, ends[i % 2]));
  }
  return holds;
}

ey_value_t *ey_lower_load(ey_lowering_t *lowering, ey_expr_t load) {
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  bool is_gather =
      lowering->cpu && load->is_flat && !ey_index_stride(graph, load->indices[0], lowering->lane);
  ey_margins_t margins = {0};
  ey_index_t offset =
      is_gather ? ey_interior_index(graph, load->indices[0], lowering->lane, &margins) : NULL;
  ey_expr_t is_interior = offset ? holds_in_all_lanes(lowering, margins) : NULL;
  if (!offset || ey_is_bits(is_interior, false))
    return ey_k_emit(kernel, ey_lower_access(lowering, load));
  ey_expr_t plain =
      ey_flat_access(graph, EY_EXPR_LOAD, load->node, offset, load->operands, load->operand_count);
  ey_value_t *result =
      ey_k_variable(kernel, ey_k_splat(kernel, ey_k_constant(kernel, load->dtype, 0)));
  ey_k_if(kernel, ey_lower(lowering, is_interior));
  ey_k_assign(kernel, result, ey_k_splat(kernel, ey_lower(lowering, plain)));
  ey_k_else(kernel);
  ey_k_assign(kernel, result, ey_k_emit(kernel, ey_lower_access(lowering, load)));
  ey_k_end(kernel);
  return ey_k_read(kernel, result);
}
