// Between tensors and Python's numbers, and the assertions that an export leaves about them.
#include "compiler/fold/evaluate.h"
#include "compiler/import/torch/operators/operators.h"

static ey_node_t *of_size(ey_graph_t *graph, ey_index_t size) {
  return ey_scalar(graph, ey_from_index(graph, size));
}

static ey_node_t *import_size(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  return of_size(graph, x->shape.at[ey_aten_axis(call, "dim", ey_rank_of(x))]);
}

static ey_node_t *import_count(ey_graph_t *graph, ey_aten_call_t *call) {
  return of_size(graph, ey_product(graph, ey_aten_self(call)->shape));
}

static ey_node_t *import_rank(ey_graph_t *graph, ey_aten_call_t *call) {
  return of_size(graph, ey_int(graph, ey_rank_of(ey_aten_self(call))));
}

static ey_node_t *import_sum(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_aten_values_t terms = ey_aten_list(call, "args");
  ey_index_t sum = ey_int(graph, 0);
  for (int i = 0; i < terms.count; i++)
    sum = ey_index_add(graph, sum, ey_aten_size_of(graph, terms.items[i]));
  return of_size(graph, sum);
}

static ey_node_t *import_item(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_scalar(graph, ey_only_element(graph, ey_aten_self(call)));
}

// A .pt2 file gives the formula for each of these, and its reader then does not ask.
static ey_node_t *import_layout_fact(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)call;
  ey_fail(graph, EY_UNIMPLEMENTED, "the file does not say how the tensor is laid out");
}

static ey_node_t *import_assertion(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *holds = ey_convert(graph, ey_aten_self(call), EY_BOOL);
  const ey_aten_value_t *text = ey_aten_optional_value(call, "assert_msg");
  const char *message = text && text->kind == EY_ATEN_TEXT ? text->text : "an assertion failed";
  ey_index_t known = ey_is_single(holds) ? ey_try_size_at(graph, holds, 0) : NULL;
  if (known && known->high > 0)
    ey_require_equal(graph, known, ey_int(graph, 1), message);
  else
    ey_check(graph, holds->shape, ey_each(graph, holds), message);
  return NULL;
}

static ey_node_t *import_range(ey_graph_t *graph, ey_aten_call_t *call) {
  static const char message[] = "a size is outside the range that the model allows";
  ey_index_t size = ey_aten_size(call, "size");
  if (ey_aten_has(call, "min")) ey_require_at_most(graph, ey_aten_size(call, "min"), size, message);
  if (ey_aten_has(call, "max")) ey_require_at_most(graph, size, ey_aten_size(call, "max"), message);
  return NULL;
}

// Each tensor has already been given the type and the sizes that it was traced with.
static ey_node_t *import_nothing(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  (void)call;
  return NULL;
}

const ey_aten_row_t ey_aten_numbers_rows[] = {
    {"sym_size.int size.int", "self dim", import_size, EY_ATEN_COMPLEX},
    {"sym_numel numel", "self", import_count, EY_ATEN_COMPLEX},
    {"torch::sym_sum", "args", import_sum},
    {"dim", "self", import_rank, EY_ATEN_COMPLEX},
    {"sym_stride.int sym_storage_offset sym_is_contiguous", "self", import_layout_fact},
    {"item _local_scalar_dense is_nonzero scalar_tensor torch::sym_float torch::sym_int "
     "_operator::pos "
     "Int.Tensor Int.float Int.Scalar Int.bool IntImplicit Float.Tensor Float.Scalar FloatImplicit "
     "Bool.Tensor Bool.int Bool.float ScalarImplicit prim::NumToTensor.Scalar",
     "self", import_item, EY_ATEN_PARTWISE},
    {"_assert_scalar _assert_async _assert_async.msg", "self assert_msg", import_assertion},
    {"sym_constrain_range sym_constrain_range_for_size", "size min max", import_range},
    {"_assert_tensor_metadata", "a size stride", import_nothing, EY_ATEN_COMPLEX},
    {0},
};
