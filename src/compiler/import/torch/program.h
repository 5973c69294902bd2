// What the parts of the .pt2 reader share.
//
// The file is a zip archive. Its graph is JSON, after PyTorch's torch/_export/serde/schema.py, and
// each weight is the raw memory of a tensor, which stays in the mapped file.
#pragma once

#include <string.h>

#include "compiler/import/json.h"
#include "compiler/import/torch/call.h"
#include "io/zip.h"

typedef struct {
  ey_graph_t *graph;
  const ey_options_t *options;
  ey_aten_table_t *table;
  ey_zip_t archive;
  ey_map_t members;  // by their names within the archive's one folder
  const json_t *program;
  const json_t *payloads[2];  // how the weights, and the other constants, are stored
  ey_map_t contents;          // of the members that have been read
  ey_map_t sizes;             // for each symbol's name, and for each formula that has been met
  ey_map_t inputs;            // the values of the user's inputs, by name
  int64_t nodes_left;  // that may still be imported, since a loop's condition is imported twice
} ey_pt2_t;

// A graph that is being imported, and its values so far.
typedef struct {
  ey_pt2_t *reader;
  const json_t *json;
  ey_map_t values;
  int depth;
} ey_pt2_scope_t;

// archive.c
void ey_pt2_open(ey_pt2_t *reader);
// These fail, as for a damaged file, if the member is missing or of another kind.
const json_t *ey_pt2_field(ey_pt2_t *reader, const json_t *object, const char *key);
const char *ey_pt2_text(ey_pt2_t *reader, const json_t *object, const char *key);
int64_t ey_pt2_integer(ey_pt2_t *reader, const json_t *number);
// A union is an object with one member. This gives its key, and stores its value.
const char *ey_pt2_choice(ey_pt2_t *reader, const json_t *choice, const json_t **value);
ey_dtype_t ey_pt2_dtype(ey_pt2_t *reader, const json_t *description);

// A parameter, buffer or constant. Two names for one tensor have the same `identity`.
typedef struct {
  ey_complex_t tensor;
  const char *member, *identity;
  const ey_aten_layout_t *layout;
} ey_pt2_weight_t;
ey_pt2_weight_t ey_pt2_weight(ey_pt2_t *reader, const char *name);

// formulas.c. Sizes are SymPy's formulas, as its `srepr` prints them. Guards are Python's.
// The text of a size's formula, or NULL if it is a plain integer.
const char *ey_pt2_formula(ey_pt2_t *reader, const json_t *size);
// The symbol's name, or NULL if the formula is anything more.
const char *ey_pt2_symbol(ey_pt2_t *reader, const char *formula);
// NULL if the size rests on a symbol that has no value yet, or on floats.
ey_index_t ey_pt2_size(ey_pt2_t *reader, const json_t *size);
// Records what such a size turned out to be. If `solves`, as for 2 * n + 1, n gets a value too.
void ey_pt2_learn_size(ey_pt2_t *reader, const json_t *size, ey_index_t value, bool solves);
// What a tensor's description says, as far as its sizes are known.
ey_aten_type_t ey_pt2_type(ey_pt2_t *reader, const json_t *description);
// Requires what the trace assumed of the inputs' sizes.
void ey_pt2_require_guards(ey_pt2_t *reader);

// nodes.c
void ey_pt2_check_support(ey_pt2_t *reader, const json_t *graph_json);
ey_aten_value_t *ey_pt2_argument(ey_pt2_scope_t *scope, const json_t *argument);
// The name of the tensor or number that an argument refers to, or NULL.
const char *ey_pt2_name(ey_pt2_t *reader, const json_t *argument);
// Imports the nodes, and gives the graph's outputs.
ey_aten_values_t ey_pt2_run(ey_pt2_scope_t *scope);

// control.c. The operators that take graphs.
bool ey_pt2_is_control(const char *target);
ey_aten_values_t ey_pt2_import_control(ey_pt2_scope_t *scope, const char *target,
                                       const json_t *inputs, ey_aten_types_t declared);
