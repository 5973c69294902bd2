// Reads an einsum's equation into a label for each axis.
#include <string.h>

#include "compiler/ops/contraction.h"

// A letter is its own label. The axes of an ellipsis are labelled ..., -2, -1.
static ey_ints_t parse_term(ey_graph_t *graph, const char *term, size_t length, int hidden_count) {
  ey_ints_t labels = {0};
  for (size_t i = 0; i < length; i++) {
    char letter = term[i];
    if (strncmp(term + i, "...", 3) == 0) {
      for (int label = -hidden_count; label < 0; label++) ey_ints_append(graph, &labels, label);
      i += 2;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      ey_ints_append(graph, &labels, letter);
    } else if (letter != ' ') {
      ey_fail(graph, EY_INVALID_ARGUMENT, "'%c' cannot stand there in the equation", letter);
    }
  }
  return labels;
}

// With no arrow, the result has the ellipsis and then the letters that occur once, in order.
static ey_ints_t implied_result(ey_graph_t *graph, const char *equation, int hidden_count) {
  ey_ints_t labels = parse_term(graph, "...", 3, hidden_count);
  for (int letter = 'A'; letter <= 'z'; letter++)
    if (strchr(equation, letter) && strchr(equation, letter) == strrchr(equation, letter))
      ey_ints_append(graph, &labels, letter);
  return labels;
}

ey_node_t *ey_einsum_equation(ey_graph_t *graph, const char *equation, ey_nodes_t tensors) {
  const char *term = equation;
  int count = tensors.count, most_hidden = 0;
  ey_labelled_t *operands = EY_NEW_ARRAY(graph->arena, ey_labelled_t, count);
  for (int i = 0; i < count; i++) {
    size_t length = strcspn(term, ",-");
    if ((term[length] == ',') != (i + 1 < count))
      ey_fail(graph, EY_INVALID_ARGUMENT, "\"%s\" does not have %d operands", equation, count);
    ey_node_t *x = tensors.items[i];
    int hidden_count = ey_rank_of(x) - parse_term(graph, term, length, 0).count;
    operands[i] = (ey_labelled_t){x, parse_term(graph, term, length, hidden_count)};
    most_hidden = EY_MAX(most_hidden, hidden_count);
    term += length + (i + 1 < count);
  }
  if (*term && term[1] != '>')
    ey_fail(graph, EY_INVALID_ARGUMENT, "\"%s\" has a stray -", equation);
  ey_ints_t result = *term ? parse_term(graph, term + 2, strlen(term + 2), most_hidden)
                           : implied_result(graph, equation, most_hidden);
  return ey_einsum(graph, operands, count, result, ey_sum_dtype(tensors.items[0]->dtype));
}
