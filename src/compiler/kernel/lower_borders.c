// Loads whose position is clamped, mirrored or wrapped, as in padding. Away from the borders such a
// position moves evenly along the lanes, so the load becomes
//
//   if (no lane meets a border) one vector load  else a gather
#include "compiler/kernel/lower.h"

typedef struct {
  ey_graph_t *graph;
  ey_index_t lane;
  ey_expr_t holds;  // what has been assumed so far
  int budget;       // as a tree, an index can be enormous
  int extremes;     // how many minima and maxima lie around the current atom
} interior_t;

static ey_index_t interior_form(interior_t *interior, ey_index_t index);

static bool counts_lanes(const interior_t *interior, ey_index_t index) {
  return ey_index_stride(interior->graph, index, interior->lane) == ey_int(interior->graph, 1);
}

// Both sides move evenly, so the first and last lanes speak for all.
static void assume_at_most(interior_t *interior, ey_index_t x, ey_index_t y) {
  ey_graph_t *graph = interior->graph;
  ey_index_t ends[] = {ey_int(graph, 0), ey_index_offset(graph, ey_extent(interior->lane), -1)};
  for (int i = 0; i < 2; i++)
    interior->holds =
        ey_and(graph, interior->holds,
               ey_substitute_one(graph, ey_at_most(graph, x, y), interior->lane, ends[i]));
}

static ey_index_t interior_atom(interior_t *interior, const ey_atom_t *atom) {
  ey_graph_t *graph = interior->graph;
  if (atom->kind == EY_ATOM_AXIS || !ey_index_uses(atom->index, interior->lane)) return atom->index;
  if (atom->kind == EY_ATOM_DIV || atom->kind == EY_ATOM_VALUE || --interior->budget < 0)
    return NULL;
  interior->extremes += atom->kind != EY_ATOM_MOD;
  ey_index_t x = interior_form(interior, atom->x), y = interior_form(interior, atom->y);
  interior->extremes -= atom->kind != EY_ATOM_MOD;
  if (!x || !y) return NULL;
  if (atom->kind == EY_ATOM_MOD) {
    if (!counts_lanes(interior, x) || ey_index_uses(y, interior->lane)) return NULL;
    // A mirror's interior is within its first period, which saves a division.
    if (interior->extremes)
      assume_at_most(interior, ey_int(graph, 0), x);
    else
      x = ey_index_add(graph, ey_index_mod(graph, ey_index_sub(graph, x, interior->lane), y),
                       interior->lane);
    assume_at_most(interior, ey_index_offset(graph, x, 1), y);
    return x;
  }
  ey_index_t chosen = counts_lanes(interior, x) ? x : y, other = chosen == x ? y : x;
  if (!counts_lanes(interior, chosen)) return NULL;
  bool is_least = atom->kind == EY_ATOM_MIN;
  assume_at_most(interior, is_least ? chosen : other, is_least ? other : chosen);
  return chosen;
}

// An equal index that moves evenly along the lanes, under further assumptions; or NULL.
static ey_index_t interior_form(interior_t *interior, ey_index_t index) {
  ey_graph_t *graph = interior->graph;
  ey_index_t sum = ey_int(graph, index->constant);
  for (int i = 0; i < index->term_count; i++) {
    ey_index_t product = ey_int(graph, index->terms[i].coefficient);
    for (int j = 0; j < index->terms[i].count; j++) {
      ey_index_t factor = interior_atom(interior, index->terms[i].factors[j]);
      if (!factor) return NULL;
      product = ey_index_mul(graph, product, factor);
    }
    sum = ey_index_add(graph, sum, product);
  }
  return ey_index_stride(graph, sum, interior->lane) ? sum : NULL;
}

ey_value_t *ey_lower_load(ey_lowering_t *lowering, ey_expr_t load) {
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  interior_t interior = {graph, lowering->lane, ey_bits(graph, EY_BOOL, true), 16};
  bool is_gather =
      lowering->cpu && load->is_flat && !ey_index_stride(graph, load->indices[0], lowering->lane);
  ey_index_t offset = is_gather ? interior_form(&interior, load->indices[0]) : NULL;
  if (!offset || ey_is_bits(interior.holds, false))
    return ey_k_emit(kernel, ey_lower_access(lowering, load));
  ey_expr_t plain =
      ey_flat_access(graph, EY_EXPR_LOAD, load->node, offset, load->operands, load->operand_count);
  ey_value_t *result =
      ey_k_variable(kernel, ey_k_splat(kernel, ey_k_constant(kernel, load->dtype, 0)));
  ey_k_if(kernel, ey_lower(lowering, interior.holds));
  ey_k_assign(kernel, result, ey_k_splat(kernel, ey_lower(lowering, plain)));
  ey_k_else(kernel);
  ey_k_assign(kernel, result, ey_k_emit(kernel, ey_lower_access(lowering, load)));
  ey_k_end(kernel);
  return ey_k_read(kernel, result);
}
