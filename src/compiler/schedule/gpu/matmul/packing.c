// Repacks a matmul's constant weights at compile time, so that the kernel reads them in order.
//
//   in panels    [row / 8][k / panel][row % 8][64 bytes of K]   for streaming, and for integers
//   by rows      [row][k]                                       for floats that may be tiled
//   in groups    [row / 32][k / group][row % 32]                for scales and zero points
//
// No layout depends on a matrix unit, so the variants of a module can share their weights.
#include "compiler/schedule/gpu/matmul/matmul.h"

// How much larger a copy may be: enough for padding, but not for a wider type.
#define MAX_GROWTH 1.5
#define GROUPED_ROWS 32

static double bytes_of(ey_graph_t *graph, const ey_node_t *node) {
  return (double)ey_estimate(ey_byte_size(graph, node));
}

static ey_index_t batches_of(const ey_matmul_t *matmul, ey_expr_t part) {
  return ey_expr_uses(part, matmul->batch) ? ey_extent(matmul->batch)
                                           : ey_int(matmul->threads->graph, 1);
}

// Whether a part of the RHS is constant, and a copy of it is not much larger than its sources.
static bool can_pack(const ey_matmul_t *matmul, ey_expr_t part) {
  ey_graph_t *graph = matmul->threads->graph;
  ey_index_t count = ey_product(
      graph,
      (ey_indices_t){3, {batches_of(matmul, part), ey_extent(matmul->rhs.row), matmul->k_size}});
  int bits = ey_dtype_bits(part->dtype);
  if (!part->is_constant || !ey_is_static(count) || bits < 4 || bits > 32) return false;
  ey_exprs_t loads = ey_parts_of_kind(graph, part, EY_EXPR_LOAD);
  double source_bytes = 0;
  for (int i = 0; i < loads.count; i++) {
    if (loads.items[i]->node->is_shared_table) return false;
    source_bytes += bytes_of(graph, loads.items[i]->node);
  }
  return (double)count->constant * bits / 8 <= MAX_GROWTH * source_bytes;
}

// A constant that the module stores whole, with zeros where `exists` is false.
static ey_node_t *stored_copy(ey_graph_t *graph, ey_indices_t shape, ey_expr_t body,
                              ey_expr_t exists) {
  ey_node_t *copy = ey_compute(graph, shape, ey_guarded(graph, body, exists));
  copy->source_bytes = ey_byte_size(graph, copy)->constant;
  return copy;
}

// A load, at `k`, of a copy of `part` in panels. For a sum of floats, the elements at even k come
// first within a word. Neighbours then lie 16 bits apart, and are dequantised as a pair.
static ey_expr_t pack_panels(const ey_matmul_t *matmul, ey_expr_t part, ey_index_t k) {
  ey_graph_t *graph = matmul->threads->graph;
  const ey_operand_t *rhs = &matmul->rhs;
  int64_t in_word = 32 / ey_dtype_bits(part->dtype),
          halves = matmul->sum->dtype == EY_F32 ? EY_MIN(in_word, 2) : 1;
  ey_indices_t row_digits = {
      2, {ey_count_runs(graph, ey_extent(rhs->row), EY_PANEL_ROWS), ey_int(graph, EY_PANEL_ROWS)}};
  int64_t words = (int64_t)4 * EY_PANEL_CHUNKS;
  ey_indices_t k_digits = {
      4,
      {ey_count_runs(graph, matmul->k_size, words * in_word), ey_int(graph, words),
       ey_int(graph, in_word / halves), ey_int(graph, halves)}};
  ey_indices_t shape = {7,
                        {batches_of(matmul, part), row_digits.at[0], k_digits.at[0],
                         row_digits.at[1], k_digits.at[1], k_digits.at[3], k_digits.at[2]}};
  ey_indices_t at = ey_axes(graph, shape);
  for (int i = 0; i < at.count; i++)
    if (ey_is_int(shape.at[i], 1)) at.at[i] = ey_int(graph, 0);
  ey_indices_t source = {
      3,
      {at.at[0], ey_ravel(graph, (ey_indices_t){2, {at.at[1], at.at[3]}}, row_digits),
       ey_ravel(graph, (ey_indices_t){4, {at.at[2], at.at[4], at.at[6], at.at[5]}}, k_digits)}};
  ey_expr_t exists = ey_and(graph, ey_within(graph, source.at[1], ey_extent(rhs->row)),
                            ey_within(graph, source.at[2], matmul->k_size));
  ey_expr_t body =
      ey_substitute(graph, part, (ey_indices_t){3, {matmul->batch, rhs->row, rhs->k}}, source);
  ey_node_t *packed = stored_copy(graph, shape, body, exists);

  ey_indices_t row = ey_unravel(graph, rhs->row, row_digits),
               digits = ey_unravel(graph, k, k_digits);
  ey_index_t batch = ey_is_int(shape.at[0], 1) ? ey_int(graph, 0) : matmul->batch;
  ey_indices_t position = {
      7, {batch, row.at[0], digits.at[0], row.at[1], digits.at[1], digits.at[3], digits.at[2]}};
  return ey_flat_access(graph, EY_EXPR_LOAD, packed, ey_ravel(graph, position, shape), NULL, 0);
}

// The same for the whole RHS as a plain matrix, which TMA can read.
static ey_expr_t pack_rows(const ey_matmul_t *matmul, ey_index_t k) {
  ey_graph_t *graph = matmul->threads->graph;
  const ey_operand_t *rhs = &matmul->rhs;
  ey_indices_t shape = {3, {batches_of(matmul, rhs->value), ey_extent(rhs->row), ey_extent(k)}};
  ey_indices_t at = ey_axes(graph, shape), position = {3, {matmul->batch, rhs->row, rhs->k}};
  ey_expr_t body = ey_substitute(graph, rhs->value, position, at);
  ey_node_t *packed = stored_copy(graph, shape, body, ey_within(graph, at.at[2], matmul->k_size));
  if (ey_is_int(shape.at[0], 1)) position.at[0] = ey_int(graph, 0);
  position.at[2] = k;
  return ey_flat_access(graph, EY_EXPR_LOAD, packed, ey_ravel(graph, position, shape), NULL, 0);
}

bool ey_is_same_in_groups(ey_graph_t *graph, ey_expr_t expr, ey_index_t k, int64_t size) {
  ey_index_t group = ey_axis(graph, ey_count_runs(graph, ey_extent(k), size)),
             within = ey_axis(graph, ey_int(graph, size));
  ey_index_t split = ey_index_step(graph, group, size, within);
  return !ey_expr_uses(ey_substitute_one(graph, expr, k, split), within);
}

// How many values of K in turn share an element of a load, such as a scale; 0 if that is not fixed.
static int64_t group_size(ey_graph_t *graph, ey_expr_t load, ey_index_t k) {
  ey_atoms_t atoms = ey_expr_atoms(graph, &load, 1);
  for (int i = 0; i < atoms.count; i++) {
    const ey_atom_t *atom = atoms.items[i];
    if (atom->kind == EY_ATOM_DIV && atom->x == k && ey_is_static(atom->y) &&
        ey_is_same_in_groups(graph, load, k, atom->y->constant))
      return atom->y->constant;
  }
  return 0;
}

// Puts what neighbouring rows need for one group of K side by side.
static ey_expr_t pack_groups(const ey_matmul_t *matmul, ey_expr_t load) {
  ey_graph_t *graph = matmul->threads->graph;
  const ey_operand_t *rhs = &matmul->rhs;
  int64_t size = group_size(graph, load, rhs->k);
  if (!size || !load->is_constant || load->node->is_shared_table || !ey_expr_uses(load, rhs->row) ||
      ey_expr_uses(load, matmul->batch))
    return load;
  ey_index_t rows = ey_extent(rhs->row), across = ey_int(graph, GROUPED_ROWS);
  ey_indices_t shape = {3,
                        {ey_count_runs(graph, rows, GROUPED_ROWS),
                         ey_count_runs(graph, matmul->k_size, size), across}};
  ey_indices_t at = ey_axes(graph, shape);
  ey_indices_t source = {2,
                         {ey_index_step(graph, at.at[0], GROUPED_ROWS, at.at[2]),
                          ey_index_scale(graph, at.at[1], size)}};
  ey_expr_t body = ey_substitute(graph, load, (ey_indices_t){2, {rhs->row, rhs->k}}, source);
  ey_node_t *packed = stored_copy(graph, shape, body, ey_within(graph, source.at[0], rows));
  ey_indices_t position = {
      3,
      {ey_index_div(graph, rhs->row, across), ey_index_div(graph, rhs->k, ey_int(graph, size)),
       ey_index_mod(graph, rhs->row, across)}};
  return ey_flat_access(graph, EY_EXPR_LOAD, packed, ey_ravel(graph, position, shape), NULL, 0);
}

// A unit without tiles belongs to one of several variants, and the others stream on plain threads.
static bool may_be_tiled(const ey_matmul_t *matmul) {
  ey_matmul_t least = *matmul;
  if (!least.unit->tiles) least.unit = &ey_plain_threads;
  return ey_extent(matmul->lhs.row)->high > ey_max_streaming_rows(&least);
}

void ey_pack_weights(ey_matmul_t *matmul) {
  ey_graph_t *graph = matmul->threads->graph;
  ey_operand_t *rhs = &matmul->rhs;
  ey_expr_t largest = ey_largest_load(graph, rhs->value);
  if (can_pack(matmul, rhs->value)) {
    // The copy is padded with zeros, so its own K can run on to the end of a panel.
    int64_t panel = EY_PANEL_CHUNKS * EY_WIDEST_ACCESS_BITS / ey_dtype_bits(rhs->value->dtype);
    ey_index_t k = ey_axis(graph, ey_index_round_up(graph, matmul->k_size, panel));
    rhs->value = may_be_tiled(matmul) ? pack_rows(matmul, k) : pack_panels(matmul, rhs->value, k);
    rhs->k = k;
  } else if (largest && can_pack(matmul, largest)) {
    ey_exprs_t loads = ey_parts_of_kind(graph, rhs->value, EY_EXPR_LOAD);
    for (int i = 0; i < loads.count; i++)
      if (loads.items[i] != largest)
        rhs->value =
            ey_replace(graph, rhs->value, loads.items[i], pack_groups(matmul, loads.items[i]));
    rhs->value = ey_replace(graph, rhs->value, largest, pack_panels(matmul, largest, rhs->k));
  }
}
