// Fourier transforms.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/fourier.h"

enum { UNSCALED, BY_ROOT, BY_LENGTH };

// Along the last axis. The shared inverse has already divided by the length.
static ey_complex_t transform(ey_graph_t *graph, ey_complex_t x, bool is_inverse, int64_t scaling) {
  ey_complex_t y = ey_fourier_transform(graph, x, is_inverse);
  double power = is_inverse - (scaling == BY_LENGTH ? 1 : scaling == BY_ROOT ? 0.5 : 0);
  if (power == 0) return y;
  ey_expr_t length = ey_index_as(graph, y.real->shape.at[ey_rank_of(y.real) - 1], y.real->dtype);
  ey_node_t *scale = ey_scalar(graph, ey_power(graph, length, ey_number(graph, length, power)));
  return (ey_complex_t){ey_apply_onto(graph, EY_OP_mul, y.real, scale),
                        ey_apply_onto(graph, EY_OP_mul, y.imaginary, scale)};
}

static ey_complex_t signal_of(ey_aten_call_t *call) {
  ey_complex_t x = ey_aten_read(call->graph, ey_aten_value(call, "self"));
  if (x.real->dtype != EY_F32 && x.real->dtype != EY_F64)
    ey_fail(call->graph, EY_UNIMPLEMENTED, "only f32 and f64 can be transformed");
  return x;
}

// The last dimension named is the one that a real signal's spectrum has half of.
static ey_node_t *import_transform(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_complex_t x = signal_of(call);
  int last = ey_rank_of(x.real) - 1;
  ey_ints_t axes = ey_aten_axes(call, "dim", last + 1);
  bool is_to_real = ey_aten_has(call, "last_dim_size");
  bool is_inverse = is_to_real || (ey_aten_has(call, "forward") && !ey_aten_flag(call, "forward"));
  for (int i = 0; i < axes.count; i++) {
    bool is_halved = i == axes.count - 1;
    x = ey_move_complex_axis(graph, x, (int)axes.at[i], last);
    if (is_halved && is_to_real)
      x = ey_mirror_spectrum(graph, x, ey_aten_extent(graph, ey_aten_size(call, "last_dim_size")));
    x = transform(graph, x, is_inverse, ey_aten_int(call, "normalization"));
    if (is_halved && ey_aten_flag(call, "onesided")) x = ey_half_spectrum(graph, x);
    x = ey_move_complex_axis(graph, x, last, (int)axes.at[i]);
  }
  return is_to_real ? x.real : ey_aten_give_complex(call, x);
}

// The window, of ones by default, lies in the middle of a frame.
static ey_node_t *frame_window(ey_graph_t *graph, ey_aten_call_t *call, ey_index_t size,
                               ey_dtype_t dtype) {
  ey_node_t *window = ey_aten_has(call, "window") ? ey_aten_real(call, "window") : NULL;
  if (!window) {
    ey_indices_t shape = ey_aten_has(call, "win_length") ? ey_aten_per_axis(call, "win_length", 1)
                                                         : EY_INDICES(size);
    window = ey_compute(graph, shape, ey_float(graph, dtype, 1));
  }
  ey_require_rank(graph, window, 1, 1, "the window");
  ey_index_t spare = ey_aten_extent(graph, ey_index_sub(graph, size, window->shape.at[0]));
  ey_index_t before = ey_index_div(graph, spare, ey_int(graph, 2));
  return ey_pad(graph, window, EY_INDICES(before), EY_INDICES(ey_index_sub(graph, spare, before)),
                NULL);
}

static ey_node_t *import_short_time(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = signal_of(call).real;
  ey_require_rank(graph, ey_aten_real(call, "self"), 1, 2, "the signal");
  if (ey_aten_flag(call, "align_to_window"))
    ey_fail(graph, EY_UNIMPLEMENTED, "align_to_window is not supported");
  ey_index_t size = ey_aten_per_axis(call, "n_fft", 1).at[0];
  int64_t hop = ey_aten_has(call, "hop_length") ? ey_aten_int(call, "hop_length")
                                                : ey_aten_int(call, "n_fft") / 4;
  int rank = ey_rank_of(x);
  ey_node_t *frames =
      ey_apply_onto(graph, EY_OP_mul, ey_unfold(graph, x, rank - 1, size, EY_MAX(hop, 1)),
                    frame_window(graph, call, size, x->dtype));
  ey_complex_t y = transform(graph, (ey_complex_t){frames}, false,
                             ey_aten_flag(call, "normalized") ? BY_ROOT : UNSCALED);
  if (ey_aten_flag(call, "onesided")) y = ey_half_spectrum(graph, y);
  y = ey_move_complex_axis(graph, y, rank, rank - 1);
  return ey_aten_flag(call, "return_complex") ? ey_aten_give_complex(call, y)
                                              : ey_interleave(graph, y);
}

const ey_aten_row_t ey_aten_signals_rows[] = {
    {"_fft_r2c", "self dim normalization onesided", import_transform, EY_ATEN_COMPLEX},
    {"_fft_c2c", "self dim normalization forward", import_transform, EY_ATEN_COMPLEX},
    {"_fft_c2r", "self dim normalization last_dim_size", import_transform, EY_ATEN_COMPLEX},
    {"stft",
     "self n_fft hop_length win_length window normalized=0 onesided=1 return_complex "
     "align_to_window",
     import_short_time, EY_ATEN_COMPLEX},
    {0},
};
