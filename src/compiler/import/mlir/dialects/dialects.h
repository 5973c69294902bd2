// The tables of rules, and what one family of operations borrows from another.
#pragma once

#include "compiler/import/mlir/importer.h"
#include "compiler/ops/slices.h"
#include "compiler/ops/windows.h"

#define EY_MLIR_RULES(name) extern const ey_mlir_rule_t ey_mlir_##name##_rules[];
#include "compiler/import/mlir/dialects/rules.def"
#undef EY_MLIR_RULES

// elementwise.c
void ey_mlir_import_elementwise(ey_mlir_call_t *call);
// An integer's bits, read with or without a sign. Other types stay as they are.
ey_expr_t ey_mlir_with_sign(ey_graph_t *graph, ey_expr_t x, bool is_signed);

// rounding.c. The modes are numbered as in the generic form.
typedef enum {
  EY_MLIR_NEAREST_EVEN,
  EY_MLIR_DOWNWARD,
  EY_MLIR_UPWARD,
  EY_MLIR_TOWARD_ZERO,
  EY_MLIR_NEAREST_AWAY
} ey_mlir_rounding_t;

ey_mlir_rounding_t ey_mlir_rounding(ey_mlir_call_t *call);
ey_expr_t ey_mlir_round_to(ey_graph_t *graph, ey_expr_t x, ey_dtype_t dtype,
                           ey_mlir_rounding_t mode);
// For the modes other than the default. `op` is add, sub, mul or div.
ey_expr_t ey_mlir_rounded_binary(ey_graph_t *graph, ey_op_t op, ey_expr_t x, ey_expr_t y,
                                 ey_mlir_rounding_t mode);
// x * y + z, rounded once. Refuses f64.
ey_expr_t ey_mlir_rounded_fma(ey_graph_t *graph, ey_expr_t x, ey_expr_t y, ey_expr_t z,
                              ey_mlir_rounding_t mode);

ey_expr_t ey_mlir_is_finite(ey_graph_t *graph, ey_expr_t x);

// constants.c. `type` is for an item that has none of its own.
ey_mlir_value_t ey_mlir_constant(ey_mlir_importer_t *importer, const ey_mlir_item_t *item,
                                 const ey_mlir_type_t *type);

// globals.c. Numbers the globals, and adds the function that initialises them.
void ey_mlir_import_globals(ey_mlir_importer_t *importer);

// torch.c
// Fails, naming them all, if the file has operations of the torch dialect that cannot be imported.
void ey_mlir_check_torch_support(ey_mlir_importer_t *importer);
// Imports each of its operations that has no rule of its own.
extern const ey_mlir_rule_t ey_mlir_aten_rule;

// shapes.c. The result's declared sizes, with each dynamic one taken from the list in `operand`.
ey_indices_t ey_mlir_result_shape(ey_mlir_call_t *call, int result, int operand);

// reductions.c
ey_numbers_t ey_mlir_load_all(ey_graph_t *graph, ey_mlir_values_t values, ey_indices_t position);
// Zeros where `guard`, which may be NULL, is false.
ey_numbers_t ey_mlir_load_all_if(ey_graph_t *graph, ey_mlir_values_t values, ey_indices_t position,
                                 ey_expr_t guard);
// The shape that all the values are required to have.
ey_indices_t ey_mlir_common_shape(ey_graph_t *graph, ey_mlir_values_t values);
ey_numbers_t ey_mlir_join(ey_graph_t *graph, ey_numbers_t first, ey_numbers_t second);
ey_numbers_t ey_mlir_accumulators(ey_graph_t *graph, ey_numbers_t initial);
// As ey_fold, but a step that only adds, multiplies or the like becomes an ey_reduce.
ey_numbers_t ey_mlir_fold(ey_graph_t *graph, ey_indices_t axes, ey_numbers_t accumulators,
                          ey_numbers_t initial, ey_numbers_t next);
// What the operation's region does to two numbers of this type; EY_OP_COUNT if it is no one thing,
// or if it asserts anything.
ey_op_t ey_mlir_combiner(ey_mlir_call_t *call, ey_dtype_t dtype);
// Each element combined by the operation's region with the result before it along `axis`.
ey_mlir_values_t ey_mlir_scan(ey_mlir_call_t *call, ey_mlir_values_t values, int axis);
void ey_mlir_reduce_windows(ey_mlir_call_t *call, int count, const ey_window_t *window,
                            ey_indices_t spacing);
// The window of a reduction, from its attributes. `sizes` has one for each axis.
ey_window_t ey_mlir_window(ey_mlir_call_t *call, ey_indices_t sizes, const char *strides,
                           const char *dilations, const char *padding);
// The same value with these axes reversed.
ey_mlir_value_t ey_mlir_reversed(ey_graph_t *graph, ey_mlir_value_t value, ey_axis_mask_t axes);

// indexing.c
// The elements of `value` at the positions `order` along `axis`.
ey_mlir_value_t ey_mlir_reorder(ey_graph_t *graph, ey_mlir_value_t value, ey_node_t *order,
                                int axis);
// The positions that sort `values` by the operation's region, which takes them in pairs.
ey_node_t *ey_mlir_sort_order(ey_mlir_call_t *call, ey_mlir_values_t values, int axis);
void ey_mlir_top_k(ey_mlir_call_t *call, ey_index_t count);
// An integer as a position along an axis of this size.
ey_index_t ey_mlir_position(ey_graph_t *graph, ey_expr_t value, ey_index_t size);

// checks.c. Imports a custom call whose name begins with `check.`.
void ey_mlir_import_check_call(ey_mlir_call_t *call, const char *name);

// linear_algebra.c. Each gives the result for the call's first operands.
typedef struct {
  bool is_left, is_lower, is_transposed, is_conjugated, has_unit_diagonal;
} ey_mlir_triangular_t;

void ey_mlir_solve_triangular(ey_mlir_call_t *call, ey_mlir_triangular_t form);
void ey_mlir_cholesky(ey_mlir_call_t *call, bool is_lower);

// lapack.c. Imports a custom call of LAPACK, or XLA's own of the same meaning. False for any other.
bool ey_mlir_import_lapack(ey_mlir_call_t *call, const char *name);

// collectives.c. This process's number among all that the module is for.
ey_index_t ey_mlir_process(ey_mlir_call_t *call, int64_t process_count);

// tensor.c. The numbers and values in a list such as `[%i, 2]`, as i64.
ey_exprs_t ey_mlir_mixed_list(ey_mlir_call_t *call, const ey_mlir_item_t *list);
// An affine expression of these dimensions and symbols.
ey_index_t ey_mlir_affine(ey_graph_t *graph, const ey_mlir_item_t *expression, ey_indices_t inputs);

// linalg.c. The loops of an operation, with a map from them into each operand.
typedef struct {
  ey_indices_t axes;
  const ey_mlir_item_t **maps;
} ey_mlir_domain_t;

// How many operands are inputs. The rest are outputs.
int ey_mlir_input_count(ey_mlir_call_t *call);
// From the attribute `indexing_maps`.
ey_mlir_domain_t ey_mlir_domain(ey_mlir_call_t *call);
ey_number_t ey_mlir_load_mapped(ey_mlir_call_t *call, const ey_mlir_domain_t *domain, int operand);
// The loops that an operand's map uses.
ey_axis_mask_t ey_mlir_mapped_axes(const ey_mlir_domain_t *domain, int operand);
// Gives the result that replaces an output, whose element `body` is.
void ey_mlir_give_mapped(ey_mlir_call_t *call, const ey_mlir_domain_t *domain, int operand,
                         ey_number_t body);

// custom_calls.c
void ey_mlir_call_host(ey_mlir_call_t *call, const char *name);
void ey_mlir_assert(ey_mlir_call_t *call, const char *message);
