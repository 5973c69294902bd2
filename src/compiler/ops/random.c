#include "compiler/ops/random.h"

#include <math.h>

// The global that counts draws, with an initialiser that starts it at 0.
static int draw_counter(ey_graph_t *graph, ey_generator_t *generator) {
  if (generator->has_counter) return generator->counter;
  generator->has_counter = true;
  generator->counter = graph->global_count++;
  ey_region_t *current = graph->region;
  graph->region = NULL;
  ey_region_t *body = ey_region_begin(graph);
  ey_global_store(graph, generator->counter, ey_zeros(graph, EY_U64, EY_NO_INDICES));
  ey_region_end(graph, NULL, 0);
  graph->region = current;
  EY_PUSH(graph->arena, graph->functions,
          {.name = "start_random_numbers", .kind = EY_FUNCTION_INITIALIZER, .body = body});
  return generator->counter;
}

ey_expr_t ey_split_mix(ey_graph_t *graph, ey_expr_t seed, ey_expr_t position) {
  static const struct {
    uint64_t shift, factor;
  } rounds[] = {{30, 0xBF58476D1CE4E5B9u}, {27, 0x94D049BB133111EBu}, {31, 1}};
  ey_expr_t step = ey_bits(graph, EY_U64, 0x9E3779B97F4A7C15u);
  ey_expr_t x = ey_add(graph, seed, ey_mul(graph, ey_plus(graph, position, 1), step));
  for (size_t i = 0; i < EY_COUNT_OF(rounds); i++) {
    ey_expr_t high = ey_binary(graph, EY_OP_shr, x, ey_bits(graph, EY_U64, rounds[i].shift));
    x = ey_mul(graph, ey_binary(graph, EY_OP_xor, x, high),
               ey_bits(graph, EY_U64, rounds[i].factor));
  }
  return x;
}

ey_node_t *ey_draw_uniform(ey_graph_t *graph, ey_generator_t *generator, ey_expr_t seed,
                           ey_type_t type) {
  int global = draw_counter(graph, generator);
  ey_expr_t draws = ey_each(graph, ey_global_load(graph, global, (ey_type_t){EY_U64}));
  ey_node_t *key = ey_scalar(graph, ey_split_mix(graph, seed, draws));
  ey_global_store(graph, global, ey_scalar(graph, ey_plus(graph, draws, 1)));
  ey_index_t offset = ey_ravel(graph, ey_axes(graph, type.shape), type.shape);
  ey_expr_t bits = ey_split_mix(graph, ey_each(graph, key), ey_index_as(graph, offset, EY_U64));
  int precision = type.dtype == EY_F64 ? 53 : 24;
  bits = ey_binary(graph, EY_OP_shr, bits, ey_integer(graph, EY_U64, 64 - precision));
  ey_expr_t whole = ey_cast(graph, bits, type.dtype == EY_F64 ? EY_F64 : EY_F32);
  return ey_compute(graph, type.shape, ey_times(graph, whole, ldexp(1, -precision)));
}

// By the Box-Muller transform.
ey_node_t *ey_draw_normal(ey_graph_t *graph, ey_generator_t *generator, ey_expr_t seed,
                          ey_type_t type) {
  ey_expr_t first =
      ey_one_minus(graph, ey_each(graph, ey_draw_uniform(graph, generator, seed, type)));
  ey_expr_t angle =
      ey_times(graph, ey_each(graph, ey_draw_uniform(graph, generator, seed, type)), 2 * M_PI);
  ey_expr_t radius =
      ey_unary(graph, EY_OP_sqrt, ey_times(graph, ey_unary(graph, EY_OP_log, first), -2));
  ey_expr_t x = ey_mul(graph, radius, ey_unary(graph, EY_OP_cos, angle));
  return ey_compute(graph, type.shape, x);
}
