// The tiled matmul. A workgroup computes a block of the result, and both operands reach it through
// shared memory, one tile of K at a time:
//
//   for each block, in parallel:                 tile_plan.c chooses its shape
//     for each tile of K:                        pipeline.c loads several tiles ahead
//       load a tile of the LHS and of the RHS    tile_loader.c or tma.c, laid out by tile.c
//       accumulators += LHS tile x RHS tile      multiply.c, on the matmul's unit
//     store the results                          epilogue.c
//
// On Hopper, large work takes persistent.c and register_epilogue.c in place of pipeline.c and
// epilogue.c.
//
// Only multiply.c depends on which instruction multiplies. Attention is built from the same parts.
#pragma once

#include "compiler/schedule/gpu/matmul/matmul.h"

#define EY_WARPGROUP_ROWS 64  // of the LHS, in one wgmma

// ---- tile_plan.c, pipeline.c and persistent.c ----

typedef struct {
  ey_tile_shape_t shape;  // zeros if none fits
  int stages;             // tiles of each operand that shared memory holds
  int splits;             // workgroups of a cluster that split K
  int resident_workgroups;
  bool is_persistent;
} ey_tile_plan_t;

ey_tile_plan_t ey_plan_tiles(const ey_matmul_t *matmul);
// The cycles that a plan takes for the matmul's usual rows, whichever it was made for.
double ey_estimate_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan);
void ey_emit_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan);
void ey_emit_persistent_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan);
// Whether neighbouring blocks should have the same columns, rather than the same rows.
bool ey_takes_rows_first(const ey_matmul_t *matmul);

// ---- tile.c ----

#define EY_TRANSPOSED_ROWS 64

// The stages of one operand's tile. Sizes are in elements.
typedef struct {
  ey_node_t *memory;
  int rows, k;
  int chunk, pitch;
  bool is_transposed;  // then a line is 64 rows at one k, and otherwise it is one row
} ey_tile_t;

// How many of the matmul's operand elements fill these bytes.
static inline int ey_elements_in(const ey_matmul_t *matmul, int bytes) {
  return bytes * 8 / ey_dtype_bits(matmul->lhs.value->dtype);
}

// Whether the operand's tiles can be copied in whole chunks, with nothing to evaluate.
bool ey_comes_in_chunks(const ey_matmul_t *matmul, const ey_operand_t *operand);
int ey_pitch_bytes(const ey_matmul_t *matmul, int k_bytes);
ey_tile_t ey_new_tile(const ey_matmul_t *matmul, const ey_operand_t *operand, int rows, int k_bytes,
                      int stages);
// `count` neighbouring rows at one k, which are one chunk of a transposed tile.
void ey_operand_column(ey_graph_t *graph, const ey_operand_t *operand, ey_index_t row, ey_index_t k,
                       int count, ey_expr_t *out);
// chunk xor key, both of which lie below EY_LINE_CHUNKS.
ey_index_t ey_swizzle(ey_threads_t *threads, ey_index_t chunk, ey_index_t key);
// Offsets in the tile's memory. The last is for a tile that is not transposed.
ey_index_t ey_line_offset(ey_graph_t *graph, const ey_tile_t *tile, ey_index_t stage,
                          ey_index_t line);
ey_index_t ey_chunk_offset(ey_threads_t *threads, const ey_tile_t *tile, ey_index_t stage,
                           ey_index_t line, ey_index_t chunk);
ey_index_t ey_element_offset(ey_threads_t *threads, const ey_tile_t *tile, ey_index_t stage,
                             ey_index_t row, ey_index_t k);

// ---- tile_loader.c ----

// One thread's part in loading a tile.
typedef struct {
  ey_tile_t tile;
  ey_index_t k_tile;            // an axis over the operand's tiles
  ey_exprs_t values;            // chunk by chunk
  EY_LIST(ey_index_t) offsets;  // of those chunks, in the first stage
  bool is_copied;               // asynchronously, without passing through registers
  ey_fetch_t fetch;             // if planned, has the loads done one tile ahead
} ey_tile_loader_t;

// Rows past the end repeat the last, and their results are never stored. K is padded with zeros.
ey_tile_loader_t ey_plan_tile_loader(ey_threads_t *threads, ey_tile_t tile,
                                     const ey_operand_t *operand, ey_index_t first_row);
void ey_load_tile(ey_threads_t *threads, const ey_tile_loader_t *loader, ey_index_t k_tile,
                  ey_index_t stage);
// Writes `count` chunks of values at `offsets` in shared memory, asynchronously where it can.
void ey_write_chunks(ey_threads_t *threads, ey_node_t *memory, const ey_index_t *offsets,
                     const ey_expr_t *values, int count);

// ---- tma.c ----

typedef struct {
  ey_tile_t tile;
  ey_tensor_map_t tensor_map;
  ey_index_t start, first_row;
  // With multicast, the two workgroups of a cluster each fetch half of the tile, for both.
  int receivers;
  ey_index_t rank;
} ey_tma_t;

// False unless the operand is a plain strided matrix, and the device has TMA.
bool ey_plan_tma(ey_threads_t *threads, ey_tile_t tile, const ey_operand_t *operand,
                 ey_index_t first_row, ey_tma_t *tma);
bool ey_can_use_tma(ey_threads_t *threads, ey_tile_t tile, const ey_operand_t *operand);
// How many copies, and so arrivals at an mbarrier, one tile takes.
int ey_count_tma_copies(const ey_tma_t *tma);
void ey_prefetch_tensor_map(ey_threads_t *threads, const ey_tma_t *tma);
// The copies go to stage number `slot` of the tile, and report to mbarrier number `stage`.
void ey_emit_tma_copies(ey_threads_t *threads, const ey_tma_t *tma, ey_index_t k_tile,
                        ey_index_t slot, ey_node_t *mbarriers, ey_index_t stage);
// Gives the value that initialises them all. A fence and a barrier must come before their first
// use.
ey_value_t *ey_init_mbarriers(ey_threads_t *threads, ey_node_t *mbarriers, int arrivals);
// A value whose first two operands are the mbarrier with this number.
ey_value_t ey_mbarrier_at(ey_threads_t *threads, ey_value_kind_t kind, ey_node_t *mbarriers,
                          ey_index_t number);
void ey_await_mbarrier(ey_threads_t *threads, ey_node_t *mbarriers, ey_index_t number,
                       ey_index_t phase);

// ---- tile_source.c ----

// How an operand's tiles reach shared memory: by TMA if they can, and otherwise through a loader.
typedef struct {
  ey_tile_t tile;
  bool uses_tma;
  ey_tma_t tma;
  ey_tile_loader_t loader;
} ey_tile_source_t;

ey_tile_source_t ey_plan_tile_source(ey_threads_t *threads, ey_tile_t tile,
                                     const ey_operand_t *operand, ey_index_t first_row);

// ---- multiply.c ----

// Where in the block a thread's accumulators lie. With an opaque unit it has none of its own.
typedef struct {
  ey_origin_t first;
  ey_position_t *positions;  // from the first
  int count;
  int run;  // this many in turn are neighbours in a row
} ey_accumulator_map_t;

ey_accumulator_map_t ey_map_accumulators(const ey_block_t *block);
// accumulators += LHS x RHS, for one stage of each tile. With wgmma this only starts the work.
// `are_zeros` says that the accumulators have only just been zeroed.
void ey_multiply_tiles(const ey_block_t *block, const ey_tile_t tiles[2],
                       const ey_index_t stages[2], ey_value_t **accumulators, bool are_zeros);
// Whether each lane's accumulators lie where its elements of A do, so that one matmul's results can
// be the next one's LHS without leaving the registers.
bool ey_can_chain(const ey_matrix_unit_t *unit);
// A lane's words of such an LHS, for one line of K from `first_k` on. `lhs` has an element for each
// of the accumulators of `map`, whose block's subgroups each have one fragment's rows.
ey_fragment_t ey_chain_line(const ey_matmul_t *matmul, const ey_accumulator_map_t *map,
                            const ey_expr_t *lhs, int first_k);
// As ey_multiply_tiles, for such words.
void ey_multiply_chained(const ey_block_t *block, ey_fragment_t lhs, const ey_tile_t *rhs,
                         ey_index_t stage, ey_value_t **accumulators);
// Waits until no more than `unfinished` of those are still running. The block's accumulators,
// unless they are NULL, may then be read.
void ey_await_multiplies(const ey_block_t *block, ey_value_t **accumulators, int unfinished);
// Ends the block with its epilogue. A barrier must have ended all use of shared memory.
void ey_store_block(const ey_block_t *block, ey_value_t **accumulators);

// ---- register_epilogue.c ----

#define EY_BAND_COLUMNS 64  // that it stores at a time

// As ey_store_block for wgmma, but with no shared memory and no barrier.
void ey_store_from_registers(const ey_block_t *block, ey_value_t **accumulators);

static inline bool ey_uses_wgmma(const ey_matmul_t *matmul) {
  return matmul->unit->kind == EY_UNIT_WGMMA;
}
