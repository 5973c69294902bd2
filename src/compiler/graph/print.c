#include "compiler/graph/print.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/graph/order.h"

// An expression is a graph, which as a tree can be enormous.
#define MAX_EXPR_LENGTH 4000

typedef struct {
  ey_graph_t *graph;
  ey_text_t text;
  size_t expr_start;  // where the expression at hand begins in `text`
  bool is_dump;
  ey_map_t nodes, axes, sizes;  // their numbers, plus one
} printer_t;

#define PRINT(...) ey_text_printf(&printer->text, __VA_ARGS__)

static printer_t new_printer(ey_graph_t *graph) {
  ey_arena_t *arena = graph->arena;
  return (printer_t){graph, {arena}, .nodes = {arena}, .axes = {arena}, .sizes = {arena}};
}

static int number_of(ey_map_t *numbers, const void *thing) {
  if (!ey_map_get(numbers, thing)) ey_map_put(numbers, thing, (const void *)(numbers->count + 1));
  return (int)(uintptr_t)ey_map_get(numbers, thing) - 1;
}

static bool has_room(const printer_t *printer) {
  return printer->text.length - printer->expr_start < MAX_EXPR_LENGTH;
}

static void print_expr(printer_t *printer, ey_expr_t expr);
static void print_index(printer_t *printer, ey_index_t index);

static void print_atom(printer_t *printer, const ey_atom_t *atom) {
  static const char *const names[] = {"", "", "div", "mod", "min", "max", "clamp"};
  if (atom->kind == EY_ATOM_SYMBOL && *atom->name) {
    PRINT(strpbrk(atom->name, "+-*/ ") ? "(%s)" : "%s", atom->name);
  } else if (atom->kind == EY_ATOM_AXIS) {
    PRINT("i%d", number_of(&printer->axes, atom));
  } else if (atom->kind == EY_ATOM_SYMBOL) {
    PRINT(printer->is_dump ? "s%d" : "?", number_of(&printer->sizes, atom));
  } else if (has_room(printer)) {
    PRINT("%s(", names[atom->kind]);
    if (atom->value) print_expr(printer, atom->value), PRINT(", ");
    print_index(printer, atom->x);
    PRINT(", ");
    print_index(printer, atom->y);
    PRINT(")");
  }
}

// Prints the sign of a sum's next part, and returns its magnitude.
static uint64_t print_sign(printer_t *printer, int64_t value, bool is_first) {
  PRINT("%s", value < 0 ? (is_first ? "-" : " - ") : (is_first ? "" : " + "));
  return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static void print_index(printer_t *printer, ey_index_t index) {
  for (int i = 0; i < index->term_count; i++) {
    const ey_term_t *term = &index->terms[i];
    uint64_t magnitude = print_sign(printer, term->coefficient, i == 0);
    if (magnitude != 1) PRINT("%" PRIu64 "*", magnitude);
    for (int j = 0; j < term->count; j++) {
      if (j) PRINT("*");
      print_atom(printer, term->factors[j]);
    }
  }
  if (index->constant || !index->term_count)
    PRINT("%" PRIu64, print_sign(printer, index->constant, !index->term_count));
}

static void print_indices(printer_t *printer, ey_indices_t indices) {
  PRINT("[");
  for (int i = 0; i < indices.count; i++) {
    if (i) PRINT(",");
    print_index(printer, indices.at[i]);
  }
  PRINT("]");
}

static void print_head(printer_t *printer, ey_expr_t expr) {
  if (expr->node) {
    PRINT("%%%d", number_of(&printer->nodes, expr->node));
    print_indices(printer, ey_expr_indices(expr));
  } else if (expr->kind == EY_EXPR_PICK || expr->kind == EY_EXPR_ACCUMULATOR) {
    bool is_pick = expr->kind == EY_EXPR_PICK;
    PRINT(is_pick ? "pick%d" : "accumulator%d",
          is_pick ? (int)expr->bits : number_of(&printer->axes, expr));
  } else if (expr->kind == EY_EXPR_OP) {
    PRINT("%s", expr->op == EY_OP_cast ? ey_dtype_name(expr->dtype) : ey_ops[expr->op].name);
  } else {
    PRINT("%s over ", expr->kind == EY_EXPR_FOLD ? "fold" : ey_ops[expr->op].name);
    print_indices(printer, ey_expr_indices(expr));
    PRINT("<");
    print_indices(printer, ey_extents(ey_expr_indices(expr)));
  }
}

static void print_expr(printer_t *printer, ey_expr_t expr) {
  if (!has_room(printer)) return;
  if (expr->kind == EY_EXPR_CONSTANT) {
    PRINT("%g", ey_constant_as_double(expr));
  } else if (expr->kind == EY_EXPR_INDEX || expr->kind == EY_EXPR_CONDITION) {
    print_index(printer, expr->indices[0]);
    if (expr->kind == EY_EXPR_CONDITION) PRINT(" >= 0");
  } else {
    print_head(printer, expr);
  }
  for (int i = 0; i < expr->operand_count; i++) {
    PRINT("%s", i ? ", " : expr->kind == EY_EXPR_LOAD ? " if (" : "(");
    print_expr(printer, expr->operands[i]);
  }
  if (expr->operand_count) PRINT(")");
}

static void print_body(printer_t *printer, const ey_node_t *node) {
  printer->axes = (ey_map_t){printer->graph->arena};
  PRINT(" at ");
  print_indices(printer,
                node->kind == EY_NODE_UPDATE ? node->shape : ey_axes(printer->graph, node->shape));
  for (int i = 0; i < node->exprs.count; i++) {
    PRINT("\n      ");
    printer->expr_start = printer->text.length;
    print_expr(printer, node->exprs.items[i]);
    if (!has_room(printer)) PRINT("...");
  }
}

const char *ey_index_text(ey_graph_t *graph, ey_index_t index) {
  printer_t printer = new_printer(graph);
  print_index(&printer, index);
  return ey_text_string(&printer.text);
}

const char *ey_shape_text(ey_graph_t *graph, ey_indices_t shape) {
  printer_t printer = new_printer(graph);
  print_indices(&printer, shape);
  return ey_text_string(&printer.text);
}

const char *ey_type_text(ey_graph_t *graph, const ey_node_t *node) {
  return ey_arena_format(graph->arena, "%s%s", ey_dtype_name(node->dtype),
                         ey_shape_text(graph, node->shape));
}

const char *ey_body_text(ey_graph_t *graph, const ey_node_t *node) {
  printer_t printer = new_printer(graph);
  print_body(&printer, node);
  return ey_text_string(&printer.text);
}

static void print_references(printer_t *printer, const char *label, ey_nodes_t nodes) {
  if (nodes.count) PRINT("%s", label);
  for (int i = 0; i < nodes.count; i++) PRINT(" %%%d", number_of(&printer->nodes, nodes.items[i]));
}

static void print_region(printer_t *printer, const ey_region_t *region) {
  PRINT(" {");
  print_references(printer, " takes", region->arguments);
  print_references(printer, " does", region->effects);
  print_references(printer, " gives", region->results);
  PRINT(" }");
}

static void print_node(printer_t *printer, const ey_node_t *node) {
  static const char *const kinds[] = {
      "constant",  "parameter",  "compute",  "state",       "update",       "result",
      "barrier",   "composite",  "shared",   "argument",    "check",        "require",
      "read_size", "if",         "while",    "global_load", "global_store", "host_call",
      "rank",      "collective", "transfer", "call_part"};
  printer->expr_start = printer->text.length;
  PRINT("  %%%d = %s", number_of(&printer->nodes, node), kinds[node->kind]);
  if (node->dtype != EY_DTYPE_NONE) {
    PRINT(" %s", ey_dtype_name(node->dtype));
    print_indices(printer, node->shape);
  }
  if (node->kind == EY_NODE_RESULT) PRINT(" #%d", node->number);
  if (node->is_placement || node->kind >= EY_NODE_TRANSFER) PRINT(" on device %d", node->device);
  for (int i = 0; i < 2 && node->sizes[i]; i++) {
    PRINT(" (");
    print_index(printer, node->sizes[i]);
    PRINT(")");
  }
  if (node->exprs.count)
    print_body(printer, node);
  else
    print_references(printer, " of", node->inputs);
  for (int i = 0; i < 2 && node->regions[i]; i++) print_region(printer, node->regions[i]);
  if (*node->origin) PRINT("  // %.*s", (int)strcspn(node->origin, "\n"), node->origin);
  PRINT("\n");
}

static void print_function(printer_t *printer, const ey_graph_function_t *function) {
  ey_nodes_t nodes = ey_order_region(printer->graph, function->body).nodes;
  for (int i = 0; i < nodes.count; i++) number_of(&printer->nodes, nodes.items[i]);
  PRINT("function @%s", function->name);
  print_region(printer, function->body);
  PRINT("\n");
  for (int i = 0; i < nodes.count; i++) print_node(printer, nodes.items[i]);
}

const char *ey_graph_text(ey_graph_t *graph) {
  printer_t printer = new_printer(graph);
  printer.is_dump = true;
  for (int i = 0; i < graph->functions.count; i++)
    print_function(&printer, &graph->functions.items[i]);
  return ey_text_string(&printer.text);
}
