// Puts the GPU's algorithms in place of composites, and drops the loops that they make needless.
#include "compiler/schedule/gpu/algorithms.h"

#include "compiler/schedule/gpu/splitting.h"

// A thread takes each bit of the mask's words, so that neighbours write to neighbouring slots.
static ey_node_t *spread_compaction(ey_graph_t *graph, const ey_gpu_t *gpu,
                                    const ey_node_t *composite) {
  (void)gpu;
  ey_node_t *words = ey_operand(composite, 0), *starts = ey_operand(composite, 1);
  ey_indices_t shape = composite->shape, block = ey_new_axes(graph, words->shape);
  int bits = ey_dtype_bits(words->dtype);
  ey_index_t bit = ey_axis(graph, ey_int(graph, bits));
  ey_expr_t word = ey_load(graph, words, block);
  // The thread's own bit becomes the sign, and those after it are shifted out.
  word =
      ey_binary(graph, EY_OP_shl, word,
                ey_index_as(graph, ey_index_sub(graph, ey_int(graph, bits - 1), bit), word->dtype));
  ey_expr_t rank = ey_cast(graph, ey_unary(graph, EY_OP_popcount, word), starts->dtype);
  ey_expr_t slot = ey_plus(graph, ey_add(graph, ey_load(graph, starts, block), rank), -1);
  ey_node_t *positions =
      ey_is_int(shape.at[0], 1)
          ? ey_blank_state(graph, EY_I64, shape)
          : ey_state(graph, ey_compute(graph, shape, ey_integer(graph, EY_I64, -1)));
  ey_expr_t store = ey_store(graph, positions,
                             EY_INDICES(block.at[0], ey_position_within(graph, slot, shape.at[1])),
                             ey_from_index(graph, ey_index_step(graph, block.at[1], bits, bit)),
                             ey_is_negative(graph, word));
  ey_append(graph, &block, bit);
  return ey_updated(graph, ey_update(graph, block, EY_NO_INDICES, &store, 1), positions);
}

static ey_node_t *spread_composite(ey_graph_t *graph, const void *gpu, const ey_node_t *node) {
  static ey_node_t *(*const algorithms[])(ey_graph_t *, const ey_gpu_t *, const ey_node_t *) = {
      [EY_ALGORITHM_KEY_SORT] = ey_spread_key_sort,
      [EY_ALGORITHM_COMPARATOR_SORT] = ey_spread_comparator_sort,
      [EY_ALGORITHM_COMPACTION] = spread_compaction,
      [EY_ALGORITHM_SUPPRESSION] = ey_spread_suppression,
      [EY_ALGORITHM_FOURIER] = ey_spread_fourier,
      [EY_ALGORITHM_DETERMINANT] = ey_spread_determinant};
  bool has_work = node->kind == EY_NODE_COMPOSITE && !node->inputs.items[0]->is_constant &&
                  ey_product(graph, node->shape)->high > 0;
  return has_work ? algorithms[node->number](graph, gpu, node) : NULL;
}

static bool is_needless_loop(const ey_map_t *read, const ey_node_t *node) {
  if (!node->is_counted || ey_map_get(read, node)) return false;
  ey_nodes_t effects = node->regions[0]->effects;
  for (int i = 0; i < effects.count; i++)
    if (effects.items[i]->kind != EY_NODE_REQUIRE) return false;
  return true;
}

static void remove_needless_loops(ey_graph_t *graph) {
  ey_order_t order = ey_order_graph(graph);
  ey_map_t read = ey_find_pinned(graph, order);
  for (int i = 0; i < order.regions.count; i++) {
    ey_nodes_t *effects = &order.regions.items[i]->effects;
    int kept = 0;
    for (int j = 0; j < effects->count; j++)
      if (!is_needless_loop(&read, effects->items[j])) effects->items[kept++] = effects->items[j];
    effects->count = kept;
  }
}

void ey_pass_spread_composites(ey_pass_context_t *context) {
  ey_replace_nodes(context->graph, spread_composite, context->gpu);
  remove_needless_loops(context->graph);
}
