#include "compiler/analysis/signature.h"

static void add_word(ey_signature_t *signature, uint64_t word) {
  ey_text_append(&signature->bytes, &word, sizeof word);
}

// Adds the thing's number, and gives whether it is new and so has yet to be described.
static bool add_name(ey_signature_t *signature, const void *thing) {
  uintptr_t number = (uintptr_t)ey_map_get(&signature->numbers, thing);
  add_word(signature, number);
  if (!number) ey_map_put(&signature->numbers, thing, (const void *)(signature->numbers.count + 1));
  return !number;
}

static void add_index(ey_signature_t *signature, ey_index_t index);

static void add_node(ey_signature_t *signature, ey_node_t *node) {
  if (!add_name(signature, node)) return;
  EY_PUSH(signature->graph->arena, signature->nodes, node);
  add_word(signature, node->kind | node->dtype << 8 | (unsigned)node->is_constant << 16 |
                          (uint64_t)node->unrolled_axes << 32);
  add_word(signature, (uint64_t)node->shape.count);
  for (int i = 0; i < node->shape.count; i++) add_index(signature, node->shape.at[i]);
}

static void add_term(ey_signature_t *signature, const ey_term_t *term) {
  add_word(signature, (uint64_t)term->coefficient);
  add_word(signature, (uint64_t)term->count);
  for (int i = 0; i < term->count; i++) {
    const ey_atom_t *atom = term->factors[i];
    if (!add_name(signature, atom)) continue;
    add_word(signature, atom->kind == EY_ATOM_SYMBOL ? (uintptr_t)atom : atom->kind);
    if (atom->x) add_index(signature, atom->x);
    if (atom->y) add_index(signature, atom->y);
    if (atom->value) ey_sign_expr(signature, atom->value);
  }
}

static bool comes_before(const ey_term_t *x, const ey_term_t *y) {
  return x->coefficient != y->coefficient ? x->coefficient < y->coefficient : x < y;
}

// An index keeps its terms in the order in which their atoms were made, which differs from graph to
// graph. So they are added in the order of their coefficients.
static void add_index(ey_signature_t *signature, ey_index_t index) {
  add_word(signature, (uint64_t)index->constant);
  add_word(signature, (uint64_t)index->term_count);
  const ey_term_t *last = NULL;
  for (int i = 0; i < index->term_count; i++) {
    const ey_term_t *next = NULL;
    for (const ey_term_t *term = index->terms; term < index->terms + index->term_count; term++)
      if ((!last || comes_before(last, term)) && (!next || comes_before(term, next))) next = term;
    add_term(signature, last = next);
  }
}

void ey_sign_expr(ey_signature_t *signature, ey_expr_t expr) {
  if (!add_name(signature, expr)) return;
  add_word(signature, expr->kind | expr->op << 8 | expr->dtype << 16 |
                          (uint64_t)expr->index_count << 24 | (uint64_t)expr->operand_count << 32);
  add_word(signature, expr->bits);
  if (expr->node) add_node(signature, expr->node);
  for (int i = 0; i < expr->index_count; i++) add_index(signature, expr->indices[i]);
  for (int i = 0; i < expr->operand_count; i++) ey_sign_expr(signature, expr->operands[i]);
}

ey_signature_t ey_sign_nodes(ey_graph_t *graph, ey_nodes_t nodes) {
  ey_signature_t signature = {graph, {graph->arena}, {graph->arena}};
  for (int i = 0; i < nodes.count; i++) {
    add_node(&signature, nodes.items[i]);
    if (nodes.items[i]->kind != EY_NODE_COMPUTE) continue;
    ey_indices_t axes = ey_axes(graph, nodes.items[i]->shape);
    for (int j = 0; j < axes.count; j++) add_index(&signature, axes.at[j]);
    ey_sign_expr(&signature, ey_body(nodes.items[i]));
  }
  return signature;
}
