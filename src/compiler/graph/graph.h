// The graph IR: tensors as nodes, grouped into regions and functions.
//
// A tensor is dense and row-major. Nearly every node is computed: an expression gives each element.
// Views, elementwise work, reductions, windows and contractions are all that one kind, so passes
// and schedules know no operator. Pure nodes are interned within the region that made them, and
// each is placed where it is needed. Effects keep the order in which they were made.
//
// Everything lives in the arena. A failure unwinds to the enclosing ey_arena_run, so no call here
// returns an error.
#pragma once

#include "compiler/graph/expr.h"
#include "format/bytecode.h"
#include "format/module.h"

typedef enum {
  EY_NODE_CONSTANT,
  EY_NODE_PARAMETER,
  EY_NODE_COMPUTE,
  EY_NODE_STATE,
  EY_NODE_UPDATE,
  EY_NODE_RESULT,
  EY_NODE_BARRIER,
  EY_NODE_COMPOSITE,
  EY_NODE_SHARED,  // a tensor in a workgroup's memory: see schedule/gpu/workgroups.h
  EY_NODE_ARGUMENT,
  // The rest are effects.
  EY_NODE_CHECK,
  EY_NODE_REQUIRE,
  EY_NODE_READ_SIZE,
  EY_NODE_IF,
  EY_NODE_WHILE,
  EY_NODE_GLOBAL_LOAD,
  EY_NODE_GLOBAL_STORE,
  EY_NODE_HOST_CALL,
  EY_NODE_RANK,
  EY_NODE_COLLECTIVE,
  // ey_pass_devices makes these two, which are EY_VM_TRANSFER and EY_VM_CALL_PART.
  EY_NODE_TRANSFER,
  EY_NODE_CALL_PART,
} ey_node_kind_t;

// What a composite stands for. Its operands are listed where each is made, in ops/.
typedef enum {
  EY_ALGORITHM_KEY_SORT,
  EY_ALGORITHM_COMPARATOR_SORT,
  EY_ALGORITHM_COMPACTION,
  EY_ALGORITHM_SUPPRESSION,
  EY_ALGORITHM_FOURIER,
  EY_ALGORITHM_DETERMINANT,
} ey_algorithm_t;

// The room in a cache that is state is a multiple of this, and so may be read up to the next one.
#define EY_CACHE_STEP 256

// Whether the atom is of this kind, between a size that the host can work out and a constant.
static inline bool ey_is_size_by_constant(const ey_atom_t *atom, ey_atom_kind_t kind) {
  return atom->kind == kind && !atom->x->axes.count && !atom->x->has_values &&
         ey_is_static(atom->y);
}

// A size so coarse that a recording of commands that depends on it stays good as a cache grows.
static inline bool ey_is_coarse_size(const ey_atom_t *atom) {
  return ey_is_size_by_constant(atom, EY_ATOM_DIV) && atom->y->constant >= EY_CACHE_STEP;
}

typedef EY_LIST(ey_node_t *) ey_nodes_t;

typedef struct {
  ey_dtype_t dtype;
  ey_indices_t shape;
} ey_type_t;

typedef struct ey_region {
  struct ey_region *parent;
  int loop_depth;  // how many loops it lies in, its own included
  int first_id;    // of anything made inside it
  ey_nodes_t arguments;
  ey_nodes_t effects;
  ey_nodes_t results;
} ey_region_t;

typedef struct {
  ey_collective_kind_t kind;
  ey_collective_reduction_t reduction;
  int group_count;  // 0 means one group of all ranks
  int group_size;
  const uint32_t *ranks;
} ey_collective_t;

struct ey_node {
  ey_node_kind_t kind;
  int id;
  ey_dtype_t dtype;      // EY_DTYPE_NONE if the node is not itself a tensor
  ey_indices_t shape;    // for an update, its parallel axes and then its sequential ones
  bool is_constant;      // known while compiling or, after ey_pass_parameters, at loading
  int64_t source_bytes;  // if so, the size of the stored constants that it is made from
  const char *origin;    // the source's names for it, one to a line
  // Where the source has it. It never runs inside more loops than there, and it relies on no
  // requirement whose id is above `defined_at`.
  int loop_depth, defined_at;
  const ey_region_t *source_region;  // its branch or loop body there, or NULL
  ey_nodes_t inputs;  // every node that it reads directly; an update lists its states first

  EY_LIST(ey_expr_t) exprs;  // the body of a computed node or check; an update's stores
  const void *data;          // a constant's elements, which need not be aligned
  // A result's position; a global's number; how many of an update's axes are parallel; whether a
  // requirement is equality; a composite's algorithm.
  int number;
  bool is_exclusive;  // a global load whose memory only the global refers to, and may be written
  bool is_explicit_cast;  // the source itself asks for this rounding
  bool stands_for_half;   // an f32 tensor that the source has as f16
  // Set if this state is a cache, whose initial value only clears another tensor's unused slots.
  // Each is i64[batch]: the first slot that an item writes, and how many it then has in use. The
  // second is NULL if no slot in use is ever written.
  ey_node_t *cache_starts, *cache_counts;
  // A constant matrix that is both multiplied by and gathered from, as a tied embedding is. No
  // schedule packs a copy of it.
  bool is_shared_table;
  bool is_scan;  // an update that ey_scan_along made, with these two arguments
  ey_op_t scan_op;
  int scan_axis;
  bool is_counted;                         // a loop that is sure to end
  const struct ey_statements *statements;  // of an update that a workgroup's threads do together
  bool holds_centred_bytes;  // an i16 tensor of quantised activations, less their zero point
  int unrolled_axes;    // a bit for each axis of a computed node that a CPU should unroll fully
  ey_index_t sizes[2];  // the two sides of a requirement; the symbols that a node defines
  const char *name;     // of an argument, parameter or host function; a check's message
  const char *detail;   // a parameter's scope; a host call's attributes
  ey_region_t *regions[2];
  EY_LIST(ey_type_t) result_types;
  ey_collective_t collective;
  bool is_placement;  // a barrier that ey_place made
  // Where a placement or a transfer puts its value, or a part runs. A transfer's `number` is the
  // device that it comes from, and a call's is its part's function.
  int device;
};

// How a function's input or output appears to callers.
typedef struct {
  const char *name;  // may be NULL
  bool is_scalar;    // see EY_PORT_SCALAR
  // EY_C64 or EY_C128 if callers see the tensor's last axis, of 2, as complex parts.
  ey_dtype_t complex_dtype;
} ey_port_info_t;

typedef struct {
  const char *name;
  const char *alias;  // may be NULL
  ey_function_kind_t kind;
  uint32_t flags;  // EY_FUNCTION_ASYNCHRONOUS and so on
  ey_region_t *body;
  const ey_port_info_t *inputs;     // one for each of the body's arguments
  const ey_port_info_t *outputs;    // one for each of its results
  int device;                       // 0 unless it is a part
  EY_LIST(ey_index_t) given_sizes;  // the symbols that a part takes from its caller
} ey_graph_function_t;

// A tensor as the source knows it.
typedef struct {
  ey_node_t *node;
  const char *location, *name;
  int next_id;  // nodes from this id on were made after it was named
} ey_source_value_t;

typedef EY_LIST(ey_source_value_t) ey_source_values_t;

// Gives the lines that follow an error's message: the inputs of the node that is being imported.
typedef struct {
  void (*describe)(const void *node, ey_text_t *text);
  const void *node;
} ey_error_context_t;

struct ey_graph {
  ey_arena_t *arena;
  const char *name;  // the module's
  EY_LIST(ey_graph_function_t) functions;
  int global_count;
  ey_strings_t states;  // the ties that the importer asks for, written as for --state
  bool is_quantised;    // the importer has applied --quantize-weights itself
  ey_map_t int8_sums;   // the axes of sums whose activations the model allows to be rounded to int8
  bool has_wide_halves;  // f16 values are rounded only by casts and as results

  // Importers keep these up to date. `location` starts each error, as in `m.onnx: node "fc"
  // (Gemm)`.
  const char *location;
  ey_map_t location_details;  // for each such text, its parts as an ey_strings_t
  ey_strings_t details;       // for the next error: each name, and then its value
  ey_error_context_t error_context;
  const char *origin;  // given to each new node
  ey_source_values_t source_values;

  ey_region_t *region;        // where new arguments and effects go
  const ey_node_t *replaced;  // see ey_derive_from
  int64_t folded_loads;       // how many have been replaced by a constant's element
  double constant_bytes, folded_bytes, folded_steps;  // so far: see folding_limits.h
  int next_id;
  ey_map_t interned;
  ey_map_t proofs;
  ey_map_t broadcasts;  // from a size to those that it is the broadcast of
  ey_map_t evaluated;
  void *workspace;  // for constants that are worked out but not kept
  size_t workspace_size;
};

ey_graph_t *ey_graph_create(ey_arena_t *arena);
// The same functions, made of new nodes. Passes can change the copy without touching `graph`.
ey_graph_t *ey_graph_copy(ey_graph_t *graph);
// Ends the compilation with "LOCATION: error: MESSAGE".
_Noreturn void ey_fail(ey_graph_t *graph, ey_status_code_t code, const char *format, ...)
    EY_PRINTF(3, 4);

// Gives the error that is about to follow one more detail (ey_status_detail).
void ey_add_detail(ey_graph_t *graph, const char *name, const char *value);
// Sets the location to a node of the source, within `outer`, or to a place in its text.
void ey_locate_node(ey_graph_t *graph, const char *outer, const char *node,
                    const char *operator_name);
void ey_locate_text(ey_graph_t *graph, const char *path, int line, int column);

// Records a result of the source node at `location`, unless that is inside a loop or a branch.
void ey_name_source_value(ey_graph_t *graph, ey_node_t *node, const char *name);

// Borrows `data` for as long as the arena lives. The shape is static.
ey_node_t *ey_constant(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape, const void *data);
// A tensor of static shape that the application supplies when it creates a session.
ey_node_t *ey_parameter(ey_graph_t *graph, ey_type_t type, const char *scope, const char *key);
// The tensor whose element at ey_axes(shape) is `body`. An identity gives back the node it copies.
ey_node_t *ey_compute(ey_graph_t *graph, ey_indices_t shape, ey_expr_t body);
static inline ey_expr_t ey_body(const ey_node_t *node) { return node->exprs.items[0]; }
static inline ey_type_t ey_type_of(const ey_node_t *node) {
  return (ey_type_t){node->dtype, node->shape};
}
// The same tensor, hidden from folding and fusion. A pass may give a barrier another type, to read
// the same bytes as that.
ey_node_t *ey_barrier(ey_graph_t *graph, ey_node_t *value);
// The same tensor on one of the flags' devices, where what is computed from it then runs.
ey_node_t *ey_place(ey_graph_t *graph, ey_node_t *value, int device);
// The same tensor, marked as the result of an algorithm on some operands. A target that has a
// better way to run that algorithm builds it from the operands, and any other keeps `value`.
ey_node_t *ey_composite(ey_graph_t *graph, ey_algorithm_t algorithm, ey_node_t *value,
                        ey_node_t *const *operands, int operand_count);
static inline ey_node_t *ey_operand(const ey_node_t *composite, int position) {
  return composite->inputs.items[1 + position];
}

// An update changes tensors in place, which gives scatter, scan, sort and the like.
//
// A state starts as a copy of `initial` and belongs to one update. The update visits `sequential`
// in row-major order for each point of `parallel` (all made by ey_axis). At each step it evaluates
// every part of every store, in which loads of a state see its current contents, and then assigns
// them in order. Parallel points must not touch an element that another one writes.
ey_node_t *ey_state(ey_graph_t *graph, ey_node_t *initial);
// A state that starts with no contents, and so is not filled. Only a target's passes make these.
ey_node_t *ey_blank_state(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape);
ey_node_t *ey_update(ey_graph_t *graph, ey_indices_t parallel, ey_indices_t sequential,
                     const ey_expr_t *stores, int store_count);
static inline int ey_state_count(const ey_node_t *node) {
  int count = 0;
  while (count < node->inputs.count && node->inputs.items[count]->kind == EY_NODE_STATE) count++;
  return count;
}
// What the update leaves in one of its states.
ey_node_t *ey_updated(ey_graph_t *graph, ey_node_t *update, ey_node_t *state);
// The update of which `node` is a result, or NULL.
static inline const ey_node_t *ey_update_behind(const ey_node_t *node) {
  bool has_one = node->kind == EY_NODE_RESULT && node->inputs.items[0]->kind == EY_NODE_UPDATE;
  return has_one ? node->inputs.items[0] : NULL;
}

// Fails the call with OUT_OF_RANGE unless `condition` holds at every point of ey_axes(shape). Later
// kernels may still run, so positions that come from data must be clamped as well.
void ey_check(ey_graph_t *graph, ey_indices_t shape, ey_expr_t condition, const char *message);
// Fails now if the sizes can never agree, and otherwise when they turn out not to. The message gets
// the location and both values added. Returns the simpler of the two.
ey_index_t ey_require_equal(ey_graph_t *graph, ey_index_t x, ey_index_t y, const char *message);
void ey_require_at_most(ey_graph_t *graph, ey_index_t x, ey_index_t y, const char *message);
// A new symbol for the first element of an integer or bool tensor. The call waits to read it, and
// fails if it lies outside the bounds. Prefer ey_size_at, which does this only if it must.
ey_index_t ey_read_size(ey_graph_t *graph, ey_node_t *value, int64_t low, int64_t high);

// Opens a region inside the current one. It may use any node of the regions around it.
ey_region_t *ey_region_begin(ey_graph_t *graph);
// The same, for the body of an ey_while.
ey_region_t *ey_loop_body_begin(ey_graph_t *graph);
// A size that is a symbol not yet defined is defined by this argument. Any other is checked.
ey_node_t *ey_argument(ey_graph_t *graph, ey_type_t type, const char *name);
// Closes the current region. One that is then not used is simply dropped, with its effects.
void ey_region_end(ey_graph_t *graph, ey_node_t *const *results, int count);
// Runs one of two regions with no arguments. Result sizes that differ become new symbols.
ey_node_t *ey_if(ey_graph_t *graph, ey_node_t *condition, ey_region_t *then,
                 ey_region_t *otherwise);
// values = initial; while (values[0]) values = body(values). The first value is a bool with one
// element. A size may change between iterations only if it is a new symbol of one argument alone,
// and then the result has another.
ey_node_t *ey_while(ey_graph_t *graph, ey_node_t *const *initial, ey_region_t *body);
// A result of an if, a while or a host call.
ey_node_t *ey_result(ey_graph_t *graph, ey_node_t *node, int position);

// Globals are numbered below graph->global_count. A load defines any symbols not yet defined.
ey_node_t *ey_global_load(ey_graph_t *graph, int global, ey_type_t type);
void ey_global_store(ey_graph_t *graph, int global, ey_node_t *value);
ey_node_t *ey_host_call(ey_graph_t *graph, const char *name, const char *attributes,
                        ey_node_t *const *inputs, int input_count, const ey_type_t *result_types,
                        int result_count);
// New symbols for this process's rank and for the number of ranks.
void ey_rank(ey_graph_t *graph, ey_index_t *rank, ey_index_t *rank_count);
// Works on flat buffers, as EY_VM_COLLECTIVE does: ranks' parts lie along the outermost axis.
ey_node_t *ey_collective(ey_graph_t *graph, ey_collective_t collective, ey_node_t *value,
                         ey_indices_t result_shape);

static inline bool ey_is_effect(const ey_node_t *node) { return node->kind >= EY_NODE_CHECK; }
// For passes: the nodes made from now on stand for `node`, and take its place in the source.
static inline void ey_derive_from(ey_graph_t *graph, const ey_node_t *node) {
  graph->origin = node->origin;
  graph->replaced = node;
}
// For passes: a new node like `model`, whose inputs are then worked out from its expressions if it
// has any. An effect or argument joins the current region.
ey_node_t *ey_node_add(ey_graph_t *graph, const ey_node_t *model);
// Makes ey_compute give this computed node for its shape and body.
void ey_node_intern(ey_graph_t *graph, ey_node_t *node);
// Works out a node's inputs again, after a pass has changed its expressions.
void ey_node_find_inputs(ey_graph_t *graph, ey_node_t *node);
// The size in bytes of a tensor.
ey_index_t ey_byte_size(ey_graph_t *graph, const ey_node_t *node);
