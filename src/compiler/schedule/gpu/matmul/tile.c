// How an operand's tile lies in shared memory: as lines of 16-byte chunks, stage after stage.
//
// Threads read the same chunk of eight lines at once, and those must lie in different banks. So
// chunk c of line l is stored at c xor l % 8, which is the swizzle that TMA writes and wgmma reads.
// For a unit that can load only plain matrices, lines are padded by a chunk instead.
//
// An operand whose rows are neighbours in memory is stored transposed if the unit can read that.
// It can then be copied in whole chunks too.
#include "compiler/schedule/gpu/matmul/tiles.h"

#define CHUNK_BYTES (EY_LINE_BYTES / EY_LINE_CHUNKS)

void ey_operand_column(ey_graph_t *graph, const ey_operand_t *operand, ey_index_t row, ey_index_t k,
                       int count, ey_expr_t *out) {
  for (int i = 0; i < count; i++)
    ey_operand_run(graph, operand, ey_index_offset(graph, row, i), k, 1, &out[i]);
}

// Matrix units transpose only 16-bit elements.
static bool should_transpose(const ey_matmul_t *matmul, const ey_operand_t *operand) {
  ey_graph_t *graph = matmul->threads->graph;
  ey_index_t rows = ey_extent(operand->row);
  ey_expr_t values[CHUNK_BYTES / 2];
  int count = EY_COUNT_OF(values);
  if (!(matmul->unit->has_ldmatrix || matmul->unit->kind == EY_UNIT_OPAQUE) ||
      ey_dtype_bits(operand->value->dtype) != 16 || !ey_is_multiple(graph, rows, count))
    return false;
  ey_index_t chunk = ey_axis(graph, ey_index_div(graph, rows, ey_int(graph, count)));
  ey_operand_column(graph, operand, ey_index_scale(graph, chunk, count), operand->k, count, values);
  return ey_is_run(graph, values, count);
}

bool ey_comes_in_chunks(const ey_matmul_t *matmul, const ey_operand_t *operand) {
  ey_graph_t *graph = matmul->threads->graph;
  if (should_transpose(matmul, operand)) return true;
  int count = ey_elements_in(matmul, CHUNK_BYTES);
  ey_index_t chunk = ey_axis(graph, ey_count_runs(graph, ey_extent(operand->k), count));
  ey_expr_t values[CHUNK_BYTES];
  ey_operand_run(graph, operand, operand->row, ey_index_scale(graph, chunk, count), count, values);
  return ey_is_run(graph, values, count);
}

int ey_pitch_bytes(const ey_matmul_t *matmul, int k_bytes) {
  return k_bytes + (matmul->unit->pads_lines ? CHUNK_BYTES : 0);
}

ey_tile_t ey_new_tile(const ey_matmul_t *matmul, const ey_operand_t *operand, int rows, int k_bytes,
                      int stages) {
  int pitch = ey_elements_in(matmul, ey_pitch_bytes(matmul, k_bytes));
  return (ey_tile_t){.memory = ey_shared_tensor(matmul->threads, operand->value->dtype,
                                                (int64_t)stages * rows * pitch),
                     .rows = rows,
                     .k = ey_elements_in(matmul, k_bytes),
                     .chunk = ey_elements_in(matmul, CHUNK_BYTES),
                     .pitch = pitch,
                     .is_transposed = rows % EY_TRANSPOSED_ROWS == 0 && k_bytes == EY_LINE_BYTES &&
                                      should_transpose(matmul, operand)};
}

ey_index_t ey_swizzle(ey_threads_t *threads, ey_index_t chunk, ey_index_t key) {
  ey_index_t swizzled = ey_axis(threads->graph, ey_int(threads->graph, EY_LINE_CHUNKS));
  ey_value_t *bits = ey_lower_index(threads->lowering, key);
  ey_lower_bind(
      threads->lowering, swizzled,
      ey_k_binary(threads->kernel, EY_OP_xor, ey_lower_index(threads->lowering, chunk), bits));
  return swizzled;
}

ey_index_t ey_line_offset(ey_graph_t *graph, const ey_tile_t *tile, ey_index_t stage,
                          ey_index_t line) {
  return ey_index_scale(graph, ey_index_step(graph, stage, tile->rows, line), tile->pitch);
}

ey_index_t ey_chunk_offset(ey_threads_t *threads, const ey_tile_t *tile, ey_index_t stage,
                           ey_index_t line, ey_index_t chunk) {
  ey_graph_t *graph = threads->graph;
  if (tile->pitch == tile->k)
    chunk = ey_swizzle(threads, chunk, ey_index_mod(graph, line, ey_int(graph, EY_LINE_CHUNKS)));
  return ey_index_step(graph, chunk, tile->chunk, ey_line_offset(graph, tile, stage, line));
}

ey_index_t ey_element_offset(ey_threads_t *threads, const ey_tile_t *tile, ey_index_t stage,
                             ey_index_t row, ey_index_t k) {
  ey_graph_t *graph = threads->graph;
  ey_index_t size = ey_int(graph, tile->chunk);
  ey_index_t chunk = ey_chunk_offset(threads, tile, stage, row, ey_index_div(graph, k, size));
  return ey_index_add(graph, chunk, ey_index_mod(graph, k, size));
}
