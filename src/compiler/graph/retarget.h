// Swapping new nodes in for old, which every pass does. A computed node is interned, so it is built
// again around its new inputs. Any other node is changed in place.
#pragma once

#include "compiler/graph/order.h"
#include "compiler/graph/rewrite.h"

// Gives a computed node's new body, from its old one with the loads already redirected.
typedef ey_expr_t (*ey_body_hook_t)(ey_graph_t *graph, void *context, ey_node_t *node,
                                    ey_expr_t body);
// Rebuilds every computed node through `hook`. `replacements` may start with entries.
void ey_rebuild(ey_graph_t *graph, ey_order_t order, ey_map_t *replacements, ey_body_hook_t hook,
                void *context);
// The same for the whole graph.
void ey_rebuild_graph(ey_graph_t *graph, ey_body_hook_t hook, void *context);
// What takes the place of a node that is not computed, or NULL. Its inputs are already replaced.
typedef ey_node_t *(*ey_node_hook_t)(ey_graph_t *graph, const void *context, const ey_node_t *node);
void ey_replace_nodes(ey_graph_t *graph, ey_node_hook_t hook, const void *context);
// The nodes that something other than an expression refers to, which must exist as they are.
ey_map_t ey_find_pinned(ey_graph_t *graph, ey_order_t order);
// Points a node that is not computed at the replacements of its inputs.
void ey_retarget_node(ey_rewriter_t *loads, const ey_map_t *replacements, ey_node_t *node);
void ey_retarget_results(const ey_map_t *replacements, ey_order_t order);
// A rewriter that points accesses at replacements of the same type, and a computed node through it.
ey_rewriter_t ey_load_redirector(ey_graph_t *graph, ey_map_t *replacements);
ey_node_t *ey_recompute(ey_rewriter_t *loads, ey_node_t *node);
