// Parses affine maps, such as `<(i, j)[n] -> (i * 2 + n, j mod 4)>`.
#include "compiler/import/mlir/syntax/scanner.h"

typedef struct {
  ey_mlir_scanner_t *scanner;
  ey_strings_t names;  // the dimensions, then the symbols
} map_parser_t;

static ey_mlir_item_t *parse_sum(map_parser_t *parser);

static ey_mlir_item_t *new_item(map_parser_t *parser, ey_mlir_item_kind_t kind, int64_t integer) {
  return EY_MAKE(parser->scanner->graph->arena, ey_mlir_item_t, kind, .integer = integer);
}

static ey_mlir_item_t *combine(map_parser_t *parser, char operator, ey_mlir_item_t * left,
                               const ey_mlir_item_t *right) {
  ey_mlir_descend(parser->scanner);  // a long chain is a deep tree
  ey_mlir_item_t *item = new_item(parser, EY_MLIR_ARITHMETIC, operator);
  left->next = right;
  item->first = left;
  return item;
}

static ey_mlir_item_t *parse_factor(map_parser_t *parser) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  if (ey_mlir_accept(scanner, "-")) {
    ey_mlir_descend(scanner);
    return combine(parser, '-', new_item(parser, EY_MLIR_INTEGER, 0), parse_factor(parser));
  }
  if (ey_mlir_accept(scanner, "(")) {
    ey_mlir_descend(scanner);
    ey_mlir_item_t *inner = parse_sum(parser);
    ey_mlir_expect(scanner, ")");
    return inner;
  }
  if (ey_mlir_is_digit(ey_mlir_peek(scanner)))
    return new_item(parser, EY_MLIR_INTEGER, ey_mlir_decimal(scanner));
  for (int i = 0; i < parser->names.count; i++)
    if (ey_mlir_accept_word(scanner, parser->names.items[i]))
      return new_item(parser, EY_MLIR_DIMENSION, i);
  ey_mlir_syntax_error(scanner, "expected a number, or one of the map's dimensions or symbols");
}

static char accept_product_operator(ey_mlir_scanner_t *scanner) {
  if (ey_mlir_accept(scanner, "*")) return '*';
  if (ey_mlir_accept_word(scanner, "floordiv")) return '/';
  if (ey_mlir_accept_word(scanner, "ceildiv")) return '^';
  return ey_mlir_accept_word(scanner, "mod") ? '%' : 0;
}

static ey_mlir_item_t *parse_product(map_parser_t *parser) {
  ey_mlir_item_t *product = parse_factor(parser);
  for (char sign; (sign = accept_product_operator(parser->scanner));)
    product = combine(parser, sign, product, parse_factor(parser));
  return product;
}

static ey_mlir_item_t *parse_sum(map_parser_t *parser) {
  ey_mlir_item_t *sum = parse_product(parser);
  for (char sign; (sign = ey_mlir_peek(parser->scanner)) == '+' || sign == '-';) {
    parser->scanner->at++;
    sum = combine(parser, sign, sum, parse_product(parser));
  }
  return sum;
}

static void parse_names(map_parser_t *parser, const char *close) {
  for (const char *name; (name = ey_mlir_word(parser->scanner));) {
    EY_PUSH(parser->scanner->graph->arena, parser->names, name);
    ey_mlir_accept(parser->scanner, ",");
  }
  if (parser->names.count > EY_MAX_AXES)
    ey_mlir_syntax_error(parser->scanner, "a map can have at most %d dimensions", EY_MAX_AXES);
  ey_mlir_expect(parser->scanner, close);
}

ey_mlir_item_t ey_mlir_parse_map(ey_mlir_scanner_t *scanner) {
  map_parser_t parser = {scanner};
  ey_mlir_expect(scanner, "<");
  ey_mlir_expect(scanner, "(");
  parse_names(&parser, ")");
  if (ey_mlir_accept(scanner, "[")) parse_names(&parser, "]");
  ey_mlir_expect(scanner, "->");
  ey_mlir_expect(scanner, "(");
  ey_mlir_item_t map = {EY_MLIR_MAP, .integer = parser.names.count};
  int depth = scanner->depth;
  for (const ey_mlir_item_t **link = &map.first; !ey_mlir_accept(scanner, ")");) {
    if (map.first) ey_mlir_expect(scanner, ",");
    ey_mlir_item_t *result = parse_sum(&parser);
    scanner->depth = depth;
    *link = result;
    link = &result->next;
  }
  ey_mlir_expect(scanner, ">");
  return map;
}
