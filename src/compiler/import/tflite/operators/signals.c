// The Fourier transform, and the parts of complex numbers.
#include "compiler/import/tflite/operators/operators.h"
#include "compiler/ops/complex.h"
#include "compiler/ops/fourier.h"

// The last two axes are cut or padded to the given lengths. The last keeps half of its bins.
static ey_node_t *import_real_transform(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_convert(graph, ey_tflite_ranked_input(call, 0, 2, EY_MAX_RANK), EY_F32);
  ey_indices_t lengths = ey_tflite_sizes(call, 1, 1);
  ey_require_count(graph, lengths.count, 2, "lengths");
  int last = ey_rank_of(x) - 1;
  for (int i = 0; i < 2; i++) x = ey_pad_to(graph, x, last - 1 + i, lengths.at[i], NULL);
  ey_complex_t y = ey_half_spectrum(graph, ey_fourier_transform(graph, (ey_complex_t){x}, false));
  y = ey_move_complex_axis(graph, y, last, last - 1);
  if (!ey_is_int(lengths.at[0], 1)) y = ey_fourier_transform(graph, y, false);
  y = ey_move_complex_axis(graph, y, last, last - 1);
  ey_tflite_set_output(call, 0, y.real);
  call->outputs.items[0].imaginary = y.imaginary;
  return NULL;
}

enum { REAL, IMAGINARY, SIZE };

static ey_node_t *import_part(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *real = ey_tflite_input(call, 0), *imaginary = call->inputs.items[0].imaginary;
  if (!imaginary) ey_fail(graph, EY_INVALID_ARGUMENT, "the input must be complex");
  if (call->row->variant != SIZE) return call->row->variant == REAL ? real : imaginary;
  ey_number_t x = {ey_each(graph, real), ey_each(graph, imaginary)};
  return ey_compute(graph, real->shape, ey_number_unary(graph, EY_OP_abs, x).real);
}

const ey_tflite_row_t ey_tflite_signal_rows[] = {
    {"COMPLEX_ABS", import_part, 0, SIZE, EY_TFLITE_TAKES_COMPLEX},
    {"IMAG", import_part, 0, IMAGINARY, EY_TFLITE_TAKES_COMPLEX},
    {"REAL", import_part, 0, REAL, EY_TFLITE_TAKES_COMPLEX},
    {"RFFT2D", import_real_transform},
    {0},
};
