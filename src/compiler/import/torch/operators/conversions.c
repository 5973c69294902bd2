// Copies, changes of element type, and the parts of complex tensors.
#include "compiler/import/torch/operators/operators.h"

static ey_node_t *import_identity(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  return ey_aten_self(call);
}

static ey_node_t *converted(ey_aten_call_t *call, const char *name) {
  ey_node_t *x = call->dtype == EY_BOOL ? ey_aten_real(call, name) : ey_aten_tensor(call, name);
  // PyTorch takes a negative float to a byte by way of i64, so it wraps.
  if (ey_dtype_is_float(x->dtype) && call->dtype == EY_U8) x = ey_convert(call->graph, x, EY_I64);
  ey_node_t *y = ey_convert(call->graph, x, call->dtype);
  if (y != x && y->dtype == EY_F16) y->is_explicit_cast = true;
  return y;
}

static ey_node_t *import_cast(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  return converted(call, "self");
}

static ey_node_t *import_copy(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_indices_t shape = ey_aten_self(call)->shape;
  ey_node_t *source = converted(call, "src");
  int extra = EY_MAX(ey_rank_of(source) - shape.count, 0);
  return ey_broadcast_to(graph, ey_squeeze(graph, source, ey_axis_range(0, extra)), shape);
}

// Between types of two widths, the last axis grows or shrinks, with the low bytes first.
static ey_node_t *import_reinterpret(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  if (x->dtype == EY_BOOL) x = ey_convert(graph, x, EY_U8);
  ey_dtype_t dtype = call->dtype == EY_BOOL ? EY_U8 : call->dtype;
  int last = ey_rank_of(x) - 1;
  ey_index_t bits = ey_index_scale(graph, x->shape.at[last], ey_dtype_bits(x->dtype));
  ey_index_t size = ey_exact_quotient(graph, bits, ey_int(graph, ey_dtype_bits(dtype)),
                                      "the last dimension does not fill whole elements");
  return ey_reshape(graph, ey_reinterpret(graph, x, dtype), ey_indices_with(x->shape, last, size));
}

static ey_complex_t both_parts(ey_aten_call_t *call) {
  return ey_aten_read(call->graph, ey_aten_value(call, "self"));
}

static ey_node_t *imaginary_part(ey_graph_t *graph, ey_complex_t x) {
  return x.imaginary ? x.imaginary : ey_zeros(graph, x.real->dtype, x.real->shape);
}

static ey_node_t *import_imaginary(ey_graph_t *graph, ey_aten_call_t *call) {
  return imaginary_part(graph, both_parts(call));
}

static ey_node_t *import_as_real(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_interleave(graph, both_parts(call));
}

static ey_node_t *import_as_complex(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_aten_give_complex(call, ey_separate(graph, ey_aten_real(call, "self"), true));
}

static ey_node_t *import_conjugate(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  return call->is_imaginary ? ey_apply_unary(graph, EY_OP_neg, x) : x;
}

static ey_node_t *import_conjugate_view(ey_graph_t *graph, ey_aten_call_t *call) {
  if (call->is_imaginary) ey_aten_forbid_writes(call, "self");
  return import_conjugate(graph, call);
}

static ey_node_t *import_complex(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *real = ey_aten_real(call, "real"), *imaginary = ey_aten_real(call, "imag");
  return ey_broadcast_to(graph, call->is_imaginary ? imaginary : real,
                         ey_broadcast_shapes(graph, real->shape, imaginary->shape));
}

static ey_node_t *import_polar(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_op_t op = call->is_imaginary ? EY_OP_sin : EY_OP_cos;
  return ey_apply_binary(graph, EY_OP_mul, ey_aten_real(call, "abs"),
                         ey_apply_unary(graph, op, ey_aten_real(call, "angle")));
}

static ey_node_t *import_angle(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_complex_t x = both_parts(call);
  if (x.imaginary) return ey_apply_binary(graph, EY_OP_atan2, x.imaginary, x.real);
  ey_expr_t value = ey_cast(graph, ey_each(graph, x.real), call->dtype);
  ey_expr_t angle =
      ey_times(graph, ey_cast(graph, ey_is_negative(graph, value), call->dtype), M_PI);
  return ey_compute(graph, x.real->shape, ey_select(graph, ey_is_nan(graph, value), value, angle));
}

enum { KEEPS = EY_ATEN_MAY_KEEP | EY_ATEN_PARTWISE, PARTS = EY_ATEN_VIEW | EY_ATEN_COMPLEX };

const ey_aten_row_t ey_aten_conversions_rows[] = {
    {"alias detach lift_fresh positive prims::view_of", "self", import_identity,
     EY_ATEN_VIEW | EY_ATEN_PARTWISE},
    {"contiguous resolve_conj resolve_neg", "self", import_identity, KEEPS},
    {"clone", "self", import_identity, EY_ATEN_PARTWISE},
    {"_to_copy prims::convert_element_type", "self", import_cast, EY_ATEN_PARTWISE},
    {"to.dtype", "self dtype non_blocking=0 copy=0", import_cast, KEEPS},
    {"to.other", "self other non_blocking=0 copy=0", import_cast, KEEPS},
    {"to.device", "self device dtype non_blocking=0 copy=0", import_cast, KEEPS},
    {"to.dtype_layout", "self dtype layout device pin_memory non_blocking=0 copy=0", import_cast,
     KEEPS},
    {"type_as", "self other", import_cast, KEEPS},
    {"copy", "self src", import_copy, EY_ATEN_PARTWISE},
    {"view.dtype", "self", import_reinterpret, EY_ATEN_VIEW},
    {"real", "self", import_identity, PARTS},
    {"imag", "self", import_imaginary, PARTS},
    {"view_as_real", "self", import_as_real, PARTS},
    {"view_as_complex", "self", import_as_complex, PARTS},
    {"conj _conj", "self", import_conjugate_view, EY_ATEN_VIEW | EY_ATEN_PARTWISE},
    {"conj_physical _conj_physical", "self", import_conjugate, EY_ATEN_PARTWISE},
    {"complex", "real imag", import_complex, EY_ATEN_PARTWISE},
    {"polar", "abs angle", import_polar, EY_ATEN_PARTWISE},
    {"angle", "self", import_angle, EY_ATEN_COMPLEX},
    {0},
};
