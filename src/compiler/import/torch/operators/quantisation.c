// The operators that PyTorch's export-based quantisation leaves around each layer.
#include "compiler/ops/quantisation.h"

#include "compiler/import/torch/operators/operators.h"

static ey_quantisation_t quantisation_of(ey_aten_call_t *call, const ey_node_t *x,
                                         ey_dtype_t stored) {
  ey_graph_t *graph = call->graph;
  ey_node_t *zero_point = ey_aten_optional(call, "zero_point");
  return (ey_quantisation_t){
      ey_convert(graph, ey_aten_tensor(call, "scale"), EY_F32),
      zero_point ? ey_convert(graph, zero_point, stored) : NULL,
      ey_aten_has(call, "axis") ? ey_aten_axis(call, "axis", ey_rank_of(x)) : 0};
}

static ey_node_t *import_dequantise(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  return ey_dequantise(graph, x, quantisation_of(call, x, x->dtype));
}

// PyTorch multiplies by the reciprocal of the scale, which can round a tie another way.
static ey_node_t *import_quantise(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_widened(graph, ey_aten_self(call)), *scale = ey_aten_tensor(call, "scale");
  ey_quantisation_t quantisation = quantisation_of(call, x, call->dtype);
  scale = ey_apply(graph, ey_reciprocal, scale);
  if (ey_aten_has(call, "axis"))
    scale = ey_along_axis(graph, scale, quantisation.axis, ey_rank_of(x));
  quantisation.scale = NULL;
  ey_node_t *y = ey_quantise(graph, ey_apply_onto(graph, EY_OP_mul, x, scale), quantisation,
                             call->dtype, true);
  ey_expr_t least = ey_aten_scalar(call, "quant_min", y->dtype),
            most = ey_aten_scalar(call, "quant_max", y->dtype);
  bool is_whole_range = least == ey_identity(graph, EY_OP_max, y->dtype) &&
                        most == ey_identity(graph, EY_OP_min, y->dtype);
  return is_whole_range
             ? y
             : ey_compute(graph, y->shape, ey_clamp(graph, ey_each(graph, y), least, most));
}

#define OVERLOADS(name)                                        \
  "quantized_decomposed::" name " quantized_decomposed::" name \
  ".tensor quantized_decomposed::" name ".tensor2"
#define RANGE " quant_min quant_max dtype out_dtype"

const ey_aten_row_t ey_aten_quantisation_rows[] = {
    {OVERLOADS("quantize_per_tensor"), "input scale zero_point" RANGE, import_quantise},
    {OVERLOADS("dequantize_per_tensor"), "input scale zero_point" RANGE, import_dequantise},
    {"quantized_decomposed::quantize_per_channel", "input scale zero_point axis" RANGE,
     import_quantise},
    {"quantized_decomposed::dequantize_per_channel", "input scale zero_point axis" RANGE,
     import_dequantise},
    {0},
};
