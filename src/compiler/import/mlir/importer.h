// What the dialects share: values, the operation being imported, and ways to run regions.
#pragma once

#include <string.h>

#include "base/text.h"
#include "compiler/fold/evaluate.h"
#include "compiler/graph/print.h"
#include "compiler/graph/rewrite.h"
#include "compiler/import/mlir/syntax/tree.h"
#include "compiler/ops/parts.h"

typedef const struct ey_mlir_value *ey_mlir_value_t;
typedef EY_LIST(ey_mlir_value_t) ey_mlir_values_t;
typedef EY_LIST(ey_number_t) ey_numbers_t;
#define EY_NUMBERS(...) \
  ((ey_numbers_t){(ey_number_t[]){__VA_ARGS__}, EY_COUNT_OF(((ey_number_t[]){__VA_ARGS__}))})

// A tensor, a scalar or, with neither, a tuple. A token is an empty tuple. Inside the body of a
// reduction or the like, a tensor of rank 0 is a scalar too.
struct ey_mlir_value {
  ey_node_t *parts[2];  // the second is NULL unless the tensor is complex
  ey_number_t scalar;
  ey_mlir_values_t elements;
  const ey_mlir_quantisation_t *quantisation;
  const struct ey_mlir_symbol *address;  // a pointer to a global has nothing else
  const char *text;                      // nor has a string of the torch dialect
  bool is_list;
};

// The top-level operations of one module, or of one piece of a split file.
typedef struct {
  const char *name;
  ey_map_t symbols;
  const ey_mlir_operation_t *module;  // may be NULL
  bool has_main;
} ey_mlir_scope_t;

// A function, a global or a mesh.
typedef struct ey_mlir_symbol {
  const char *name;
  const ey_mlir_operation_t *operation;
  ey_mlir_scope_t *scope;
  bool is_active;            // a function that is being inlined
  ey_mlir_value_t constant;  // a global that never changes
  int global;                // or else its number, and the next for an imaginary part
} ey_mlir_symbol_t;

// What must hold wherever a scalar body runs. See assertions.c.
typedef struct {
  ey_expr_t condition;
  const char *message, *location;
} ey_mlir_assertion_t;

typedef EY_LIST(ey_mlir_assertion_t) ey_mlir_assertions_t;

// The scalar body that is being imported.
typedef struct {
  ey_mlir_assertions_t *assertions;
  ey_expr_t is_reached;  // whether the branches around the current operation are taken
} ey_mlir_body_t;

// What a rule has looked up among its operation's attributes. See attributes.c.
typedef struct {
  EY_LIST(const ey_mlir_item_t *) items;
  ey_strings_t words;
} ey_mlir_reads_t;

typedef struct {
  ey_graph_t *graph;
  const ey_options_t *options;
  ey_source_t source;
  bool is_bytecode;  // then `source` is its text, once that is written
  ey_mlir_file_t file;
  ey_map_t rules;
  ey_strings_t rule_names;
  ey_map_t constants;  // items to their values, so that inlining decodes each once
  EY_LIST(ey_mlir_symbol_t *) symbols;
  ey_map_t any_symbols;  // of every scope
  ey_mlir_scope_t *scope;
  int depth;
  ey_mlir_body_t *body;  // NULL outside any scalar body
  int64_t operation_count;
  ey_indices_t loop_position;  // for linalg.index
  struct ey_mlir_grid *grid;   // while the processes of interpreter.run_parallel are imported
  struct ey_aten_table *aten;  // NULL unless the file has ATen operators
  ey_map_t aten_numbers;
} ey_mlir_importer_t;

typedef struct ey_mlir_call {
  ey_mlir_importer_t *importer;
  ey_graph_t *graph;
  const ey_mlir_operation_t *operation;
  const struct ey_mlir_rule *rule;
  ey_mlir_values_t operands, results;
  ey_mlir_reads_t *reads;
  ey_mlir_assertions_t *assertions;  // of its bodies, and not yet checked
} ey_mlir_call_t;

enum {
  EY_MLIR_PARTWISE = 1,         // applies to each part of complex operands in turn
  EY_MLIR_BILINEAR = 2,         // a product of its first two operands, which may be complex
  EY_MLIR_KEEPS_QUANTISED = 4,  // other rules see real numbers, and their results are quantised
  EY_MLIR_UNTYPED = 8,          // the types written are not those of the results
  EY_MLIR_UNSIGNED = 16,        // a formula that reads integers as unsigned
  EY_MLIR_WIDE = 32,            // a formula that works on narrow floats as f32
  EY_MLIR_COMPLEX = 64,         // a formula that takes complex numbers
};

// How to import the operations in `names`, which spaces separate.
typedef struct ey_mlir_rule {
  const char *names;
  void (*import)(ey_graph_t *graph, ey_mlir_call_t *call);
  int flags;
  int variant;
  // An elementwise operation has one of these in place of `import`.
  int arity;
  ey_number_t (*formula)(ey_mlir_call_t *call, const ey_number_t *x);
  ey_expr_t (*unary)(ey_graph_t *graph, ey_expr_t x);
  ey_expr_t (*binary)(ey_graph_t *graph, ey_expr_t x, ey_expr_t y);
  const char *layouts;  // of a named linalg operation
} ey_mlir_rule_t;

// operations.c
void ey_mlir_load_rules(ey_mlir_importer_t *importer);
// Makes `operation` the place that errors point at.
void ey_mlir_blame(ey_mlir_importer_t *importer, const ey_mlir_operation_t *operation);
// Imports one block's operations, and gives the operands of its terminator.
ey_mlir_values_t ey_mlir_run_block(ey_mlir_importer_t *importer, const ey_mlir_region_t *region,
                                   ey_mlir_values_t arguments);
// Imports the operations of the call's region, and gives the operands of its terminator.
ey_mlir_values_t ey_mlir_run_region(ey_mlir_call_t *call, int region, ey_mlir_values_t arguments);
// The same for a region of scalars. A form that names one operation in place of it works too. The
// caller must then check the body's assertions, with a function of assertions.c.
ey_numbers_t ey_mlir_run_scalars(ey_mlir_call_t *call, int region, ey_numbers_t arguments);
ey_expr_t ey_mlir_run_predicate(ey_mlir_call_t *call, int region, ey_numbers_t arguments);
ey_mlir_values_t ey_mlir_inline(ey_mlir_importer_t *importer, ey_mlir_symbol_t *function,
                                ey_mlir_values_t arguments);
// NULL if there is none.
ey_mlir_symbol_t *ey_mlir_lookup(ey_mlir_importer_t *importer, const char *name);
// The symbol that the operation names first, which is required to exist.
ey_mlir_symbol_t *ey_mlir_named_symbol(ey_mlir_call_t *call, const char *keys);

// blocks.c. Imports a region whose blocks branch to one another, and gives what it returns.
ey_mlir_values_t ey_mlir_run_blocks(ey_mlir_importer_t *importer, const ey_mlir_region_t *region,
                                    ey_mlir_values_t arguments);

// dialects/devices.c. The value on the device that an attribute names, if it is not NULL.
ey_mlir_value_t ey_mlir_follow_affinity(ey_mlir_importer_t *importer, ey_mlir_value_t value,
                                        const ey_mlir_item_t *affinity);

// attributes.c
void ey_mlir_refuse_unread(const ey_mlir_call_t *call);

// assertions.c
// Fails the call unless `condition` holds at each point of `axes`, in a scalar body or outside one.
void ey_mlir_assert_over(ey_mlir_call_t *call, ey_indices_t axes, ey_expr_t condition,
                         const char *message);
// The same for 0 <= position < size, wherever `guard`, which may be NULL, holds.
void ey_mlir_assert_position(ey_mlir_call_t *call, ey_indices_t axes, ey_expr_t guard,
                             ey_expr_t position, ey_index_t size);
// Removes the assertions of the bodies run so far, and gives them.
ey_mlir_assertions_t ey_mlir_take_assertions(ey_mlir_call_t *call);
// Says that those bodies run only where `guard`, which may be NULL, holds.
void ey_mlir_guard_assertions(ey_mlir_call_t *call, ey_expr_t guard);
// Checks them at each point of `axes`.
void ey_mlir_check_body(ey_mlir_call_t *call, ey_indices_t axes);
// As ey_mlir_fold over `reduced`, at each point of `kept`. Checks them at each step.
ey_numbers_t ey_mlir_fold_body(ey_mlir_call_t *call, ey_indices_t kept, ey_indices_t reduced,
                               ey_numbers_t accumulators, ey_numbers_t initial, ey_numbers_t next);
// As ey_mlir_update, storing what a region gives for `arguments`. Checks it at each step.
ey_mlir_values_t ey_mlir_update_by_body(ey_mlir_call_t *call, ey_mlir_values_t states,
                                        ey_indices_t parallel, ey_indices_t sequential,
                                        ey_indices_t position, ey_numbers_t arguments, int region,
                                        ey_expr_t guard);

// values.c
ey_mlir_value_t ey_mlir_new_value(ey_graph_t *graph, struct ey_mlir_value value);
ey_mlir_value_t ey_mlir_of_parts(ey_graph_t *graph, ey_node_t *real, ey_node_t *imaginary);
ey_mlir_value_t ey_mlir_of_number(ey_graph_t *graph, ey_number_t number);
// The tensor whose element at ey_axes(shape) is `body`.
ey_mlir_value_t ey_mlir_compute(ey_graph_t *graph, ey_indices_t shape, ey_number_t body);
// The same value with `parts` set. Fails for a tuple, and for a scalar that varies in a body.
ey_mlir_value_t ey_mlir_as_tensor(ey_graph_t *graph, ey_mlir_value_t value);
ey_indices_t ey_mlir_shape(ey_graph_t *graph, ey_mlir_value_t value);
ey_number_t ey_mlir_load(ey_graph_t *graph, ey_mlir_value_t value, ey_indices_t position);
// The value of a scalar, or of a tensor with one element.
ey_number_t ey_mlir_only(ey_graph_t *graph, ey_mlir_value_t value);
// The value without the barrier that keeps a test's constant from being folded.
ey_mlir_value_t ey_mlir_unhidden(ey_graph_t *graph, ey_mlir_value_t value);
ey_mlir_value_t ey_mlir_hidden(ey_graph_t *graph, ey_mlir_value_t value);
// Checks a value against its declared type, and takes static sizes from that.
ey_mlir_value_t ey_mlir_conform(ey_graph_t *graph, ey_mlir_value_t value,
                                const ey_mlir_type_t *type);
// Every tensor in the values, appended to `nodes`.
void ey_mlir_flatten(ey_graph_t *graph, ey_mlir_values_t values, ey_nodes_t *nodes);
// Values built like `models`, from the tensors at `*nodes`, which advances.
ey_mlir_values_t ey_mlir_unflatten(ey_graph_t *graph, ey_mlir_values_t models, ey_node_t ***nodes);
// Between two parts and a last axis of 2, which is how complex tensors leave the program.
ey_node_t *ey_mlir_interleave(ey_graph_t *graph, ey_mlir_value_t value);
ey_mlir_value_t ey_mlir_separate(ey_graph_t *graph, ey_node_t *node, const ey_mlir_type_t *type);
ey_mlir_value_t ey_mlir_dequantise(ey_graph_t *graph, ey_mlir_value_t value);
ey_mlir_value_t ey_mlir_quantise(ey_graph_t *graph, ey_mlir_value_t value,
                                 const ey_mlir_type_t *type);

// The states of an update, one for each part of some values.
ey_mlir_values_t ey_mlir_states(ey_graph_t *graph, ey_mlir_values_t initial);
// The stores of one number to each state, and the values that an update leaves in the states.
ey_exprs_t ey_mlir_stores(ey_graph_t *graph, ey_mlir_values_t states, ey_indices_t position,
                          ey_numbers_t numbers, ey_expr_t guard);
ey_mlir_values_t ey_mlir_updated(ey_graph_t *graph, ey_node_t *update, ey_mlir_values_t states);
// Runs an update that stores one number in each state, and gives the updated values.
ey_mlir_values_t ey_mlir_update(ey_graph_t *graph, ey_mlir_values_t states, ey_indices_t parallel,
                                ey_indices_t sequential, ey_indices_t position,
                                ey_numbers_t numbers, ey_expr_t guard);

// call.c. Each fails, naming what is missing, if the operation lacks it.
ey_mlir_value_t ey_mlir_operand(ey_mlir_call_t *call, int position);
ey_mlir_values_t ey_mlir_operand_range(ey_mlir_call_t *call, int first, int count);
ey_indices_t ey_mlir_operand_shape(ey_mlir_call_t *call, int position);
// An operand that is a real tensor, or a real scalar.
ey_node_t *ey_mlir_tensor(ey_mlir_call_t *call, int position);
ey_expr_t ey_mlir_scalar(ey_mlir_call_t *call, int position);
// Element `offset` of an integer operand, as a size or other number known to the host program.
ey_index_t ey_mlir_size(ey_mlir_call_t *call, int position, int64_t offset);
ey_indices_t ey_mlir_sizes(ey_mlir_call_t *call, int position);
void ey_mlir_give(ey_mlir_call_t *call, ey_node_t *tensor);
void ey_mlir_give_value(ey_mlir_call_t *call, ey_mlir_value_t value);
// Converts the tensor to the type of the first result.
void ey_mlir_give_converted(ey_mlir_call_t *call, ey_node_t *tensor);
// The tensor that has `element` at ey_axes(shape). The second may be complex.
void ey_mlir_give_computed(ey_mlir_call_t *call, ey_indices_t shape, ey_expr_t element);
void ey_mlir_give_numbers(ey_mlir_call_t *call, ey_indices_t shape, ey_number_t element);
void ey_mlir_give_scalar(ey_mlir_call_t *call, ey_expr_t scalar);
const ey_mlir_type_t *ey_mlir_result_type(ey_mlir_call_t *call, int position);
// The type of a result's elements, before any quantisation.
ey_dtype_t ey_mlir_result_dtype(ey_mlir_call_t *call, int position);

// `keys` lists an attribute's names in the generic and custom forms, with spaces between. These
// lookups record what was read.
const ey_mlir_item_t *ey_mlir_find(ey_mlir_call_t *call, const char *keys);
const ey_mlir_item_t *ey_mlir_require(ey_mlir_call_t *call, const char *keys);
// The attribute or, in a form that gives it no key, an item of this kind.
const ey_mlir_item_t *ey_mlir_positional(ey_mlir_call_t *call, const char *keys,
                                         ey_mlir_item_kind_t kind, int skipped);
int64_t ey_mlir_int(ey_mlir_call_t *call, const char *keys, int64_t fallback);
double ey_mlir_float(ey_mlir_call_t *call, const char *keys, double fallback);
// The integers in an item, nested lists flattened. NULL has none.
ey_ints_t ey_mlir_ints_of(ey_mlir_call_t *call, const ey_mlir_item_t *item);
ey_ints_t ey_mlir_ints(ey_mlir_call_t *call, const char *keys);
// Exactly `count` integers, none below `least`; all `fallback` if the attribute is absent.
ey_ints_t ey_mlir_ints_for(ey_mlir_call_t *call, const char *keys, int count, int64_t fallback,
                           int64_t least);
int ey_mlir_axis(ey_mlir_call_t *call, const char *keys, int rank);
bool ey_mlir_has_word(ey_mlir_call_t *call, const char *words);
// The position in `words`, which ends with NULL, of the first that the operation mentions.
int ey_mlir_choice(ey_mlir_call_t *call, const char *const *words);

// ports.c
// A type with a new symbol for each dynamic size. `name` may be NULL.
ey_type_t ey_mlir_open_type(ey_mlir_importer_t *importer, const ey_mlir_type_t *type,
                            const char *name);
void ey_mlir_export(ey_mlir_importer_t *importer, ey_mlir_symbol_t *function, const char *name);
