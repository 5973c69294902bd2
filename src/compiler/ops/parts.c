#include "compiler/ops/parts.h"

ey_type_t ey_interleaved_type(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape) {
  if (ey_dtype_is_complex(dtype)) ey_append(graph, &shape, ey_int(graph, 2));
  return (ey_type_t){ey_part_dtype(dtype), shape};
}

ey_node_t *ey_interleave(ey_graph_t *graph, ey_complex_t x) {
  if (!x.imaginary) return x.real;
  return ey_stack(graph, (ey_node_t *[]){x.real, x.imaginary}, 2, ey_rank_of(x.real));
}

ey_complex_t ey_separate(ey_graph_t *graph, ey_node_t *stored, bool is_complex) {
  if (!is_complex) return (ey_complex_t){stored};
  ey_require_rank(graph, stored, 1, EY_MAX_AXES, "a tensor of complex parts");
  int last = ey_rank_of(stored) - 1;
  ey_require_equal(graph, stored->shape.at[last], ey_int(graph, 2),
                   "a complex number has two parts");
  return (ey_complex_t){ey_take(graph, stored, last, ey_int(graph, 0)),
                        ey_take(graph, stored, last, ey_int(graph, 1))};
}

ey_complex_t ey_compute_complex(ey_graph_t *graph, ey_indices_t shape, ey_number_t body) {
  return (ey_complex_t){ey_compute(graph, shape, body.real),
                        body.imaginary ? ey_compute(graph, shape, body.imaginary) : NULL};
}

ey_complex_t ey_move_complex_axis(ey_graph_t *graph, ey_complex_t x, int from, int to) {
  return (ey_complex_t){ey_move_axis(graph, x.real, from, to),
                        x.imaginary ? ey_move_axis(graph, x.imaginary, from, to) : NULL};
}

ey_complex_t ey_half_spectrum(ey_graph_t *graph, ey_complex_t x) {
  int last = ey_rank_of(x.real) - 1;
  ey_index_t count =
      ey_index_offset(graph, ey_index_div(graph, x.real->shape.at[last], ey_int(graph, 2)), 1);
  return (ey_complex_t){ey_pad_to(graph, x.real, last, count, NULL),
                        ey_pad_to(graph, x.imaginary, last, count, NULL)};
}
