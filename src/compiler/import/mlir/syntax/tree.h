// MLIR text as a tree of operations.
//
// One grammar reads the generic form and every custom form: after its name, an operation is a run
// of items and bracketed groups of items. Its operands are the values among them, in the order
// written, and an attribute is an item with a key. What the items mean is left to the dialects.
#pragma once

#include "compiler/import/import.h"

#define EY_MLIR_DYNAMIC (-1)

typedef struct {
  ey_dtype_t expressed;
  int64_t low, high;  // of the stored integers
  int axis;           // -1 if one scale serves the whole tensor
  EY_LIST(double) scales;
  EY_LIST(int64_t) zero_points;
} ey_mlir_quantisation_t;

typedef enum { EY_MLIR_SCALAR_TYPE, EY_MLIR_TENSOR_TYPE, EY_MLIR_OTHER_TYPE } ey_mlir_type_kind_t;

typedef struct {
  ey_mlir_type_kind_t kind;
  const char *name;    // of the element type, or of a type that has no elements
  ey_dtype_t written;  // of one part of an element; EY_DTYPE_NONE if Eyrie has no such type
  ey_dtype_t dtype;    // the same, after the flags that demote and promote
  bool is_complex;
  const ey_mlir_quantisation_t *quantisation;
  int rank;  // -1 if unranked
  int64_t sizes[EY_MAX_RANK];
} ey_mlir_type_t;

// A result or a block argument. Nothing recurses, so it has one value at a time.
typedef struct ey_mlir_definition {
  const ey_mlir_type_t *type;  // of a block argument that declares one
  const char *name;
  const struct ey_mlir_value *value;
  const struct ey_mlir_region *block;  // that it is a result in
  bool is_used_in_other_blocks;
  const struct ey_mlir_item *attributes;  // of an argument; may be NULL
  bool is_overwritten;  // an argument that the torch dialect has given a new value
} ey_mlir_definition_t;

typedef EY_LIST(ey_mlir_definition_t *) ey_mlir_definitions_t;
typedef EY_LIST(const ey_mlir_type_t *) ey_mlir_types_t;

typedef enum {
  EY_MLIR_INTEGER,    // integer and real
  EY_MLIR_FLOAT,      // real
  EY_MLIR_STRING,     // text
  EY_MLIR_WORD,       // text
  EY_MLIR_SYMBOL,     // text
  EY_MLIR_TYPE,       // type
  EY_MLIR_VALUE,      // integer, its position among the operands
  EY_MLIR_GROUP,      // first; text is the word before the bracket, if any
  EY_MLIR_DENSE,      // type; text and length are the literal as written
  EY_MLIR_RESOURCE,   // type; text is its name
  EY_MLIR_BYTES,      // text and length are the elements of a resource, as bytecode holds them
  EY_MLIR_MAP,        // first is its results; integer counts its dimensions and symbols
  EY_MLIR_DIMENSION,  // integer
  EY_MLIR_ARITHMETIC  // integer is one of + - * / % and ^, for ceildiv; first is both operands
} ey_mlir_item_kind_t;

typedef struct ey_mlir_item {
  ey_mlir_item_kind_t kind;
  char separator;  // before it: ',', ':', '=', '>' for any of `->`, `to` and `into`, or 0
  bool is_hexadecimal;
  const char *key;  // from `key = item` or `key(items)`; may be NULL
  const char *text;
  size_t length;
  int64_t integer;
  double real;
  const ey_mlir_type_t *type;
  const struct ey_mlir_item *first, *next;
} ey_mlir_item_t;

// A region is its first block. Any others follow through `next`.
typedef struct ey_mlir_region {
  ey_mlir_definitions_t arguments;
  EY_LIST(struct ey_mlir_operation *) operations;
  const char *label;  // may be NULL
  const struct ey_mlir_region *next;
} ey_mlir_region_t;

typedef struct ey_mlir_operation {
  const char *name;
  const char *start;  // in the source
  int line, column;
  int piece;                // how many `// -----` lines come before it
  bool opens_with_bracket;  // as in `check.expect_eq(%a, %b)`, but not the generic form
  ey_mlir_item_t items;     // a group
  ey_mlir_definitions_t operands, results;
  // Those after the last arrow or, with no arrow, the last ones written. A form that gives only its
  // operands' type, as `arith.cmpi` does, has that here.
  ey_mlir_types_t result_types;
  EY_LIST(ey_mlir_region_t *) regions;
  ey_strings_t successors;  // the labels that a branch names
} ey_mlir_operation_t;

typedef struct {
  ey_mlir_region_t top;
  ey_map_t resources;  // names to EY_MLIR_DENSE items with no type, or to EY_MLIR_BYTES
  ey_map_t names;      // of the operations that appear
  bool has_checks;
  void *number_locale;
  const char *blamed;  // where in the source a failure's caret goes
} ey_mlir_file_t;

void ey_mlir_parse(ey_graph_t *graph, ey_source_t source, const ey_options_t *options,
                   ey_mlir_file_t *file);

// Whether an attribute of this name is a note from some dialect or tool, which any pass may drop.
bool ey_mlir_is_discardable(const char *name);
// The item under one of `keys`, which spaces separate, in `group` or a little way inside it.
const ey_mlir_item_t *ey_mlir_find_in(const ey_mlir_item_t *group, const char *keys);
// The item of this kind that comes after `skipped` others in `group` itself, with no `key =`.
const ey_mlir_item_t *ey_mlir_nth(const ey_mlir_item_t *group, ey_mlir_item_kind_t kind,
                                  int skipped);
// Whether one of `words` appears, bare or quoted, in `group` or a little way inside it.
bool ey_mlir_mentions(const ey_mlir_item_t *group, const char *words);
bool ey_mlir_is_one_of(const char *word, const char *words);

// The elements of a dense, resource or numeric item, as one tensor or as a complex one's parts.
void ey_mlir_decode(ey_graph_t *graph, const ey_mlir_file_t *file, const ey_mlir_item_t *item,
                    const ey_mlir_type_t *type, ey_node_t *parts[2]);
// The element type, which is required to be one that Eyrie has.
ey_dtype_t ey_mlir_dtype(ey_graph_t *graph, const ey_mlir_type_t *type);
// The shape, which is required to be static.
ey_indices_t ey_mlir_static_shape(ey_graph_t *graph, const ey_mlir_type_t *type);
