// Applies a formula to each element of operands that broadcast, in the type that PyTorch would use.
#include "base/text.h"
#include "compiler/import/torch/operators/operators.h"

enum { MOST_OPERANDS = 5 };

static int category_of(ey_dtype_t dtype) { return ey_dtype_is_float(dtype) ? 2 : dtype != EY_BOOL; }

// Within a category, tensors with dimensions decide the type, then other tensors, then numbers.
static int priority_of(const ey_aten_value_t *value) {
  return value->kind == EY_ATEN_NUMBER ? 0 : 1 + (ey_rank_of(value->tensor.real) > 0);
}

ey_dtype_t ey_aten_promoted_dtype(const ey_aten_value_t *x, const ey_aten_value_t *y) {
  ey_dtype_t first = x->tensor.real->dtype, second = y->tensor.real->dtype;
  if (category_of(first) != category_of(second)) {
    const ey_aten_value_t *higher = category_of(first) > category_of(second) ? x : y;
    bool is_python_float = priority_of(x) + priority_of(y) && !priority_of(higher) &&
                           higher->tensor.real->dtype == EY_F64;
    return is_python_float ? EY_F32 : higher->tensor.real->dtype;
  }
  if (priority_of(x) != priority_of(y)) return priority_of(x) > priority_of(y) ? first : second;
  ey_dtype_t wider = ey_dtype_bits(first) >= ey_dtype_bits(second) ? first : second;
  if (first == second || ey_dtype_bits(first) != ey_dtype_bits(second)) return wider;
  return ey_dtype_is_float(first) ? EY_F32 : EY_I64;
}

static ey_dtype_t operand_dtype(const ey_aten_call_t *call, ey_aten_value_t *const *operands) {
  int flags = call->callee->row->flags;
  if (flags & EY_ATEN_LOGICAL) return EY_BOOL;
  if (!(flags & EY_ATEN_PROMOTES)) return call->dtype;
  return operands[1] ? ey_aten_promoted_dtype(operands[0], operands[1])
                     : operands[0]->tensor.real->dtype;
}

static ey_number_t element_of(ey_aten_call_t *call, ey_aten_value_t *operand, ey_indices_t shape,
                              ey_dtype_t dtype) {
  ey_graph_t *graph = call->graph;
  ey_number_t x = {ey_each_in(graph, ey_aten_part(call, operand), shape)};
  if (operand->tensor.imaginary) x.imaginary = ey_each_in(graph, operand->tensor.imaginary, shape);
  // A comparison rounds a number to the tensor's type first, and arithmetic does not.
  if (call->callee->row->flags & EY_ATEN_PROMOTES) x = ey_number_as(graph, x, dtype, x.imaginary);
  return ey_number_as(graph, x, ey_working_dtype(dtype), x.imaginary);
}

// A third operand is the `alpha` of a sum, which scales the second.
static ey_number_t apply_op(ey_graph_t *graph, ey_op_t op, ey_number_t *x) {
  if (!x[1].real) return ey_number_unary(graph, op, x[0]);
  ey_dtype_t dtype = x[0].real->dtype;
  bool is_complex = x[0].imaginary || x[1].imaginary || x[2].imaginary;
  ey_op_t product = dtype == EY_BOOL ? EY_OP_and : EY_OP_mul;
  if (dtype == EY_BOOL && op == EY_OP_add) op = EY_OP_or;
  if (op == EY_OP_mul) op = product;
  bool is_scaled = x[2].real && (x[2].imaginary || x[2].real != ey_number(graph, x[2].real, 1));
  for (int i = 0; i < 2 + is_scaled; i++) x[i] = ey_number_as(graph, x[i], dtype, is_complex);
  if (is_scaled) x[1] = ey_number_binary(graph, product, x[1], x[2]);
  return ey_number_binary(graph, op, x[0], x[1]);
}

static bool may_be_none(ey_graph_t *graph, const char *name) {
  return ey_position_of(ey_split(graph->arena, "min max eps", ' '), name) >= 0;
}

ey_node_t *ey_aten_map(ey_aten_call_t *call, ey_aten_formula_t formula) {
  ey_graph_t *graph = call->graph;
  const ey_aten_row_t *row = call->callee->row;
  ey_strings_t names = call->callee->parameters;
  ey_aten_value_t *operands[MOST_OPERANDS] = {0};
  ey_indices_t shape = {0};
  for (int i = 0; i < names.count; i++) {
    const char *name = names.items[i];
    // A rule with a formula of its own has read its last parameter, which chose the formula.
    if ((formula && i == names.count - 1) || (!ey_aten_has(call, name) && may_be_none(graph, name)))
      continue;
    operands[i] = ey_aten_value(call, name);
    shape = ey_broadcast_shapes(graph, shape, ey_aten_part(call, operands[i])->shape);
  }
  ey_dtype_t dtype = operand_dtype(call, operands);
  ey_number_t numbers[MOST_OPERANDS] = {0};
  ey_expr_t reals[MOST_OPERANDS] = {0};
  for (int i = 0; i < names.count; i++) {
    if (operands[i]) numbers[i] = element_of(call, operands[i], shape, dtype);
    reals[i] = numbers[i].real;
  }
  if (row->flags & EY_ATEN_DIVIDES && ey_dtype_is_integer(dtype) &&
      operands[1]->kind == EY_ATEN_TENSOR)
    ey_check(graph, shape, ey_cast(graph, reals[1], EY_BOOL), "an integer is divided by zero");
  if (!formula) formula = row->formula;
  ey_number_t y = formula      ? ey_real(formula(graph, reals))
                  : row->unary ? ey_real(row->unary(graph, reals[0]))
                               : apply_op(graph, row->op, numbers);
  y = ey_number_as(graph, y, call->dtype, y.imaginary);
  return ey_aten_give_complex(call, ey_compute_complex(graph, shape, y));
}
