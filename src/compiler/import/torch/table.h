// The one table of ATen operators, which .pt2 files and the torch dialect share.
//
// Every format states the element type of each result. So no row works out PyTorch's type
// promotion or reads a `dtype` argument: it computes in the stated type, or is converted to it.
#pragma once

#include "compiler/import/refusals.h"
#include "compiler/import/torch/values.h"
#include "compiler/ops/random.h"
#include "compiler/options/options.h"

enum {
  // The results share the memory of the first argument: always, if the strides allow it, or only if
  // the call changes nothing.
  EY_ATEN_VIEW = 1,
  EY_ATEN_RESHAPE = 2,
  EY_ATEN_MAY_KEEP = 4,
  // Complex tensors: the rule runs once for each part, or it reads both itself.
  EY_ATEN_PARTWISE = 8,
  EY_ATEN_COMPLEX = 16,
  // Elementwise operands are promoted to one another's type, or to bool, and not to the result's.
  EY_ATEN_PROMOTES = 32,
  EY_ATEN_LOGICAL = 64,
  EY_ATEN_DIVIDES = 128,  // by the second operand, so an integer zero there fails the call
};

// Gives one part of an element, from the elements of all parameters. One that is absent is NULL.
typedef ey_expr_t (*ey_aten_formula_t)(ey_graph_t *graph, const ey_expr_t *x);

typedef struct {
  // Overloads, with spaces between. Each is in `aten` unless it is written as `namespace::name`. It
  // also stands for its form that works in place, such as `add_.Tensor`, and a view's for its copy.
  const char *names;
  // The first parameters of PyTorch's schema, in order, with any default that is not None.
  const char *parameters;
  // Returns the first result, or NULL if it has given them all with ey_aten_give.
  ey_node_t *(*import)(ey_graph_t *graph, ey_aten_call_t *call);
  int flags, variant;
  // An elementwise operator has one of these in place of `import`.
  ey_op_t op;
  ey_expr_t (*unary)(ey_graph_t *graph, ey_expr_t x);
  ey_aten_formula_t formula;
} ey_aten_row_t;

typedef struct {
  const char *name;  // such as "aten.add_.Tensor", with no ".default"
  const ey_aten_row_t *row;
  ey_strings_t parameters, defaults;
  bool writes, copies;
} ey_aten_operator_t;

// What all the calls of one model share.
typedef struct ey_aten_table {
  ey_graph_t *graph;
  const ey_options_t *options;
  ey_generator_t generator;
  bool has_wrong_shapes;  // PyTorch has traced a result with the wrong shape, and so what follows
  ey_map_t by_name;
  EY_LIST(const ey_aten_operator_t *) operators;
} ey_aten_table_t;

ey_aten_table_t *ey_aten_table(ey_graph_t *graph, const ey_options_t *options);
// NULL if there is none.
const ey_aten_operator_t *ey_aten_find(const ey_aten_table_t *table, const char *name);

// Ends the error that lists the operators which the table lacks.
#define EY_ATEN_ADVICE \
  "\nUnless the program is already decomposed, its run_decompositions() may rewrite them"
