// Changes of type and of quantisation.
#include <math.h>

#include "compiler/import/tflite/operators/operators.h"
#include "compiler/import/tflite/requantise.h"

static ey_node_t *import_quantize(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  if (ey_dtype_is_float(x->dtype))
    return ey_tflite_quantise(graph, x, ey_tflite_output_tensor(call, 0));
  return ey_tflite_requantise_input(call, EY_TFLITE_LINEAR);
}

static ey_node_t *import_dequantize(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  if (!ey_dtype_is_float(x->dtype)) x = ey_tflite_dequantised_input(call, 0);
  return ey_convert(graph, x, ey_tflite_output_dtype(call, 0));
}

// Sparse tensors are made dense as they are read.
static ey_node_t *import_densify(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  return ey_tflite_input(call, 0);
}

// The range is moved so that 0 falls on a level.
static ey_node_t *import_fake_quant(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { LEAST, MOST, BITS, IS_NARROW };
  int64_t bits = ey_tflite_count(call, BITS, 0, "the number of bits");
  float least = ey_tflite_float(call, LEAST), most = ey_tflite_float(call, MOST);
  if (bits > 24 || !(least < most))
    ey_fail(graph, EY_INVALID_ARGUMENT, "the range or the number of bits is impossible");
  float steps = (float)((1 << bits) - 1 - (ey_tflite_byte(call, IS_NARROW) != 0));
  float scale = (most - least) / steps, zero = fminf(fmaxf(roundf(-least / scale), 0), steps);
  least = -zero * scale;
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_expr_t y = ey_clamp_between(graph, ey_each(graph, x), least, (steps - zero) * scale);
  y = ey_round_away(graph, ey_times(graph, ey_plus(graph, ey_widen(graph, y), -least), 1 / scale));
  return ey_compute(graph, x->shape, ey_plus(graph, ey_times(graph, y, scale), least));
}

// A float that becomes a narrow integer keeps its low bits.
static ey_node_t *cast_part(ey_graph_t *graph, ey_node_t *x, ey_dtype_t dtype) {
  if (ey_dtype_is_float(x->dtype) && ey_dtype_is_integer(dtype) && ey_dtype_bits(dtype) < 32)
    x = ey_convert(graph, x, EY_I32);
  return ey_convert(graph, x, dtype);
}

static ey_node_t *import_cast(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { INPUT_TYPE, OUTPUT_TYPE };
  ey_tflite_ignore(call, INPUT_TYPE);
  ey_tflite_ignore(call, OUTPUT_TYPE);
  ey_dtype_t dtype = ey_tflite_output_dtype(call, 0);
  ey_node_t *x = ey_tflite_input(call, 0), *imaginary = call->inputs.items[0].imaginary;
  if (!ey_dtype_is_complex(dtype)) return cast_part(graph, x, dtype);
  dtype = ey_part_dtype(dtype);
  call->outputs.items[0] = (ey_tflite_value_t){
      ey_convert(graph, x, dtype),
      imaginary ? ey_convert(graph, imaginary, dtype) : ey_zeros(graph, dtype, x->shape)};
  return NULL;
}

// Narrower elements lie along a last axis, with the lowest bits first.
static ey_node_t *import_bitcast(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_dtype_t dtype = ey_tflite_output_dtype(call, 0);
  if (x->dtype == EY_BOOL) x = ey_convert(graph, x, EY_U8);
  int from = ey_value_bits(x->dtype), to = ey_value_bits(dtype);
  if (EY_MIN(from, to) < 8 || ey_dtype_is_complex(dtype))
    ey_fail(graph, EY_UNIMPLEMENTED, "the bits of %s cannot be cast to %s", ey_dtype_name(x->dtype),
            ey_dtype_name(dtype));
  ey_indices_t shape = x->shape;
  if (from > to) ey_append(graph, &shape, ey_int(graph, from / to));
  if (from < to) {
    ey_require_rank(graph, x, 1, EY_MAX_RANK, "the input");
    ey_require_equal(graph, shape.at[--shape.count], ey_int(graph, to / from),
                     "the last axis does not make one wider element");
  }
  return ey_reshape(graph, ey_reinterpret(graph, x, dtype), shape);
}

const ey_tflite_row_t ey_tflite_conversion_rows[] = {
    {"BITCAST", import_bitcast},
    {"CAST", import_cast, EY_TFLITE_CAST_OPTIONS, .flags = EY_TFLITE_TAKES_COMPLEX},
    {"DENSIFY", import_densify},
    {"DEQUANTIZE", import_dequantize},
    {"FAKE_QUANT", import_fake_quant, EY_TFLITE_FAKE_QUANT_OPTIONS},
    {"QUANTIZE", import_quantize, .flags = EY_TFLITE_ELEMENTWISE},
    {0},
};
