// Evaluates the formulas in a .pt2 file, which are all Python expressions over integers:
//
//   a size    Add(Mul(Integer(2), Symbol('s7', positive=True, integer=True)), Integer(1))
//   a guard   (L['x'].size()[0] % 2) == 0
//
// Truth is 0 or 1. Anything else, such as a float, makes the whole formula unknown.
#include <ctype.h>
#include <stdlib.h>

#include "base/text.h"
#include "compiler/import/torch/program.h"

enum { MOST_DEPTH = 100, HIGHEST_POWER = 8 };
// Stands for every symbol where only the order and the density of strides matter.
enum { EXAMPLE_SIZE = 1021 };

typedef struct {
  ey_pt2_t *reader;
  ey_graph_t *graph;
  const char *at;
  ey_index_t stand_in;       // for symbols with no value; may be NULL
  bool replaces_all;         // it stands for those that have one too
  const char *unknown_name;  // of the one symbol that it stood for
  bool has_failed;
  int depth;
} parser_t;

static ey_index_t parse_binary(parser_t *parser, int level);

static ey_index_t give_up(parser_t *parser) {
  parser->has_failed = true;
  parser->at = "";
  return ey_int(parser->graph, 1);
}

static bool accept(parser_t *parser, const char *token) {
  parser->at += strspn(parser->at, " ");
  if (!ey_starts_with(parser->at, token)) return false;
  parser->at += strlen(token);
  return true;
}

static const char *text_until(parser_t *parser, const char *ends) {
  size_t length = strcspn(parser->at, ends);
  parser->at += length;
  return ey_arena_string(parser->graph->arena, parser->at - length, length);
}

static ey_index_t negation(ey_graph_t *graph, ey_index_t x) { return ey_index_is_zero(graph, x); }
static ey_index_t is_below(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  return ey_index_is_negative(graph, ey_index_sub(graph, x, y));
}

typedef enum {
  OR,
  AND,
  EQUAL,
  UNEQUAL,
  AT_MOST,
  AT_LEAST,
  BELOW,
  ABOVE,
  ADD,
  SUBTRACT,
  POWER,
  MULTIPLY,
  DIVIDE,
  MODULO,
  DIVIDE_UP,
  LEAST,
  GREATEST
} operation_t;

// An operation is written between its operands, with a precedence, or as any of some functions.
static const struct {
  const char *token;
  int level;
  const char *functions;
} operations[] = {
    [OR] = {"or ", 1, ""},
    [AND] = {"and ", 2, ""},
    [EQUAL] = {"==", 3, ""},
    [UNEQUAL] = {"!=", 3, ""},
    [AT_MOST] = {"<=", 3, ""},
    [AT_LEAST] = {">=", 3, ""},
    [BELOW] = {"<", 3, ""},
    [ABOVE] = {">", 3, ""},
    [ADD] = {"+", 4, "Add Integer Identity"},
    [SUBTRACT] = {"-", 4, ""},
    [POWER] = {"**", 6, "Pow PowByNatural"},
    [MULTIPLY] = {"*", 5, "Mul"},
    [DIVIDE] = {"//", 5, "FloorDiv CleanDiv"},
    [MODULO] = {"%", 5, "Mod PythonMod"},
    [DIVIDE_UP] = {NULL, 0, "CeilDiv"},
    [LEAST] = {NULL, 0, "Min min torch.sym_min"},
    [GREATEST] = {NULL, 0, "Max max torch.sym_max"},
};

static ey_index_t combine(parser_t *parser, operation_t operation, ey_index_t x, ey_index_t y) {
  ey_graph_t *graph = parser->graph;
  bool divides = operation == DIVIDE || operation == MODULO || operation == DIVIDE_UP;
  if (parser->has_failed || (divides && (y->low < 0 || y->high < 1))) return give_up(parser);
  ey_index_t power = ey_int(graph, 1);
  switch (operation) {
    case OR:
    case GREATEST: return ey_index_max(graph, x, y);
    case AND:
    case LEAST: return ey_index_min(graph, x, y);
    case EQUAL: return negation(graph, ey_index_sub(graph, x, y));
    case UNEQUAL: return negation(graph, combine(parser, EQUAL, x, y));
    case AT_MOST: return negation(graph, is_below(graph, y, x));
    case AT_LEAST: return negation(graph, is_below(graph, x, y));
    case BELOW: return is_below(graph, x, y);
    case ABOVE: return is_below(graph, y, x);
    case ADD: return ey_index_add(graph, x, y);
    case SUBTRACT: return ey_index_sub(graph, x, y);
    case MULTIPLY: return ey_index_mul(graph, x, y);
    case DIVIDE: return ey_index_div(graph, x, y);
    case MODULO: return ey_index_mod(graph, x, y);
    case DIVIDE_UP: return ey_index_ceil_div(graph, x, y);
    default:
      if (!ey_is_static(y) || y->constant < 0 || y->constant > HIGHEST_POWER)
        return give_up(parser);
      for (int i = 0; i < y->constant; i++) power = ey_index_mul(graph, power, x);
      return power;
  }
}

static ey_index_t parse_symbol(parser_t *parser) {
  const char *name = text_until(parser, "'");
  text_until(parser, ")");
  ey_index_t known =
      parser->replaces_all ? parser->stand_in : ey_map_get_string(&parser->reader->sizes, name);
  if (!accept(parser, ")")) return give_up(parser);
  if (known) return known;
  if (!parser->stand_in || (parser->unknown_name && strcmp(name, parser->unknown_name) != 0))
    return give_up(parser);
  parser->unknown_name = name;
  return parser->stand_in;
}

// L['d']['a'][0] is the input d_a_0. One that came as a keyword may lack the first part.
static ey_aten_value_t *parse_input(parser_t *parser) {
  ey_text_t name = {parser->graph->arena};
  size_t second = 0;
  for (int count = 0; accept(parser, "["); count++) {
    if (count) ey_text_append(&name, "_", 1);
    if (count == 1) second = name.length;
    for (const char *key = text_until(parser, "]"); *key; key++)
      if (*key != '\'')
        ey_text_printf(&name, "%c",
                       isalnum((unsigned char)*key) ? tolower((unsigned char)*key) : '_');
    accept(parser, "]");
  }
  ey_aten_value_t *input = ey_map_get_string(&parser->reader->inputs, ey_text_string(&name));
  return input ? input : ey_map_get_string(&parser->reader->inputs, ey_text_string(&name) + second);
}

static ey_index_t parse_input_size(parser_t *parser) {
  ey_aten_value_t *input = parse_input(parser);
  if (input && input->size) return input->size;
  if (!input || !accept(parser, ".size()[")) return give_up(parser);
  long axis = strtol(text_until(parser, "]"), NULL, 10);
  const ey_node_t *tensor = input->tensor.real;
  return accept(parser, "]") && axis >= 0 && axis < ey_rank_of(tensor) ? tensor->shape.at[axis]
                                                                       : give_up(parser);
}

static ey_index_t parse_call(parser_t *parser) {
  const char *name = text_until(parser, "(");
  operation_t operation = OR;
  while (operation <= GREATEST &&
         (!*name ||
          ey_position_of(ey_split(parser->graph->arena, operations[operation].functions, ' '),
                         name) < 0))
    operation++;
  if (operation > GREATEST || !accept(parser, "(")) return give_up(parser);
  ey_index_t value = parse_binary(parser, 1);
  while (accept(parser, ",")) value = combine(parser, operation, value, parse_binary(parser, 1));
  return accept(parser, ")") ? value : give_up(parser);
}

static ey_index_t parse_operand(parser_t *parser) {
  ey_graph_t *graph = parser->graph;
  if (accept(parser, "not ")) return negation(graph, parse_binary(parser, operations[EQUAL].level));
  if (accept(parser, "-"))
    return ey_index_scale(graph, parse_binary(parser, operations[POWER].level), -1);
  if (accept(parser, "Symbol('")) return parse_symbol(parser);
  if (accept(parser, "(")) {
    ey_index_t value = parse_binary(parser, 1);
    return accept(parser, ")") ? value : give_up(parser);
  }
  if (ey_starts_with(parser->at, "L[") && accept(parser, "L")) return parse_input_size(parser);
  if (!isdigit((unsigned char)*parser->at)) return parse_call(parser);
  char *end;
  int64_t value = strtoll(parser->at, &end, 10);
  parser->at = end;
  // Only the open end of a slice is larger, and every size is below both.
  return ey_int(graph, EY_MIN(value, EY_MAX_SIZE << 10));
}

// Takes the operations of this precedence and above.
static ey_index_t parse_binary(parser_t *parser, int level) {
  if (++parser->depth > MOST_DEPTH) return give_up(parser);
  ey_index_t value = parse_operand(parser);
  for (operation_t operation = OR; operation <= MODULO;) {
    if (operations[operation].level < level || !accept(parser, operations[operation].token)) {
      operation++;
      continue;
    }
    value =
        combine(parser, operation, value, parse_binary(parser, operations[operation].level + 1));
    operation = OR;
  }
  parser->depth--;
  return value;
}

static ey_index_t evaluate(parser_t *parser) {
  parser->graph = parser->reader->graph;
  ey_index_t value = parse_binary(parser, 1);
  return parser->has_failed || *parser->at ? NULL : value;
}

const char *ey_pt2_formula(ey_pt2_t *reader, const json_t *size) {
  const json_t *expression = json_object_get(size, "as_expr");
  return expression ? ey_pt2_text(reader, expression, "expr_str") : NULL;
}

const char *ey_pt2_symbol(ey_pt2_t *reader, const char *formula) {
  parser_t parser = {reader, reader->graph, formula ? formula : ""};
  return accept(&parser, "Symbol('") ? text_until(&parser, "'") : NULL;
}

ey_index_t ey_pt2_size(ey_pt2_t *reader, const json_t *size) {
  const char *formula = ey_pt2_formula(reader, size);
  if (!formula) {
    int64_t value = ey_pt2_integer(reader, ey_pt2_field(reader, size, "as_int"));
    return value >= -EY_MAX_SIZE && value <= EY_MAX_SIZE ? ey_int(reader->graph, value) : NULL;
  }
  ey_index_t value = ey_map_get_string(&reader->sizes, formula);
  if (!value && (value = evaluate(&(parser_t){reader, .at = formula})))
    ey_map_put_string(&reader->sizes, formula, value);
  return value;
}

void ey_pt2_learn_size(ey_pt2_t *reader, const json_t *size, ey_index_t value, bool solves) {
  ey_graph_t *graph = reader->graph;
  const char *formula = ey_pt2_formula(reader, size), *symbol = ey_pt2_symbol(reader, formula);
  if (!formula || ey_pt2_size(reader, size)) return;
  parser_t parser = {reader, .at = formula, .stand_in = ey_axis(graph, ey_int(graph, EY_MAX_SIZE))};
  ey_index_t line = solves && !symbol ? evaluate(&parser) : NULL;
  ey_index_t slope = line ? ey_index_stride(graph, line, parser.stand_in) : NULL;
  if (slope && ey_is_static(slope) && slope->constant > 0) {
    ey_index_t rest = ey_index_sub(graph, line, ey_index_mul(graph, slope, parser.stand_in));
    value = ey_index_div(graph, ey_index_sub(graph, value, rest), slope);
    symbol = parser.unknown_name;
  }
  ey_map_put_string(&reader->sizes, symbol ? symbol : formula, value);
}

static const json_t *hint_of(const json_t *size) {
  const json_t *expression = json_object_get(size, "as_expr");
  return json_object_get(expression ? json_object_get(expression, "hint") : size, "as_int");
}

// The values that they had while tracing or, if `is_made_up`, would have for some other inputs.
static ey_ints_t examples(ey_pt2_t *reader, const json_t *sizes, bool is_made_up) {
  ey_ints_t values = {0};
  for (size_t i = 0; i < json_array_size(sizes); i++) {
    const json_t *size = json_array_get(sizes, i);
    parser_t parser = {reader, .at = ey_pt2_formula(reader, size),
                       ey_int(reader->graph, EXAMPLE_SIZE), true};
    ey_index_t made_up = is_made_up && parser.at ? evaluate(&parser) : NULL;
    ey_ints_append(reader->graph, &values,
                   made_up ? made_up->constant : json_integer_value(hint_of(size)));
  }
  return values;
}

ey_aten_type_t ey_pt2_type(ey_pt2_t *reader, const json_t *description) {
  ey_graph_t *graph = reader->graph;
  const json_t *sizes = ey_pt2_field(reader, description, "sizes"),
               *strides = ey_pt2_field(reader, description, "strides");
  ey_require_count(graph, (int)json_array_size(strides), (int64_t)json_array_size(sizes),
                   "strides");
  ey_aten_type_t type = {ey_pt2_dtype(reader, description), .has_rank = true};
  bool lacks_hint = false;  // as a size that depends on data does
  for (size_t i = 0; i < json_array_size(sizes); i++) {
    ey_append(graph, &type.shape, ey_pt2_size(reader, json_array_get(sizes, i)));
    lacks_hint |= !hint_of(json_array_get(sizes, i)) || !hint_of(json_array_get(strides, i));
  }
  if (type.shape.count > EY_MAX_RANK)
    ey_fail(graph, EY_UNIMPLEMENTED, "a tensor can have at most %d dimensions", EY_MAX_RANK);
  ey_aten_layout_t layout = {
      examples(reader, sizes, lacks_hint), examples(reader, strides, lacks_hint),
      ey_pt2_size(reader, ey_pt2_field(reader, description, "storage_offset")),
      ey_pt2_text(reader, ey_pt2_field(reader, description, "device"), "type")};
  type.layout = EY_COPY(graph->arena, &layout);
  return type;
}

void ey_pt2_require_guards(ey_pt2_t *reader) {
  ey_graph_t *graph = reader->graph;
  const json_t *guards = json_object_get(reader->program, "guards_code");
  for (size_t i = 0; i < json_array_size(guards); i++) {
    const char *text = json_string_value(json_array_get(guards, i));
    // An input of any strides is read as if it had those that were traced.
    if (!text || strstr(text, ".stride()") || strstr(text, ".storage_offset()")) continue;
    ey_index_t holds = evaluate(&(parser_t){reader, .at = text});
    if (holds)
      ey_require_equal(
          graph, holds, ey_int(graph, 1),
          ey_arena_format(graph->arena,
                          "the model was traced for inputs with %s; trace it again for this size",
                          text));
    else
      ey_warn(reader->options,
              "%s: the model was traced for inputs with %s, which calls will not check",
              reader->archive.path, text);
  }
}
