#include "compiler/graph/print.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/graph/order.h"

// An expression is a graph, which as a tree can be enormous.
#define MAX_EXPR_LENGTH 4000

static void print_expr(ey_text_t *text, ey_expr_t expr);
static void print_index(ey_text_t *text, ey_index_t index);

static void print_atom(ey_text_t *text, const ey_atom_t *atom) {
  static const char *const names[] = {"", "", "div", "mod", "min", "max", "clamp"};
  if (atom->kind == EY_ATOM_SYMBOL && *atom->name) {
    ey_text_printf(text, strpbrk(atom->name, "+-*/ ") ? "(%s)" : "%s", atom->name);
  } else if (!atom->y) {
    ey_text_printf(text, "%c%d", atom->kind == EY_ATOM_AXIS ? 'i' : '?', atom->id);
  } else if (text->length < MAX_EXPR_LENGTH) {
    ey_text_printf(text, "%s(", names[atom->kind]);
    if (atom->value) print_expr(text, atom->value), ey_text_printf(text, ", ");
    print_index(text, atom->x);
    ey_text_printf(text, ", ");
    print_index(text, atom->y);
    ey_text_printf(text, ")");
  }
}

static void print_index(ey_text_t *text, ey_index_t index) {
  for (int i = 0; i < index->term_count; i++) {
    const ey_term_t *term = &index->terms[i];
    if (i) ey_text_printf(text, " + ");
    if (term->coefficient != 1) ey_text_printf(text, "%" PRId64 "*", term->coefficient);
    for (int j = 0; j < term->count; j++) {
      if (j) ey_text_printf(text, "*");
      print_atom(text, term->factors[j]);
    }
  }
  if (index->constant || !index->term_count)
    ey_text_printf(text, "%s%" PRId64, index->term_count ? " + " : "", index->constant);
}

static void print_indices(ey_text_t *text, ey_indices_t indices) {
  ey_text_printf(text, "[");
  for (int i = 0; i < indices.count; i++) {
    if (i) ey_text_printf(text, ",");
    print_index(text, indices.at[i]);
  }
  ey_text_printf(text, "]");
}

static void print_head(ey_text_t *text, ey_expr_t expr) {
  if (expr->node) {
    ey_text_printf(text, "%%%d", expr->node->id);
    print_indices(text, ey_expr_indices(expr));
  } else if (expr->kind == EY_EXPR_PICK || expr->kind == EY_EXPR_ACCUMULATOR) {
    ey_text_printf(text, "%s%" PRIu64, expr->operand_count ? "pick" : "state", expr->bits);
  } else if (expr->kind == EY_EXPR_OP) {
    ey_text_printf(text, "%s",
                   expr->op == EY_OP_cast ? ey_dtype_name(expr->dtype) : ey_ops[expr->op].name);
  } else {
    ey_text_printf(text, "%s over ", expr->kind == EY_EXPR_FOLD ? "fold" : ey_ops[expr->op].name);
    print_indices(text, ey_expr_indices(expr));
    ey_text_printf(text, "<");
    print_indices(text, ey_extents(ey_expr_indices(expr)));
  }
}

static void print_expr(ey_text_t *text, ey_expr_t expr) {
  if (text->length >= MAX_EXPR_LENGTH) return;
  if (expr->kind == EY_EXPR_CONSTANT) {
    ey_text_printf(text, "%g", ey_constant_as_double(expr));
  } else if (expr->kind == EY_EXPR_INDEX || expr->kind == EY_EXPR_CONDITION) {
    print_index(text, expr->indices[0]);
    if (expr->kind == EY_EXPR_CONDITION) ey_text_printf(text, " >= 0");
  } else {
    print_head(text, expr);
  }
  for (int i = 0; i < expr->operand_count; i++) {
    ey_text_printf(text, "%s", i ? ", " : expr->kind == EY_EXPR_LOAD ? " if (" : "(");
    print_expr(text, expr->operands[i]);
  }
  if (expr->operand_count) ey_text_printf(text, ")");
}

const char *ey_index_text(ey_graph_t *graph, ey_index_t index) {
  ey_text_t text = {graph->arena};
  print_index(&text, index);
  return ey_text_string(&text);
}

const char *ey_shape_text(ey_graph_t *graph, ey_indices_t shape) {
  ey_text_t text = {graph->arena};
  print_indices(&text, shape);
  return ey_text_string(&text);
}

const char *ey_type_text(ey_graph_t *graph, const ey_node_t *node) {
  return ey_arena_format(graph->arena, "%s%s", ey_dtype_name(node->dtype),
                         ey_shape_text(graph, node->shape));
}

const char *ey_expr_text(ey_graph_t *graph, ey_expr_t expr) {
  ey_text_t text = {graph->arena};
  print_expr(&text, expr);
  if (text.length >= MAX_EXPR_LENGTH) ey_text_printf(&text, "...");
  return ey_text_string(&text);
}

static void print_references(ey_text_t *text, const char *label, ey_nodes_t nodes) {
  if (nodes.count) ey_text_printf(text, "%s", label);
  for (int i = 0; i < nodes.count; i++) ey_text_printf(text, " %%%d", nodes.items[i]->id);
}

static void print_region(ey_text_t *text, const ey_region_t *region) {
  ey_text_printf(text, " {");
  print_references(text, " takes", region->arguments);
  print_references(text, " does", region->effects);
  print_references(text, " gives", region->results);
  ey_text_printf(text, " }");
}

static void print_node(ey_graph_t *graph, ey_text_t *text, const ey_node_t *node) {
  static const char *const kinds[] = {
      "constant", "parameter",   "compute",      "state",     "update",    "result",
      "barrier",  "argument",    "check",        "require",   "read_size", "if",
      "while",    "global_load", "global_store", "host_call", "rank",      "collective"};
  ey_text_printf(text, "  %%%d = %s", node->id, kinds[node->kind]);
  if (node->dtype != EY_DTYPE_NONE) ey_text_printf(text, " %s", ey_type_text(graph, node));
  if (node->kind == EY_NODE_RESULT) ey_text_printf(text, " #%d", node->number);
  for (int i = 0; i < 2 && node->sizes[i]; i++)
    ey_text_printf(text, " (%s)", ey_index_text(graph, node->sizes[i]));
  if (!node->exprs.count) print_references(text, " of", node->inputs);
  if (node->exprs.count) {
    bool has_own_axes = node->kind == EY_NODE_UPDATE;
    ey_text_printf(text, " at ");
    print_indices(text, has_own_axes ? node->shape : ey_axes(graph, node->shape));
  }
  for (int i = 0; i < node->exprs.count; i++)
    ey_text_printf(text, "\n      %s", ey_expr_text(graph, node->exprs.items[i]));
  for (int i = 0; i < 2 && node->regions[i]; i++) print_region(text, node->regions[i]);
  if (*node->origin)
    ey_text_printf(text, "  // %.*s", (int)strcspn(node->origin, "\n"), node->origin);
  ey_text_printf(text, "\n");
}

const char *ey_graph_text(ey_graph_t *graph) {
  ey_text_t text = {graph->arena};
  for (int i = 0; i < graph->functions.count; i++) {
    const ey_graph_function_t *function = &graph->functions.items[i];
    ey_text_printf(&text, "function @%s", function->name);
    print_region(&text, function->body);
    ey_text_printf(&text, "\n");
    ey_nodes_t nodes = ey_order_region(graph, function->body).nodes;
    for (int j = 0; j < nodes.count; j++) print_node(graph, &text, nodes.items[j]);
  }
  return ey_text_string(&text);
}
