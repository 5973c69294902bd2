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
// The loop is unrolled this far if the store costs no more than CHEAP_STORE, and otherwise twice.
#define MAX_UNROLL 4
#define CHEAP_STORE 24

ey_matmul_t ey_matmul_of_batch(const ey_matmul_t *matmul, ey_index_t batch) {
  ey_matmul_t one = *matmul;
  ey_expr_t *exprs[] = {&one.lhs.value, &one.rhs.value, &one.store};
  for (size_t i = 0; i < EY_COUNT_OF(exprs); i++)
    *exprs[i] = ey_substitute_one(matmul->threads->graph, *exprs[i], matmul->batch, batch);
  return one;
}

ey_block_t ey_take_block(const ey_matmul_t *matmul, int rows, int columns, bool rows_go_first) {
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  int at_rows = rows_go_first ? 2 : 1, at_columns = 3 - at_rows;
  ey_indices_t counts = {
      4, {ey_extent(matmul->batch), [3] = ey_int(graph, threads->kernel->cluster_size)}};
  ey_index_t all_rows = ey_extent(matmul->lhs.row);
  bool is_one = matmul->most_rows <= rows && !ey_is_static(all_rows);
  counts.at[at_rows] = is_one ? ey_int(graph, 1) : ey_count_runs(graph, all_rows, rows);
  counts.at[at_columns] = ey_count_runs(graph, ey_extent(matmul->rhs.row), columns);
  ey_indices_t position = ey_lower_grid(threads->lowering, counts);
  return (ey_block_t){ey_matmul_of_batch(matmul, position.at[0]),
                      rows,
                      columns,
                      position.at[0],
                      ey_index_scale(graph, position.at[at_rows], rows),
                      ey_index_scale(graph, position.at[at_columns], columns),
                      threads->kernel->cluster_size,
                      position.at[3]};
}

ey_value_t **ey_zeroed_accumulators(const ey_matmul_t *matmul, int count) {
  ey_kernel_t *kernel = matmul->threads->kernel;
  ey_value_t **accumulators = EY_NEW_ARRAY(kernel->graph->arena, ey_value_t *, count);
  for (int i = 0; i < count; i++)
    accumulators[i] = ey_k_variable(kernel, ey_k_constant(kernel, matmul->sum->dtype, 0));
  return accumulators;
}

int64_t ey_accumulator_bytes(int rows, int columns, int parts) {
  return (int64_t)parts * rows * (columns + ROW_PADDING) * 4;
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
  ey_value_t *words[4];
  for (int i = 0; i < count; i++)
    words[i] = ey_k_emit(threads->kernel,
                         (ey_value_t){EY_K_OP, EY_OP_bitcast, EY_U32,
                                      .operands = {ey_k_read(threads->kernel, variables[i])}});
  ey_store_words(threads, accumulator_at(block, block->accumulators, part, row, column), words,
                 count);
}

// The store, written with the operands' rows and with `local`, the same place within the block.
static ey_expr_t store_of_total(const ey_block_t *block, ey_indices_t local) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_expr_t total = NULL;
  for (int peer = 0; peer < block->splits; peer++) {
    ey_node_t *accumulators = block->accumulators;
    if (block->splits > 1) accumulators = ey_tensor_of_peer(threads, accumulators, peer);
    for (int part = 0; part < block->parts; part++) {
      ey_expr_t term =
          accumulator_at(block, accumulators, ey_int(graph, part), local.at[0], local.at[1]);
      total = total ? ey_add(graph, total, term) : term;
    }
  }
  return ey_replace(graph, block->matmul.store, block->matmul.sum, total);
}

// Appends the stores of the block's run number `run`, which is `width` columns wide.
static void add_run(const ey_block_t *block, ey_expr_t store, ey_indices_t local, ey_index_t run,
                    int width, ey_exprs_t *stores) {
  const ey_matmul_t *matmul = &block->matmul;
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t wide = ey_int(graph, width), in_row = ey_int(graph, block->columns / width);
  ey_index_t block_row = ey_index_div(graph, run, in_row),
             block_run = ey_index_mod(graph, run, in_row);
  ey_index_t row = ey_index_add(graph, block->first_row, block_row),
             rows = ey_extent(matmul->lhs.row);
  ey_index_t column =
      ey_index_add(graph, ey_index_div(graph, block->first_column, wide), block_run);
  ey_index_t columns = ey_index_div(graph, ey_extent(matmul->rhs.row), wide);
  ey_expr_t exists = ey_and(graph, ey_within(graph, row, rows), ey_within(graph, column, columns));
  exists = ey_and(graph, exists, ey_within(graph, block_row, ey_extent(local.at[0])));
  ey_indices_t axes = {4, {local.at[0], matmul->lhs.row, local.at[1], matmul->rhs.row}};
  ey_indices_t values = {4,
                         {ey_clamp_index(threads, block_row, ey_extent(local.at[0])),
                          ey_clamp_index(threads, row, rows)}};
  column = ey_clamp_index(threads, column, columns);
  for (int i = 0; i < width; i++) {
    values.at[2] = ey_index_step(graph, block_run, width, ey_int(graph, i));
    values.at[3] = ey_index_step(graph, column, width, ey_int(graph, i));
    EY_PUSH(graph->arena, *stores,
            ey_with_guard(graph, ey_substitute(graph, store, axes, values), exists));
  }
}

void ey_emit_epilogue(const ey_block_t *block) {
  const ey_matmul_t *matmul = &block->matmul;
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  int cluster = block->splits, thread_count = threads->kernel->threads * cluster;
  int width = EY_MIN(EY_WIDEST_ACCESS_BITS / ey_dtype_bits(matmul->store->dtype), MAX_WIDTH);
  while (width > 1 && (width * thread_count > block->rows * block->columns ||
                       !ey_is_multiple(graph, ey_extent(matmul->rhs.row), width)))
    width /= 2;
  int rounds = (int)ey_ceil_div(block->rows * block->columns / width, thread_count);
  int copies =
      (int)ey_gcd(rounds, ey_expr_cost(graph, matmul->store) <= CHEAP_STORE ? MAX_UNROLL : 2);
  ey_indices_t local = ey_new_axes(
      graph, (ey_indices_t){2, {ey_int(graph, block->rows), ey_int(graph, block->columns)}});

  ey_emit_marker(threads, EY_K_BARRIER, cluster > 1 ? EY_BARRIER_CLUSTER : EY_BARRIER_WORKGROUP);
  ey_expr_t store = store_of_total(block, local);
  ey_index_t member = ey_index_step(graph, block->rank, threads->kernel->threads, threads->thread);
  ey_index_t iteration = ey_lower_loop(threads->lowering, ey_int(graph, rounds / copies));
  ey_exprs_t stores = {0};
  for (int copy = 0; copy < copies; copy++) {
    ey_index_t round = ey_index_step(graph, iteration, copies, ey_int(graph, copy));
    add_run(block, store, local, ey_index_step(graph, round, thread_count, member), width, &stores);
  }
  ey_store_together(threads, stores.items, stores.count);
  ey_lower_end_loop(threads->lowering, iteration);
  // A workgroup's memory must outlast its peers' reads.
  if (cluster > 1) ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_CLUSTER_RELAXED);
}
