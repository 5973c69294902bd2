// One call of an ATen operator: how a reader makes it, and how a rule reads its arguments.
#pragma once

#include "compiler/import/torch/table.h"

typedef EY_LIST(ey_aten_type_t) ey_aten_types_t;

struct ey_aten_call {
  ey_graph_t *graph;
  ey_aten_table_t *table;
  const ey_aten_operator_t *callee;
  ey_aten_value_t **arguments;  // one for each parameter of the row; NULL if it is not given
  ey_aten_types_t declared;     // of the results, with lists laid out flat; it may be empty
  int variant;                  // the row's
  ey_dtype_t dtype;             // of the first result, or of its parts
  bool is_imaginary;            // a partwise rule is working on the imaginary parts
  ey_aten_values_t results;
};

// apply.c
ey_aten_call_t *ey_aten_begin(ey_aten_table_t *table, const ey_aten_operator_t *callee);
// Passes an argument by position or, if that is negative, by name.
void ey_aten_pass(ey_aten_call_t *call, int position, const char *name, ey_aten_value_t *value);
// Gives at least as many results as are declared.
ey_aten_values_t ey_aten_apply(ey_aten_call_t *call);
// One result of a view's call, if its first argument held `base`.
ey_complex_t ey_aten_repeat(const ey_aten_call_t *call, ey_complex_t base, int position);
// Converts a tensor to the declared type, and requires it to have the declared sizes.
ey_complex_t ey_aten_conform(ey_graph_t *graph, ey_complex_t tensor, const ey_aten_type_t *type);

// call.c. An argument that is None, or is not given, has the row's default. If there is none, or
// the row has no such parameter, it is absent. Most of these fail for one that is absent.
ey_aten_value_t *ey_aten_optional_value(ey_aten_call_t *call, const char *name);
ey_aten_value_t *ey_aten_value(ey_aten_call_t *call, const char *name);
static inline bool ey_aten_has(ey_aten_call_t *call, const char *name) {
  return ey_aten_optional_value(call, name);
}
// The items of a list. Any other value is a list of one, and an absent one has none.
ey_aten_values_t ey_aten_list(ey_aten_call_t *call, const char *name);

// A tensor or a number; in a partwise rule, the part that it is working on.
ey_node_t *ey_aten_part(ey_aten_call_t *call, ey_aten_value_t *value);
ey_node_t *ey_aten_tensor(ey_aten_call_t *call, const char *name);
ey_node_t *ey_aten_optional(ey_aten_call_t *call, const char *name);
// The first argument.
ey_node_t *ey_aten_self(ey_aten_call_t *call);
// The same, as a vector if it has rank 0, since PyTorch lets a scalar have a dimension 0 or -1.
ey_node_t *ey_aten_self_with_axis(ey_aten_call_t *call);
// A mask or a tensor of positions, which has no parts.
ey_node_t *ey_aten_real(ey_aten_call_t *call, const char *name);
// A number, or the only element of a tensor.
ey_expr_t ey_aten_scalar(ey_aten_call_t *call, const char *name, ey_dtype_t dtype);
ey_expr_t ey_aten_scalar_or(ey_aten_call_t *call, const char *name, ey_dtype_t dtype,
                            double fallback);

// These must be known while compiling. An absent flag is false.
double ey_aten_float_of(ey_graph_t *graph, ey_aten_value_t *value, const char *name);
double ey_aten_float(ey_aten_call_t *call, const char *name);
int64_t ey_aten_int(ey_aten_call_t *call, const char *name);
bool ey_aten_flag(ey_aten_call_t *call, const char *name);
ey_ints_t ey_aten_ints(ey_aten_call_t *call, const char *name);
// The position of a string among `choices`, which bars separate. An absent one is the first.
int ey_aten_choice(ey_aten_call_t *call, const char *name, const char *choices);

// A dimension, which may count from the end, as an axis.
int ey_aten_axis(ey_aten_call_t *call, const char *name, int rank);
ey_ints_t ey_aten_axes(ey_aten_call_t *call, const char *name, int rank);

// These may depend on the inputs. The sizes of a shape are required not to be negative.
ey_index_t ey_aten_size(ey_aten_call_t *call, const char *name);
ey_indices_t ey_aten_sizes(ey_aten_call_t *call, const char *name);
ey_index_t ey_aten_extent(ey_graph_t *graph, ey_index_t size);
ey_indices_t ey_aten_shape(ey_aten_call_t *call, const char *name);
// One size for each of `count` axes, where a single one serves them all.
ey_indices_t ey_aten_per_axis(ey_aten_call_t *call, const char *name, int count);
// The declared size of the first result along an axis, or NULL.
ey_index_t ey_aten_declared_size(const ey_aten_call_t *call, int axis);

// Adds a result, which follows the one that the rule returns.
void ey_aten_give(ey_aten_call_t *call, ey_node_t *tensor);
// Says that the results so far are views of the argument, or of its items. None may be written to.
void ey_aten_forbid_writes(ey_aten_call_t *call, const char *name);
// Returns NULL, for the rule to return.
ey_node_t *ey_aten_give_complex(ey_aten_call_t *call, ey_complex_t tensor);
