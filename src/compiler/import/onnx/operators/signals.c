// Fourier transforms, window functions and the mel filter bank.
#include <math.h>

#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/fourier.h"

// The last axis holds a real part and perhaps an imaginary one.
static ey_complex_t split_parts(ey_graph_t *graph, ey_node_t *x) {
  int last = ey_rank_of(x) - 1;
  int64_t parts = ey_static_size(graph, x->shape.at[last], "the number of complex parts");
  if (parts != 1 && parts != 2)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the last dimension must be 1 or 2");
  return parts == 2 ? ey_separate(graph, x, true)
                    : (ey_complex_t){ey_squeeze(graph, x, ey_axis_bit(last))};
}

// The spectrum of [..., samples, parts], as [..., bins, 2].
static ey_node_t *spectrum(ey_graph_t *graph, ey_node_t *x, bool is_inverse, bool is_one_sided) {
  ey_index_t bins = x->shape.at[ey_rank_of(x) - 2];
  if (is_one_sided) bins = ey_index_offset(graph, ey_index_div(graph, bins, ey_int(graph, 2)), 1);
  return ey_interleaved_spectrum(graph, split_parts(graph, x), is_inverse, bins);
}

// The real signal, as [..., samples, 1], of which [..., bins, parts] is half the spectrum.
static ey_node_t *real_signal(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  int axis = ey_rank_of(x) - 2;
  ey_index_t even = ey_index_scale(graph, ey_index_offset(graph, x->shape.at[axis], -1), 2);
  ey_index_t length =
      ey_onnx_optional(call, 1) ? ey_onnx_size(call, 1, 1) : ey_index_positive_part(graph, even);
  ey_complex_t whole = ey_mirror_spectrum(graph, split_parts(graph, x), length);
  return ey_unsqueeze(graph, ey_fourier_transform(graph, whole, true).real, ey_axis_bit(axis + 1));
}

static ey_node_t *import_dft(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  int64_t given = ey_onnx_optional(call, 2) ? ey_onnx_known_int(call, 2)
                                            : ey_onnx_int(call, "axis", call->opset < 20 ? 1 : -2);
  int last = ey_rank_of(input) - 2, axis = ey_wrap_axis(call->graph, given, ey_rank_of(input));
  if (axis > last) ey_fail(graph, EY_INVALID_ARGUMENT, "the last axis holds the complex parts");
  bool is_inverse = ey_onnx_int(call, "inverse", 0),
       is_one_sided = ey_onnx_int(call, "onesided", 0);
  ey_node_t *x = ey_move_axis(graph, ey_widened(graph, input), axis, last);
  if (is_inverse && is_one_sided) {
    x = real_signal(graph, call, x);
  } else {
    if (ey_onnx_optional(call, 1)) x = ey_pad_to(graph, x, last, ey_onnx_size(call, 1, 1), NULL);
    x = spectrum(graph, x, is_inverse, is_one_sided);
  }
  return ey_convert(graph, ey_move_axis(graph, x, last, axis), input->dtype);
}

static ey_node_t *import_stft(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 2, 3), *window = ey_onnx_optional(call, 2);
  ey_node_t *signal = ey_rank_of(input) == 2 ? ey_unsqueeze(graph, input, ey_axis_bit(2)) : input;
  ey_index_t hop = ey_onnx_size(call, 1, 1), samples = signal->shape.at[1], length = samples;
  if (ey_onnx_optional(call, 3)) length = ey_onnx_size(call, 3, 1);
  if (window) {
    ey_index_t own = ey_onnx_ranked_input(call, 2, 1, 1)->shape.at[0];
    length = ey_onnx_optional(call, 3)
                 ? ey_require_equal(graph, own, length, "the window is not as long as a frame")
                 : own;
  }
  ey_require_at_most(graph, length, samples, "a frame is longer than the signal");
  ey_index_t hops = ey_index_div(graph, ey_index_sub(graph, samples, length), hop);
  ey_indices_t shape = EY_INDICES(signal->shape.at[0],
                                  ey_index_positive_part(graph, ey_index_offset(graph, hops, 1)),
                                  length, signal->shape.at[2]);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_index_t time = ey_index_add(graph, ey_index_mul(graph, axes.at[1], hop), axes.at[2]);
  ey_expr_t sample = ey_load(graph, signal, EY_INDICES(axes.at[0], time, axes.at[3]));
  ey_node_t *frames = ey_compute(graph, shape, ey_widen(graph, sample));
  if (window) frames = ey_apply_onto(graph, EY_OP_mul, frames, ey_along_axis(graph, window, 2, 4));
  return ey_convert(graph, spectrum(graph, frames, false, ey_onnx_int(call, "onesided", 1)),
                    input->dtype);
}

enum { HANN, HAMMING, BLACKMAN };

static ey_node_t *import_window(ey_graph_t *graph, ey_onnx_call_t *call) {
  static const double cosine_terms[][3] = {
      [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
  const double *terms = cosine_terms[call->variant];
  double stated[3] = {0};
  if (call->variant == HAMMING && call->opset >= 29) {
    stated[0] = ey_onnx_float(call, "alpha", 0.54);
    stated[1] = -ey_onnx_float(call, "beta", 0.46);
    terms = stated;
  }
  ey_indices_t shape = EY_INDICES(ey_onnx_size(call, 0, 0));
  ey_index_t period = ey_index_offset(graph, shape.at[0], -!ey_onnx_int(call, "periodic", 1));
  ey_expr_t turns = ey_div(graph, ey_index_as(graph, ey_axes(graph, shape).at[0], EY_F64),
                           ey_index_as(graph, period, EY_F64));
  ey_expr_t sum = ey_number(graph, turns, terms[0]);
  for (int i = 1; i < 3 && terms[i] != 0; i++) {
    ey_expr_t cosine = ey_unary(graph, EY_OP_cos, ey_times(graph, turns, 2 * M_PI * i));
    sum = ey_add(graph, sum, ey_times(graph, cosine, terms[i]));
  }
  return ey_compute(graph, shape,
                    ey_cast(graph, sum, ey_onnx_type(call, "output_datatype", EY_F32)));
}

// The mel scale is a multiple of this, and only its proportions matter.
static ey_expr_t pitch(ey_graph_t *graph, ey_expr_t hertz) {
  return ey_unary(graph, EY_OP_log1p, ey_times(graph, hertz, 1.0 / 700));
}

// The spectrum's bin at each corner of the triangles.
static ey_node_t *mel_corners(ey_graph_t *graph, ey_onnx_call_t *call, ey_index_t count) {
  ey_indices_t shape = EY_INDICES(ey_index_offset(graph, count, 2));
  ey_expr_t low = pitch(graph, ey_onnx_scalar(call, 3, EY_F64, 0));
  ey_expr_t range = ey_sub(graph, pitch(graph, ey_onnx_scalar(call, 4, EY_F64, 0)), low);
  ey_expr_t fraction = ey_div(graph, ey_index_as(graph, ey_axes(graph, shape).at[0], EY_F64),
                              ey_index_as(graph, shape.at[0], EY_F64));
  ey_expr_t hertz = ey_times(
      graph, ey_unary(graph, EY_OP_expm1, ey_add(graph, low, ey_mul(graph, fraction, range))), 700);
  ey_expr_t bin = ey_mul(graph, ey_plus(graph, ey_onnx_scalar(call, 1, EY_F64, 0), 1), hertz);
  bin = ey_div(graph, bin, ey_onnx_scalar(call, 2, EY_F64, 1));
  return ey_compute(graph, shape, ey_unary(graph, EY_OP_floor, bin));
}

static ey_node_t *import_mel_weight_matrix(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_index_t count = ey_onnx_size(call, 0, 0);
  ey_index_t middle = ey_index_div(graph, ey_onnx_size(call, 1, 0), ey_int(graph, 2));
  ey_indices_t shape = EY_INDICES(ey_index_offset(graph, middle, 1), count);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_node_t *corners = mel_corners(graph, call, count);
  ey_expr_t corner[3], bin = ey_index_as(graph, axes.at[0], EY_F64);
  for (int i = 0; i < 3; i++)
    corner[i] = ey_load(graph, corners, EY_INDICES(ey_index_offset(graph, axes.at[1], i)));
  ey_expr_t foot = ey_select(graph, ey_lt(graph, bin, corner[1]), corner[0], corner[2]);
  ey_expr_t slope = ey_div(graph, ey_sub(graph, bin, foot), ey_sub(graph, corner[1], foot));
  ey_expr_t is_covered = ey_and(graph, ey_lt(graph, corner[0], bin), ey_lt(graph, bin, corner[2]));
  ey_expr_t weight = ey_select(graph, ey_eq(graph, bin, corner[1]), ey_number(graph, bin, 1),
                               ey_select(graph, is_covered, slope, ey_number(graph, bin, 0)));
  return ey_compute(graph, shape,
                    ey_cast(graph, weight, ey_onnx_type(call, "output_datatype", EY_F32)));
}

const ey_onnx_operator_t ey_onnx_signal_operators[] = {
    {"BlackmanWindow", import_window, BLACKMAN},
    {"DFT", import_dft},
    {"HammingWindow", import_window, HAMMING},
    {"HannWindow", import_window, HANN},
    {"MelWeightMatrix", import_mel_weight_matrix},
    {"STFT", import_stft},
    {0},
};
