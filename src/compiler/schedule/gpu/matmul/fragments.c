// One instruction of a matrix unit, as both schedules emit it.
#include "compiler/schedule/gpu/matmul/matmul.h"

ey_origin_t ey_lane_origin(ey_threads_t *threads, const ey_lane_layout_t *layout) {
  ey_graph_t *graph = threads->graph;
  ey_origin_t origin = {ey_int(graph, 0), ey_int(graph, 0)};
  int stride = 1;
  for (int i = 0; i < EY_LAYOUT_DIGITS && layout->lane[i].count; i++) {
    ey_layout_digit_t digit = layout->lane[i];
    ey_index_t value = ey_thread_digit(threads, stride, digit.count);
    origin.row = ey_index_step(graph, value, digit.row_step, origin.row);
    origin.column = ey_index_step(graph, value, digit.column_step, origin.column);
    stride *= digit.count;
  }
  return origin;
}

ey_fragment_t ey_make_fragment(const ey_matmul_t *matmul, const ey_expr_t *elements, int count) {
  if (!ey_uses_matrix_unit(matmul)) ey_widen_levels(matmul->threads, elements, count);
  if (!ey_uses_matrix_unit(matmul) || elements[0]->dtype == EY_F64)
    return (ey_fragment_t){elements, .count = count, .dtype = elements[0]->dtype};
  ey_fragment_t fragment = {.count = count * ey_dtype_bits(elements[0]->dtype) / 32,
                            .dtype = elements[0]->dtype};
  fragment.words = EY_NEW_ARRAY(matmul->threads->graph->arena, ey_value_t *, fragment.count);
  ey_operand_words(matmul->threads, elements, count, fragment.words);
  return fragment;
}

static void add_dot_product(ey_threads_t *threads, ey_value_t *variable, ey_fragment_t a,
                            ey_fragment_t b) {
  ey_value_t *sum = ey_k_read(threads->kernel, variable);
  for (int i = 0; i < a.count; i++)
    sum =
        ey_lower_sum(threads->lowering, sum, ey_mul(threads->graph, a.elements[i], b.elements[i]));
  ey_k_assign(threads->kernel, variable, sum);
}

static ey_value_t *part_of(ey_threads_t *threads, ey_fragment_t fragment, int number) {
  return fragment.words ? fragment.words[number]
                        : ey_lower(threads->lowering, fragment.elements[number]);
}

void ey_emit_multiply(const ey_matmul_t *matmul, ey_value_t *const *c, ey_fragment_t a,
                      ey_fragment_t b) {
  ey_threads_t *threads = matmul->threads;
  if (!ey_uses_matrix_unit(matmul)) {
    add_dot_product(threads, c[0], a, b);
    return;
  }
  ey_arena_t *arena = threads->graph->arena;
  EY_LIST(ey_value_t *) parts = {0};
  for (int i = 0; i < ey_fragment_size(&matmul->unit->c); i++) EY_PUSH(arena, parts, c[i]);
  for (int i = 0; i < a.count; i++) EY_PUSH(arena, parts, part_of(threads, a, i));
  for (int i = 0; i < b.count; i++) EY_PUSH(arena, parts, part_of(threads, b, i));
  ey_k_emit(threads->kernel, (ey_value_t){EY_K_MMA, .dtype = a.dtype, .parts = parts.items,
                                          .part_count = parts.count});
}
