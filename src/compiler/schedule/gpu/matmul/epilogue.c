// A workgroup's block of the result, and the epilogue that stores it.
//
// The accumulators pass through shared memory. So whatever follows the matmul (a bias, an
// activation, a cast) is written once, with coalesced wide stores, for every unit and schedule:
//
//   write the accumulators to shared memory; barrier
//   for each run of neighbouring columns, spread over the threads of the cluster:
//     store(the sum of the partial sums, from every part and every workgroup that split K)
#include "compiler/schedule/gpu/matmul/matmul.h"

// Puts the rows that a subgroup writes together in different banks.
#define ROW_PADDING 8
#define MAX_WIDTH 8
// The loop is unrolled this far if the store costs no more than EY_CHEAP_STORE, and otherwise
// twice.
#define MAX_UNROLL 4

ey_matmul_t ey_matmul_of_batch(const ey_matmul_t *matmul, ey_index_t batch) {
  ey_matmul_t one = *matmul;
  ey_expr_t *exprs[] = {&one.lhs.value, &one.rhs.value, &one.store};
  for (size_t i = 0; i < EY_COUNT_OF(exprs); i++)
    *exprs[i] = ey_substitute_one(matmul->threads->graph, *exprs[i], matmul->batch, batch);
  return one;
}

static ey_index_t count_down(const ey_matmul_t *matmul, int rows) {
  ey_index_t all_rows = ey_extent(matmul->lhs.row);
  bool is_one = matmul->most_rows <= rows && !ey_is_static(all_rows);
  return is_one ? ey_int(matmul->threads->graph, 1)
                : ey_count_runs(matmul->threads->graph, all_rows, rows);
}

ey_index_t ey_count_blocks(const ey_matmul_t *matmul, int rows, int columns) {
  ey_graph_t *graph = matmul->threads->graph;
  ey_index_t across = ey_count_runs(graph, ey_extent(matmul->rhs.row), columns);
  return ey_product(
      graph, (ey_indices_t){3, {ey_extent(matmul->batch), count_down(matmul, rows), across}});
}

ey_block_t ey_block_at(const ey_matmul_t *matmul, int rows, int columns, bool rows_go_first,
                       ey_index_t number) {
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  int at_rows = rows_go_first ? 2 : 1, at_columns = 3 - at_rows;
  ey_indices_t counts = {3, {ey_extent(matmul->batch)}};
  counts.at[at_rows] = count_down(matmul, rows);
  counts.at[at_columns] = ey_count_runs(graph, ey_extent(matmul->rhs.row), columns);
  ey_indices_t position = ey_lower_coordinates(threads->lowering, number, counts);
  return (ey_block_t){ey_matmul_of_batch(matmul, position.at[0]),
                      rows,
                      columns,
                      threads->kernel->threads,
                      position.at[0],
                      ey_index_scale(graph, position.at[at_rows], rows),
                      ey_index_scale(graph, position.at[at_columns], columns),
                      .splits = 1,
                      .rank = ey_int(graph, 0)};
}

ey_block_t ey_take_block(const ey_matmul_t *matmul, int rows, int columns, bool rows_go_first) {
  ey_threads_t *threads = matmul->threads;
  int splits = threads->kernel->cluster_size;
  ey_indices_t counts = {2,
                         {ey_count_blocks(matmul, rows, columns), ey_int(threads->graph, splits)}};
  ey_indices_t position = ey_lower_grid(threads->lowering, counts);
  ey_block_t block = ey_block_at(matmul, rows, columns, rows_go_first, position.at[0]);
  block.splits = splits;
  block.rank = position.at[1];
  return block;
}

ey_value_t **ey_zeroed_accumulators(const ey_matmul_t *matmul, int count) {
  ey_kernel_t *kernel = matmul->threads->kernel;
  ey_value_t **accumulators = EY_NEW_ARRAY(kernel->graph->arena, ey_value_t *, count);
  for (int i = 0; i < count; i++)
    accumulators[i] = ey_k_variable(kernel, ey_k_constant(kernel, matmul->sum->dtype, 0));
  return accumulators;
}

int64_t ey_accumulator_bytes(const ey_matmul_t *matmul, int rows, int columns, int parts) {
  return (int64_t)parts * rows * (columns + ROW_PADDING) * ey_dtype_bits(matmul->sum->dtype) / 8;
}

void ey_allocate_accumulators(ey_block_t *block, int parts) {
  block->matmul.threads->shared_used = 0;
  block->parts = parts;
  block->pitch = block->columns + ROW_PADDING;
  block->accumulators = ey_shared_tensor(block->matmul.threads, block->matmul.sum->dtype,
                                         (int64_t)parts * block->rows * block->pitch);
}

static ey_expr_t accumulator_at(const ey_block_t *block, ey_node_t *accumulators, ey_index_t part,
                                ey_index_t row, ey_index_t column) {
  ey_graph_t *graph = block->matmul.threads->graph;
  ey_index_t offset =
      ey_index_step(graph, ey_index_step(graph, part, block->rows, row), block->pitch, column);
  return ey_flat_access(graph, EY_EXPR_LOAD, accumulators, offset, NULL, 0);
}

void ey_store_accumulators(const ey_block_t *block, ey_index_t part, ey_index_t row,
                           ey_index_t column, ey_value_t *const *variables, int count) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_expr_t stores[4];
  for (int i = 0; i < count; i++) {
    ey_expr_t place =
        accumulator_at(block, block->accumulators, part, row, ey_index_offset(graph, column, i));
    ey_expr_t value = ey_stand_in(threads, ey_k_read(threads->kernel, variables[i]));
    stores[i] = ey_flat_access(graph, EY_EXPR_STORE, place->node, place->indices[0], &value, 1);
  }
  ey_store_together(threads, stores, count);
}

int ey_widest_store(const ey_matmul_t *matmul) {
  int width = EY_MIN(EY_WIDEST_ACCESS_BITS / ey_dtype_bits(matmul->store->dtype), MAX_WIDTH);
  while (!ey_is_multiple(matmul->threads->graph, ey_extent(matmul->rhs.row), width)) width /= 2;
  return width;
}

void ey_add_stores(const ey_block_t *block, ey_index_t row, ey_index_t run, const ey_expr_t *sums,
                   int width, ey_exprs_t *stores) {
  const ey_matmul_t *matmul = &block->matmul;
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t wide = ey_int(graph, width), rows = ey_extent(matmul->lhs.row);
  ey_index_t runs = ey_index_div(graph, ey_extent(matmul->rhs.row), wide);
  ey_expr_t exists = ey_within(graph, row, ey_int(graph, block->rows));
  row = ey_index_add(graph, block->first_row, row);
  run = ey_index_add(graph, ey_index_div(graph, block->first_column, wide), run);
  exists = ey_and(graph, ey_and(graph, ey_within(graph, row, rows), ey_within(graph, run, runs)),
                  exists);
  ey_indices_t axes = {2, {matmul->lhs.row, matmul->rhs.row}};
  ey_indices_t values = {2, {ey_clamp_index(threads, row, rows)}};
  run = ey_clamp_index(threads, run, runs);
  for (int i = 0; i < width; i++) {
    values.at[1] = ey_index_step(graph, run, width, ey_int(graph, i));
    ey_expr_t store = ey_substitute(graph, matmul->store, axes, values);
    store = ey_replace(graph, store, matmul->sum, sums[i]);
    EY_PUSH(graph->arena, *stores, ey_with_guard(graph, store, exists));
  }
}

// The sum over all parts, in each of the cluster's `memories`.
static ey_expr_t total_at(const ey_block_t *block, ey_node_t *const *memories, ey_index_t row,
                          ey_index_t column) {
  ey_graph_t *graph = block->matmul.threads->graph;
  ey_expr_t total = NULL;
  for (int peer = 0; peer < block->splits; peer++)
    for (int part = 0; part < block->parts; part++) {
      ey_expr_t term = accumulator_at(block, memories[peer], ey_int(graph, part), row, column);
      total = total ? ey_add(graph, total, term) : term;
    }
  return total;
}

// Appends the stores of the block's run with this number, which is `width` columns wide.
static void add_run(const ey_block_t *block, ey_node_t *const *memories, ey_index_t number,
                    int width, ey_exprs_t *stores) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t in_row = ey_int(graph, block->columns / width);
  ey_index_t row = ey_index_div(graph, number, in_row), run = ey_index_mod(graph, number, in_row);
  ey_index_t read_row = ey_clamp_index(threads, row, ey_int(graph, block->rows));
  ey_expr_t sums[MAX_WIDTH];
  for (int i = 0; i < width; i++)
    sums[i] =
        total_at(block, memories, read_row, ey_index_step(graph, run, width, ey_int(graph, i)));
  ey_add_stores(block, row, run, sums, width, stores);
}

static ey_node_t **memories_of_cluster(const ey_block_t *block) {
  ey_threads_t *threads = block->matmul.threads;
  ey_node_t **memories = EY_NEW_ARRAY(threads->graph->arena, ey_node_t *, block->splits);
  for (int peer = 0; peer < block->splits; peer++)
    memories[peer] = block->splits > 1 ? ey_tensor_of_peer(threads, block->accumulators, peer)
                                       : block->accumulators;
  return memories;
}

void ey_emit_epilogue(const ey_block_t *block) {
  const ey_matmul_t *matmul = &block->matmul;
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  int cluster = block->splits, thread_count = threads->kernel->threads * cluster;
  int width = ey_widest_store(matmul);
  while (width > 1 && width * thread_count > block->rows * block->columns) width /= 2;
  int rounds = (int)ey_ceil_div(block->rows * block->columns / width, thread_count);
  int copies =
      (int)ey_gcd(rounds, ey_expr_cost(graph, matmul->store) <= EY_CHEAP_STORE ? MAX_UNROLL : 2);
  ey_emit_marker(threads, EY_K_BARRIER, cluster > 1 ? EY_BARRIER_CLUSTER : EY_BARRIER_WORKGROUP);
  ey_node_t **memories = memories_of_cluster(block);
  ey_index_t member = ey_index_step(graph, block->rank, threads->kernel->threads, threads->thread);
  ey_index_t iteration = ey_lower_loop(threads->lowering, ey_int(graph, rounds / copies));
  ey_exprs_t stores = {0};
  for (int copy = 0; copy < copies; copy++) {
    ey_index_t round = ey_index_step(graph, iteration, copies, ey_int(graph, copy));
    add_run(block, memories, ey_index_step(graph, round, thread_count, member), width, &stores);
  }
  ey_store_together(threads, stores.items, stores.count);
  ey_lower_end_loop(threads->lowering, iteration);
  // A workgroup's memory must outlast its peers' reads, even those whose results are never stored.
  if (cluster > 1) ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_CLUSTER);
}
