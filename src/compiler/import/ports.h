// A function's inputs and outputs, and the flags that change them: `--bind` turns an input into a
// constant, `--dim` fixes a size, and `--shape` gives a whole shape. Looking a flag up marks it as
// used, and ey_import refuses those that no importer has asked about.
#pragma once

#include "compiler/import/import.h"

typedef EY_LIST(ey_port_info_t) ey_ports_t;

// `name` may be empty. Only a complex `dtype` is recorded.
void ey_add_port(ey_graph_t *graph, ey_ports_t *ports, const char *name, ey_dtype_t dtype);
// Has errors point at something of the model that is no node, as in `m.onnx: input "x"`.
void ey_locate_port(ey_graph_t *graph, const char *path, const char *role, const char *name);

// The array bound to the input of this name, as a constant; NULL if there is none.
ey_node_t *ey_bound_input(ey_graph_t *graph, const ey_options_t *options, const char *name);
void ey_require_bound_type(ey_graph_t *graph, const ey_node_t *value, ey_dtype_t dtype);
// Fails if a binding names no input that an importer asked about.
void ey_check_bindings_used(ey_graph_t *graph, const ey_options_t *options);

// What `--dim` gives for a size, or -1.
int64_t ey_pinned_size(const ey_options_t *options, const char *name);
// That value, or else a symbol of at most `most`. `sizes` keeps one for each name, or is NULL.
ey_index_t ey_named_size(ey_graph_t *graph, const ey_options_t *options, ey_map_t *sizes,
                         const char *name, int64_t most);

// What `--shape` gives for an input, or NULL.
const char *ey_given_shape(const ey_options_t *options, const char *name);
// Reads a shape such as [batch,3,?] as a word for each size, and moves `*text` past it. Nothing
// may follow the last.
ey_strings_t ey_read_shape(ey_graph_t *graph, const char **text, bool is_last);
// Fails if `--shape` names an input that was never asked about.
void ey_check_shapes_used(ey_graph_t *graph, const ey_options_t *options);
