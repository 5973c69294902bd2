#include "compiler/schedule/cpu/transposes.h"

#define BLOCK_SIDE 64
#define BLOCK_ELEMENTS (BLOCK_SIDE * BLOCK_SIDE)
// The body is written out for each row of a square, so a long one would be slow to compile.
#define MOST_COST 32
#define LEAST_ELEMENTS 2048

// The loads that are contiguous along `row`, and not along `column` if that is given.
static ey_exprs_t loads_across(ey_graph_t *graph, ey_expr_t store, ey_index_t row,
                               ey_index_t column) {
  ey_exprs_t loads = ey_parts_of_kind(graph, store, EY_EXPR_LOAD), across = {0};
  for (int i = 0; i < loads.count; i++) {
    ey_expr_t load = loads.items[i];
    ey_index_t pitch = column ? ey_index_stride(graph, load->indices[0], column) : NULL;
    int bits = ey_dtype_bits(load->dtype);
    if (ey_index_stride(graph, load->indices[0], row) == ey_int(graph, 1) && bits >= 8 &&
        bits <= 32 && (!pitch || ey_estimate(pitch) > 1))
      EY_PUSH(graph->arena, across, load);
  }
  return across;
}

static bool can_interleave(ey_graph_t *graph, const ey_transpose_t *plan, ey_index_t row) {
  ey_index_t columns = ey_extent(plan->column), offset = plan->store->indices[0];
  int bits = ey_dtype_bits(plan->store->dtype);
  return (ey_is_int(columns, 2) || ey_is_int(columns, 4)) && bits >= 8 && bits <= 32 &&
         !ey_guard_of(plan->store) && ey_index_stride(graph, offset, row) == columns &&
         ey_index_stride(graph, offset, plan->column) == ey_int(graph, 1) &&
         loads_across(graph, plan->store, row, NULL).count;
}

static void find_row(ey_transpose_t *plan, ey_indices_t axes) {
  ey_graph_t *graph = plan->lowering->graph;
  int lanes = plan->lowering->kernel->lanes;
  bool has_long_rows = ey_estimate(ey_extent(plan->column)) >= lanes;
  for (int i = 0; i < axes.count - 1; i++) {
    bool is_row = !plan->row && ey_estimate(ey_extent(axes.at[i])) >= lanes;
    if (is_row && has_long_rows)
      plan->loads = loads_across(graph, plan->store, axes.at[i], plan->column);
    if (is_row && (plan->loads.count || can_interleave(graph, plan, axes.at[i])))
      plan->row = axes.at[i];
    else
      ey_append(graph, &plan->batch, axes.at[i]);
  }
}

const ey_transpose_t *ey_plan_transpose(ey_lowering_t *lowering, const ey_nest_t *nest) {
  ey_graph_t *graph = lowering->graph;
  if (nest->axes.count < 2 || nest->store->has_loop || nest->unrolled.count ||
      ey_estimate_product(ey_extents(nest->axes)) < LEAST_ELEMENTS ||
      ey_expr_cost(graph, nest->store) > MOST_COST)
    return NULL;
  ey_transpose_t plan = {lowering, .column = nest->axes.at[nest->axes.count - 1],
                         .store = nest->store};
  find_row(&plan, nest->axes);
  if (!plan.row) return NULL;
  ey_index_t rows = ey_extent(plan.row), columns = ey_extent(plan.column);
  plan.block_rows = plan.loads.count ? BLOCK_SIDE : BLOCK_ELEMENTS / (int)columns->constant;
  int64_t area =
      EY_MIN(ey_estimate(rows), plan.block_rows) * EY_MIN(ey_estimate(columns), BLOCK_SIDE);
  plan.block_batches = (int)(BLOCK_ELEMENTS / area);
  ey_index_t batches = ey_product(graph, ey_extents(plan.batch));
  plan.counts =
      (ey_indices_t){3,
                     {ey_index_ceil_div(graph, batches, ey_int(graph, plan.block_batches)),
                      ey_index_ceil_div(graph, rows, ey_int(graph, plan.block_rows)),
                      ey_index_ceil_div(graph, columns, ey_int(graph, BLOCK_SIDE))}};
  return EY_COPY(graph->arena, &plan);
}

// Makes x and y the even and the odd runs of that many lanes, from each in turn.
static void exchange(ey_kernel_t *kernel, ey_value_t **x, ey_value_t **y, int run) {
  ey_value_t model = {EY_K_EXCHANGE, .dtype = (*x)->dtype, .is_vector = true,
                      .bits = 2 * (uint64_t)run, .operands = {*x, *y}};
  *x = ey_k_emit(kernel, model);
  model.bits++;
  *y = ey_k_emit(kernel, model);
}

void ey_transpose_vectors(ey_kernel_t *kernel, ey_value_t **vectors) {
  for (int run = kernel->lanes / 2; run > 0; run /= 2)
    for (int i = 0; i < kernel->lanes; i++)
      if (!(i & run)) exchange(kernel, &vectors[i], &vectors[i + run], run);
}

// Leaves lane 0 of each vector, then lane 1 of each, and so on.
static void interleave(ey_kernel_t *kernel, ey_value_t **vectors, int count) {
  for (int distance = count / 2; distance > 0; distance /= 2)
    for (int i = 0; i < count; i++)
      for (int run = 1; run < kernel->lanes && !(i & distance); run *= 2)
        exchange(kernel, &vectors[i], &vectors[i + distance], run);
}

// The batch position, and then a square's first row and column.
typedef struct {
  const ey_transpose_t *plan;
  ey_indices_t batch;
  ey_index_t row, column;
} square_t;

// `expr` at this many rows and columns into the square.
static ey_expr_t within(const square_t *square, ey_expr_t expr, ey_index_t rows,
                        ey_index_t columns) {
  const ey_transpose_t *plan = square->plan;
  ey_graph_t *graph = plan->lowering->graph;
  ey_indices_t from = plan->batch, to = square->batch;
  ey_append(graph, &from, plan->row);
  ey_append(graph, &to, ey_index_add(graph, square->row, rows));
  ey_append(graph, &from, plan->column);
  ey_append(graph, &to, ey_index_add(graph, square->column, columns));
  return ey_substitute(graph, expr, from, to);
}

// The access to one line of a square, given that to the line before, if any. With a pitch of
// unknown size each pointer follows from the last, since there are too few registers to hold them
// all.
static ey_value_t access_line(ey_lowering_t *lowering, ey_expr_t access, ey_index_t pitch,
                              const ey_value_t *previous) {
  if (!previous || !pitch || ey_is_static(pitch) || pitch->axes.count || ey_guard_of(access) ||
      !previous->operands[3])
    return ey_lower_access(lowering, access);
  ey_value_t next = *previous;
  next.operands[0] =
      ey_k_emit(lowering->kernel,
                (ey_value_t){EY_K_ADVANCE, .dtype = previous->operands[0]->dtype,
                             .operands = {previous->operands[0], ey_lower_index(lowering, pitch)}});
  return next;
}

static void load_square(const square_t *square, ey_expr_t load) {
  ey_lowering_t *lowering = square->plan->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  ey_value_t **vectors = EY_NEW_ARRAY(graph->arena, ey_value_t *, kernel->lanes), access;
  ey_index_t pitch = ey_index_stride(graph, load->indices[0], square->plan->column);
  for (int i = 0; i < kernel->lanes; i++) {
    ey_expr_t line = within(square, load, lowering->lane, ey_int(graph, i));
    if (ey_guard_of(load) || line->kind != EY_EXPR_LOAD) {
      vectors[i] = ey_k_splat(kernel, ey_lower(lowering, line));
      continue;
    }
    access = access_line(lowering, line, pitch, i ? &access : NULL);
    vectors[i] = ey_k_splat(kernel, ey_k_emit(kernel, access));
  }
  ey_transpose_vectors(kernel, vectors);
  for (int i = 0; i < kernel->lanes; i++)
    ey_lower_bind(lowering, within(square, load, ey_int(graph, i), lowering->lane), vectors[i]);
}

static void emit_whole_square(const square_t *square) {
  const ey_transpose_t *plan = square->plan;
  ey_lowering_t *lowering = plan->lowering;
  ey_graph_t *graph = lowering->graph;
  for (int i = 0; i < plan->loads.count; i++) load_square(square, plan->loads.items[i]);
  ey_index_t pitch = ey_index_stride(graph, plan->store->indices[0], plan->row);
  ey_value_t access;
  for (int i = 0; i < lowering->kernel->lanes; i++) {
    ey_expr_t store = within(square, plan->store, ey_int(graph, i), lowering->lane);
    if (ey_guard_of(plan->store)) {
      ey_lower_stores(lowering, &store, 1, false);
      continue;
    }
    ey_value_t *value = ey_k_splat(lowering->kernel, ey_lower(lowering, store->operands[0]));
    access = access_line(lowering, store, pitch, i ? &access : NULL);
    access.operands[4] = value;
    ey_k_emit(lowering->kernel, access);
  }
}

static void emit_interleaved(const square_t *square) {
  const ey_transpose_t *plan = square->plan;
  ey_lowering_t *lowering = plan->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  int count = (int)ey_extent(plan->column)->constant;
  ey_value_t **vectors = EY_NEW_ARRAY(graph->arena, ey_value_t *, count);
  for (int i = 0; i < count; i++) {
    ey_expr_t value = within(square, plan->store->operands[0], lowering->lane, ey_int(graph, i));
    vectors[i] = ey_k_splat(kernel, ey_lower(lowering, value));
  }
  interleave(kernel, vectors, count);
  ey_index_t start = within(square, plan->store, ey_int(graph, 0), ey_int(graph, 0))->indices[0];
  for (int i = 0; i < count; i++) {
    ey_index_t offset = ey_index_add(
        graph, start, ey_index_offset(graph, lowering->lane, (int64_t)i * kernel->lanes));
    ey_expr_t zero = ey_bits(graph, plan->store->dtype, 0);
    ey_value_t store = ey_lower_access(
        lowering, ey_flat_access(graph, EY_EXPR_STORE, plan->store->node, offset, &zero, 1));
    store.operands[4] = vectors[i];
    ey_k_emit(kernel, store);
  }
}

// A square that passes an edge is gathered, a row at a time.
static void emit_partial_square(const square_t *square) {
  const ey_transpose_t *plan = square->plan;
  ey_lowering_t *lowering = plan->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t left = ey_index_sub(graph, ey_extent(plan->row), square->row);
  ey_index_t row = ey_lower_loop(lowering, ey_index_min(graph, left, ey_extent(lowering->lane)));
  ey_index_t end = ey_index_offset(graph, ey_index_add(graph, square->column, lowering->lane), 1);
  ey_expr_t store =
      ey_mask_accesses(graph, within(square, plan->store, row, lowering->lane), lowering->lane,
                       ey_at_most(graph, end, ey_extent(plan->column)));
  ey_lower_stores(lowering, &store, 1, false);
  ey_lower_end_loop(lowering, row);
}

// Opens a loop, `step` at a time, over block number `block` of `size` positions out of `total`.
static ey_index_t begin_block(ey_lowering_t *lowering, ey_index_t total, ey_index_t block, int size,
                              int step, ey_index_t *position) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t start = ey_index_scale(graph, block, size);
  ey_index_t length = ey_index_min(graph, ey_int(graph, size), ey_index_sub(graph, total, start));
  ey_index_t counter =
      ey_lower_loop(lowering, ey_index_ceil_div(graph, length, ey_int(graph, step)));
  *position = ey_index_add(graph, start, ey_index_scale(graph, counter, step));
  return counter;
}

// The last square along a long enough axis steps back to fit, and overlaps its neighbour.
static ey_expr_t make_fit(ey_lowering_t *lowering, ey_index_t *first, ey_index_t axis) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t lanes = ey_extent(lowering->lane), last = ey_index_sub(graph, ey_extent(axis), lanes);
  if (ey_is_int(ey_index_mod(graph, ey_extent(axis), lanes), 0))
    return ey_bits(graph, EY_BOOL, true);
  ey_index_t zero = ey_int(graph, 0);
  *first = ey_index_min(graph, *first, ey_index_max(graph, last, zero));
  return ey_at_most(graph, zero, last);
}

static void emit_square(square_t *square) {
  const ey_transpose_t *plan = square->plan;
  ey_lowering_t *lowering = plan->lowering;
  ey_expr_t fits = make_fit(lowering, &square->row, plan->row);
  if (plan->loads.count)
    fits = ey_and(lowering->graph, fits, make_fit(lowering, &square->column, plan->column));
  bool has_edges = !ey_is_bits(fits, true);
  if (has_edges) ey_k_if(lowering->kernel, ey_lower(lowering, fits));
  (plan->loads.count ? emit_whole_square : emit_interleaved)(square);
  if (!has_edges) return;
  ey_k_else(lowering->kernel);
  emit_partial_square(square);
  ey_k_end(lowering->kernel);
}

void ey_emit_transpose(const ey_transpose_t *plan, ey_indices_t block) {
  ey_lowering_t *lowering = plan->lowering;
  ey_graph_t *graph = lowering->graph;
  int lanes = lowering->kernel->lanes;
  ey_indices_t batches = ey_extents(plan->batch);
  square_t square = {plan};
  ey_index_t batch, counters[3];
  counters[0] = begin_block(lowering, ey_product(graph, batches), block.at[0], plan->block_batches,
                            1, &batch);
  square.batch = ey_lower_coordinates(lowering, batch, batches);
  counters[1] = begin_block(lowering, ey_extent(plan->row), block.at[1], plan->block_rows, lanes,
                            &square.row);
  counters[2] = begin_block(lowering, ey_extent(plan->column), block.at[2], BLOCK_SIDE, lanes,
                            &square.column);
  emit_square(&square);
  for (int i = 2; i >= 0; i--) ey_lower_end_loop(lowering, counters[i]);
}
