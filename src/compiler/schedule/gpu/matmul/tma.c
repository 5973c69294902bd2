// Loads a tile with Hopper's tensor memory accelerator (TMA).
//
// One thread names a tensor map and the tile's corner. The hardware copies and swizzles the tile,
// writes zeros beyond the matrix's edges, and reports to an mbarrier, on which the threads wait.
#include "compiler/schedule/gpu/matmul/tiles.h"

bool ey_plan_tma(ey_threads_t *threads, ey_tile_t tile, const ey_operand_t *operand,
                 ey_index_t first_row, ey_tma_t *tma) {
  ey_graph_t *graph = threads->graph;
  ey_expr_t load = operand->value;
  if (!threads->gpu->has_tma || load->dtype == EY_F64 || load->kind != EY_EXPR_LOAD ||
      ey_guard_of(load) || load->indices[0]->has_values)
    return false;
  ey_index_t along = tile.is_transposed ? operand->row : operand->k,
             across = tile.is_transposed ? operand->k : operand->row;
  ey_index_t offset = load->indices[0], zero = ey_int(graph, 0);
  ey_index_t step = ey_index_stride(graph, offset, along),
             pitch = ey_index_stride(graph, offset, across);
  ey_index_t start =
      ey_index_substitute(graph, ey_index_substitute(graph, offset, along, zero), across, zero);
  if (!step || !ey_is_int(step, 1) || !pitch || pitch->axes.count || pitch->low < 0 ||
      !ey_is_multiple(graph, pitch, tile.chunk) || !ey_is_multiple(graph, start, tile.chunk))
    return false;
  *tma = (ey_tma_t){.tile = tile,
                    .tensor_map = {load->node, ey_extent(along), ey_extent(across), pitch},
                    .start = ey_index_div(graph, start, ey_int(graph, tile.chunk)),
                    .first_row = first_row,
                    .receivers = 1,
                    .rank = zero};
  return true;
}

bool ey_can_use_tma(ey_threads_t *threads, ey_tile_t tile, const ey_operand_t *operand) {
  return ey_plan_tma(threads, tile, operand, NULL, &(ey_tma_t){0});
}

static int rows_per_copy(const ey_tma_t *tma) {
  return tma->tile.is_transposed ? EY_TRANSPOSED_ROWS : tma->tile.rows / tma->receivers;
}

int ey_count_tma_copies(const ey_tma_t *tma) {
  return tma->tile.rows / tma->receivers / rows_per_copy(tma);
}

static ey_value_t *tensor_map_of(ey_threads_t *threads, const ey_tma_t *tma) {
  ey_tensor_map_t tensor_map = tma->tensor_map;
  tensor_map.tile_lines = rows_per_copy(tma);
  return ey_k_tensor_map(threads->kernel, tensor_map);
}

void ey_prefetch_tensor_map(ey_threads_t *threads, const ey_tma_t *tma) {
  ey_k_emit(threads->kernel,
            (ey_value_t){EY_K_PREFETCH_TENSOR_MAP, .operands = {tensor_map_of(threads, tma)}});
}

void ey_emit_tma_copies(ey_threads_t *threads, const ey_tma_t *tma, ey_index_t k_tile,
                        ey_index_t slot, ey_node_t *mbarriers, ey_index_t stage) {
  ey_graph_t *graph = threads->graph;
  ey_lowering_t *lowering = threads->lowering;
  const ey_tile_t *tile = &tma->tile;
  for (int i = 0; i < ey_count_tma_copies(tma); i++) {
    ey_index_t row = ey_index_step(graph, tma->rank, tile->rows / tma->receivers,
                                   ey_int(graph, (int64_t)i * rows_per_copy(tma)));
    ey_value_t **corner = EY_NEW_ARRAY(graph->arena, ey_value_t *, 3);
    corner[tile->is_transposed] = ey_lower_index(lowering, ey_index_scale(graph, k_tile, tile->k));
    corner[!tile->is_transposed] =
        ey_lower_index(lowering, ey_index_add(graph, tma->first_row, row));
    corner[2] = ey_lower_index(lowering, tma->start);
    ey_value_t model = {EY_K_TMA_COPY, .bits = (uint64_t)tma->receivers, .parts = corner,
                        .part_count = 3};
    model.operands[0] = ey_lower_lookup(lowering, tile->memory);
    model.operands[1] = ey_lower_index(lowering, ey_line_offset(graph, tile, slot, row));
    model.operands[2] = tensor_map_of(threads, tma);
    model.operands[3] = ey_lower_lookup(lowering, mbarriers);
    model.operands[4] = ey_lower_index(lowering, stage);
    ey_k_emit(threads->kernel, model);
  }
}

ey_value_t ey_mbarrier_at(ey_threads_t *threads, ey_value_kind_t kind, ey_node_t *mbarriers,
                          ey_index_t number) {
  return (ey_value_t){kind, .operands = {ey_lower_lookup(threads->lowering, mbarriers),
                                         ey_lower_index(threads->lowering, number)}};
}

void ey_await_mbarrier(ey_threads_t *threads, ey_node_t *mbarriers, ey_index_t number,
                       ey_index_t phase) {
  ey_value_t model = ey_mbarrier_at(threads, EY_K_AWAIT_MBARRIER, mbarriers, number);
  model.operands[2] = ey_lower_index(threads->lowering, phase);
  ey_k_emit(threads->kernel, model);
}

ey_value_t *ey_init_mbarriers(ey_threads_t *threads, ey_node_t *mbarriers, int arrivals) {
  ey_emit_if(threads, ey_within(threads->graph, threads->thread, mbarriers->shape.at[0]));
  ey_value_t model = ey_mbarrier_at(threads, EY_K_INIT_MBARRIER, mbarriers, threads->thread);
  model.bits = (uint64_t)arrivals;
  ey_value_t *initialiser = ey_k_emit(threads->kernel, model);
  ey_k_end(threads->kernel);
  return initialiser;
}
