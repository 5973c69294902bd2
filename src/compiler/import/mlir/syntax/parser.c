// Parses operations, their items and their regions. See tree.h for the one grammar.
#include <locale.h>
#include <string.h>

#include "compiler/import/mlir/syntax/scanner.h"

enum { MAX_RESULTS = 1 << 20, MAX_ALIASED_ITEMS = 1 << 24 };

// What a value's name stands for, until its region closes.
typedef struct binding {
  const char *name;
  ey_mlir_definition_t *first;
  int count;
  const struct binding *hidden;
} binding_t;

typedef struct {
  ey_mlir_scanner_t *scanner;
  ey_arena_t *arena;
  ey_map_t visible;
  EY_LIST(const binding_t *) bindings;
  ey_mlir_operation_t *operation;        // NULL in an alias
  ey_mlir_definitions_t declared;        // by the operation, for a region with no block header
  int64_t written_count, aliased_count;  // of the items in groups so far
} parser_t;

// An alias and the number of items that it expands to. That is limited, since aliases of aliases
// can expand exponentially.
typedef struct {
  ey_mlir_item_t item;  // first, since the scanner's map holds items
  int64_t size;
} alias_t;

static void parse_operation(parser_t *parser, ey_mlir_region_t *region);
static bool parse_item(parser_t *parser, ey_mlir_item_t *item);

static void bind(parser_t *parser, ey_mlir_definition_t *first, int count) {
  binding_t *binding = EY_MAKE(parser->arena, binding_t, first->name, first, count,
                               ey_map_get_string(&parser->visible, first->name));
  ey_map_put_string(&parser->visible, first->name, binding);
  EY_PUSH(parser->arena, parser->bindings, binding);
}

static ey_mlir_definition_t *new_definitions(parser_t *parser, const char *name, int count) {
  ey_mlir_definition_t *definitions = EY_NEW_ARRAY(parser->arena, ey_mlir_definition_t, count);
  definitions->name = name;
  return definitions;
}

static void skip_location(ey_mlir_scanner_t *scanner) {
  if (!ey_mlir_sees(scanner, "loc(")) return;
  ey_mlir_expect(scanner, "loc");
  ey_mlir_skip_brackets(scanner);
}

// The `sees_` functions look ahead. They take a copy of the scanner, so they consume nothing.
static bool sees_results(ey_mlir_scanner_t ahead) {
  do {
    if (ey_mlir_peek(&ahead) != '%') return false;
    ey_mlir_name(&ahead);
    if (ey_mlir_accept(&ahead, ":")) {
      if (!ey_mlir_is_digit(ey_mlir_peek(&ahead))) return false;
      ey_mlir_decimal(&ahead);
    }
  } while (ey_mlir_accept(&ahead, ","));
  return ey_mlir_sees(&ahead, "=");
}

static bool is_terminator_name(const char *word) {
  const char *dot = strrchr(word, '.');
  return ey_mlir_is_one_of(dot ? dot + 1 : word, "return yield");
}

static bool sees_operation(ey_mlir_scanner_t ahead) {
  char c = ey_mlir_peek(&ahead);
  if (c == '%') return sees_results(ahead);
  if (c == '"') return strchr(ey_mlir_string(&ahead), '.') && ey_mlir_sees(&ahead, "(");
  const char *word = ey_mlir_word(&ahead);
  if (!word || !(strchr(word, '.') || ey_mlir_is_one_of(word, "return call module"))) return false;
  c = ey_mlir_peek(&ahead);
  return c != '=' && c != ',' && (c != '}' || is_terminator_name(word));
}

static bool sees_alias(ey_mlir_scanner_t ahead) {
  char c = ey_mlir_peek(&ahead);
  return (c == '#' || c == '!') && ey_mlir_name(&ahead) && ey_mlir_sees(&ahead, "=");
}

static bool sees_region(ey_mlir_scanner_t ahead) {
  return ey_mlir_accept(&ahead, "{") &&
         (ey_mlir_sees(&ahead, "^") || sees_operation(ahead) || sees_alias(ahead));
}

static bool sees_declarations(ey_mlir_scanner_t ahead) {
  return ey_mlir_accept(&ahead, "(") && ey_mlir_sees(&ahead, "%") && ey_mlir_name(&ahead) &&
         ey_mlir_accept(&ahead, ":");
}

// (%name: type {attributes} loc(...), ...)
static void parse_declarations(parser_t *parser, ey_mlir_definitions_t *list) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  ey_mlir_expect(scanner, "(");
  if (ey_mlir_accept(scanner, ")")) return;
  do {
    if (ey_mlir_peek(scanner) != '%') ey_mlir_syntax_error(scanner, "expected an argument's name");
    ey_mlir_definition_t *definition = new_definitions(parser, ey_mlir_name(scanner), 1);
    ey_mlir_expect(scanner, ":");
    definition->type = ey_mlir_parse_type(scanner);
    if (ey_mlir_sees(scanner, "{")) {
      ey_mlir_item_t *attributes = EY_NEW(parser->arena, ey_mlir_item_t);
      parse_item(parser, attributes);
      definition->attributes = attributes;
    }
    skip_location(scanner);
    EY_PUSH(parser->arena, *list, definition);
  } while (ey_mlir_accept(scanner, ","));
  ey_mlir_expect(scanner, ")");
}

// `reducer(%a, %x) (%b, %y)` pairs each accumulator with its element, for a block of (a, b, x, y).
static void parse_reducer(parser_t *parser) {
  ey_mlir_definitions_t pairs = {0};
  while (ey_mlir_sees(parser->scanner, "(")) parse_declarations(parser, &pairs);
  for (int side = 0; side < 2; side++)
    for (int i = side; i < pairs.count; i += 2)
      EY_PUSH(parser->arena, parser->declared, pairs.items[i]);
}

static void parse_block(parser_t *parser, ey_mlir_region_t *block) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  if (ey_mlir_sees(scanner, "^")) {
    block->label = ey_mlir_name(scanner);
    if (ey_mlir_sees(scanner, "(")) parse_declarations(parser, &block->arguments);
    ey_mlir_expect(scanner, ":");
  }
  for (int i = 0; i < block->arguments.count; i++) bind(parser, block->arguments.items[i], 1);
  while (!ey_mlir_sees(scanner, "}") && !ey_mlir_sees(scanner, "^")) parse_operation(parser, block);
}

// The `(%i, %j)` of scf.forall.
static void parse_counters(parser_t *parser) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  ey_mlir_expect(scanner, "(");
  do {
    if (ey_mlir_peek(scanner) != '%') ey_mlir_syntax_error(scanner, "expected a counter's name");
    EY_PUSH(parser->arena, parser->declared, new_definitions(parser, ey_mlir_name(scanner), 1));
  } while (ey_mlir_accept(scanner, ","));
  ey_mlir_expect(scanner, ")");
}

static void parse_region(parser_t *parser) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  if (!parser->operation) ey_mlir_syntax_error(scanner, "an alias cannot hold a region");
  ey_mlir_region_t *region = EY_NEW(parser->arena, ey_mlir_region_t);
  EY_PUSH(parser->arena, parser->operation->regions, region);
  ey_mlir_expect(scanner, "{");
  int outer_count = parser->bindings.count;
  if (!ey_mlir_sees(scanner, "^")) region->arguments = parser->declared;
  parse_block(parser, region);
  while (!ey_mlir_accept(scanner, "}")) {
    ey_mlir_region_t *block = EY_NEW(parser->arena, ey_mlir_region_t);
    region->next = block;
    parse_block(parser, region = block);
  }
  while (parser->bindings.count > outer_count) {
    const binding_t *binding = parser->bindings.items[--parser->bindings.count];
    ey_map_put_string(&parser->visible, binding->name, binding->hidden);
  }
}

static void parse_value(parser_t *parser, ey_mlir_item_t *item) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  const char *start = scanner->at, *name = ey_mlir_name(scanner);
  if (ey_mlir_accept(scanner, "=")) {  // a loop's argument, and then its first value
    EY_PUSH(parser->arena, parser->declared, new_definitions(parser, name, 1));
    if (ey_mlir_peek(scanner) != '%') ey_mlir_syntax_error(scanner, "expected a value");
    start = scanner->at;
    name = ey_mlir_name(scanner);
  }
  int64_t number = 0;
  if (scanner->at < scanner->end && *scanner->at == '#' && ey_mlir_accept(scanner, "#"))
    number = ey_mlir_decimal(scanner);
  const binding_t *binding = ey_map_get_string(&parser->visible, name);
  if (!binding || number >= binding->count || !parser->operation) {
    scanner->at = start;
    ey_mlir_syntax_error(scanner, binding ? "%s has no such result" : "%s is not defined here",
                         name);
  }
  *item = (ey_mlir_item_t){EY_MLIR_VALUE, .integer = parser->operation->operands.count};
  ey_mlir_definition_t *used = binding->first + number;
  if (used->block && used->block->next) used->is_used_in_other_blocks = true;
  EY_PUSH(parser->arena, parser->operation->operands, used);
}

static char parse_separator(ey_mlir_scanner_t *scanner) {
  if (ey_mlir_accept(scanner, ",")) return ',';
  if (ey_mlir_accept(scanner, ":")) return ':';
  if (ey_mlir_accept(scanner, "=")) return '=';
  bool is_arrow = ey_mlir_accept(scanner, "->") || ey_mlir_accept_word(scanner, "to") ||
                  ey_mlir_accept_word(scanner, "into");
  return is_arrow ? '>' : 0;
}

static bool ends_operation(parser_t *parser) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  char c = ey_mlir_peek(scanner);
  // In `scf.for %i = ...`, `%i =` is the loop's counter and not the start of the next operation.
  if (c == '%' && !parser->operation->operands.count && !strcmp(parser->operation->name, "scf.for"))
    return false;
  if (c == '^' && !parser->operation->successors.count && !strcmp(parser->operation->name, "cf.br"))
    return false;
  return !c || c == '}' || c == '^' || ey_mlir_sees(scanner, "{-#") || sees_alias(*scanner) ||
         sees_operation(*scanner);
}

// Items up to the bracket `close` or, if that is NULL, to the end of the operation.
static void parse_items(parser_t *parser, ey_mlir_item_t *group, const char *close) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  group->kind = EY_MLIR_GROUP;
  const ey_mlir_item_t **link = &group->first;
  while (close || !ends_operation(parser)) {
    char separator = parse_separator(scanner);
    if (close && ey_mlir_accept(scanner, close)) return;
    char c = ey_mlir_peek(scanner);
    if (close && (!c || strchr(")]}>", c))) ey_mlir_syntax_error(scanner, "expected '%s'", close);
    ey_mlir_item_t item = {0};
    parser->written_count++;
    if (!parse_item(parser, &item)) continue;
    if (!close && separator == ':' && item.kind == EY_MLIR_WORD)
      ey_mlir_syntax_error(scanner, "'%s' is not a type", item.text);
    ey_mlir_item_t *copy = EY_COPY(parser->arena, &item);
    copy->separator = separator;
    *link = copy;
    link = &copy->next;
  }
}

static void parse_group(parser_t *parser, ey_mlir_item_t *item) {
  char open = *parser->scanner->at++;
  parse_items(parser, item, open == '(' ? ")" : open == '[' ? "]" : open == '{' ? "}" : ">");
}

// The elements are read later, since their type comes after them.
static void parse_elements(parser_t *parser, ey_mlir_item_t *item, bool is_resource) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  if (is_resource) {
    ey_mlir_expect(scanner, "<");
    const char *name = ey_mlir_word(scanner);
    *item = (ey_mlir_item_t){EY_MLIR_RESOURCE, .text = name ? name : ey_mlir_string(scanner)};
    ey_mlir_expect(scanner, ">");
  } else {
    const char *start = scanner->at + 1;
    ey_mlir_skip_brackets(scanner);
    *item =
        (ey_mlir_item_t){EY_MLIR_DENSE, .text = start, .length = (size_t)(scanner->at - 1 - start)};
  }
  ey_mlir_expect(scanner, ":");
  item->type = ey_mlir_parse_type(scanner);
}

static bool parse_after_word(parser_t *parser, ey_mlir_item_t *item, const char *word) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  char next = ey_mlir_peek(scanner);
  if (next == '<' && ey_mlir_is_one_of(word, "dense dense_resource")) {
    parse_elements(parser, item, strcmp(word, "dense") != 0);
  } else if (!strcmp(word, "affine_map")) {
    *item = ey_mlir_parse_map(scanner);
  } else if (ey_mlir_is_one_of(word, "true false")) {
    *item = (ey_mlir_item_t){EY_MLIR_INTEGER, .integer = *word == 't', .real = *word == 't'};
  } else if (!strcmp(word, "reducer")) {
    parse_reducer(parser);
    return false;
  } else if (!strcmp(word, "applies")) {
    const char *name = ey_mlir_word(scanner);
    *item = (ey_mlir_item_t){EY_MLIR_WORD, .key = word, .text = name ? name : ""};
  } else if (next == '(' || next == '[' || next == '<') {
    parse_group(parser, item);
    item->key = item->text = word;
  } else {
    *item = (ey_mlir_item_t){EY_MLIR_WORD, .text = word};
  }
  return true;
}

static bool parse_named(parser_t *parser, ey_mlir_item_t *item) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  const char *start = scanner->at;
  bool is_quoted = *start == '"';
  const char *word = is_quoted ? ey_mlir_string(scanner) : ey_mlir_word(scanner);
  if (word && ey_mlir_accept(scanner, "=")) {
    bool is_item = parse_item(parser, item);
    item->key = word;
    return is_item;
  }
  if (is_quoted) {
    *item = (ey_mlir_item_t){EY_MLIR_STRING, .text = word};
    return true;
  }
  const char *after = scanner->at;
  scanner->at = start;
  *item = (ey_mlir_item_t){EY_MLIR_TYPE, .type = ey_mlir_try_type(scanner)};
  if (item->type) return true;
  if (!word) ey_mlir_syntax_error(scanner, "expected a value, an attribute or a type");
  scanner->at = after;
  return parse_after_word(parser, item, word);
}

static void parse_hashed(parser_t *parser, ey_mlir_item_t *item) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  const char *start = scanner->at, *name = ey_mlir_name(scanner);
  const alias_t *alias = ey_map_get_string(&scanner->aliases, name);
  if (alias) {
    *item = alias->item;
    if ((parser->aliased_count += alias->size) > MAX_ALIASED_ITEMS)
      ey_mlir_syntax_error(scanner, "the aliases expand to over %d items", MAX_ALIASED_ITEMS);
  } else if (ey_mlir_sees(scanner, "<")) {
    parse_group(parser, item);
    item->key = item->text = name;
  } else if (strchr(name, '.')) {
    *item = (ey_mlir_item_t){EY_MLIR_WORD, .text = name};
  } else {
    scanner->at = start;
    ey_mlir_syntax_error(scanner, "the alias %s is not defined", name);
  }
}

static void parse_symbol(parser_t *parser, ey_mlir_item_t *item) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  bool is_quoted = ey_mlir_sees(scanner, "@\"") && ey_mlir_accept(scanner, "@");
  *item = (ey_mlir_item_t){EY_MLIR_SYMBOL,
                           .text = is_quoted ? ey_mlir_string(scanner) : ey_mlir_name(scanner) + 1};
  if (!strncmp(item->text, "check.", 6)) scanner->file->has_checks = true;
}

// `^label`, and perhaps the values for that block's arguments.
static void parse_successor(parser_t *parser, ey_mlir_item_t *item) {
  if (!parser->operation) ey_mlir_syntax_error(parser->scanner, "an alias cannot name a block");
  EY_PUSH(parser->arena, parser->operation->successors, ey_mlir_name(parser->scanner));
  *item = (ey_mlir_item_t){EY_MLIR_GROUP};
  if (ey_mlir_sees(parser->scanner, "(")) parse_group(parser, item);
}

// False if what it read, such as a region or a location, leaves no item.
static bool parse_any(parser_t *parser, ey_mlir_item_t *item) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  char c = ey_mlir_peek(scanner);
  bool is_item = false;
  if (ey_mlir_sees(scanner, "loc("))
    skip_location(scanner);
  else if (sees_region(*scanner))
    parse_region(parser);
  else if (sees_declarations(*scanner))
    parse_declarations(parser, &parser->declared);
  else
    is_item = !ey_mlir_accept(scanner, "?") && !ey_mlir_accept(scanner, ":");
  if (!is_item) return false;
  if (!c) ey_mlir_syntax_error(scanner, "expected more");
  if (strchr("([{<", c))
    parse_group(parser, item);
  else if (c == '%')
    parse_value(parser, item);
  else if (c == '^')
    parse_successor(parser, item);
  else if (c == '#')
    parse_hashed(parser, item);
  else if (c == '@')
    parse_symbol(parser, item);
  else if (c == '-' || ey_mlir_is_digit(c))
    *item = ey_mlir_number(scanner);
  else
    return parse_named(parser, item);
  return true;
}

static bool parse_item(parser_t *parser, ey_mlir_item_t *item) {
  ey_mlir_descend(parser->scanner);
  bool is_item = parse_any(parser, item);
  parser->scanner->depth--;
  return is_item;
}

static void collect_types(parser_t *parser, const ey_mlir_item_t *item, ey_mlir_types_t *types) {
  if (item->type) EY_PUSH(parser->arena, *types, item->type);
  if (item->kind != EY_MLIR_GROUP || item->key) return;
  for (const ey_mlir_item_t *inner = item->first; inner; inner = inner->next)
    if (inner->kind == EY_MLIR_TYPE && !inner->key && inner->separator != ':')
      EY_PUSH(parser->arena, *types, inner->type);
}

static ey_mlir_types_t find_result_types(parser_t *parser, const ey_mlir_operation_t *operation) {
  ey_mlir_types_t types = {0};
  bool follows_arrow = false;
  for (const ey_mlir_item_t *item = operation->items.first; item; item = item->next) {
    if (item->separator == '>') types.count = 0;
    if (item->separator == ':' && !types.count) follows_arrow = false;
    follows_arrow |= item->separator == '>';
    collect_types(parser, item, &types);
  }
  int extra = follows_arrow ? 0 : types.count - operation->results.count;
  return extra > 0 ? (ey_mlir_types_t){types.items + extra, types.count - extra} : types;
}

static void parse_results(parser_t *parser, ey_mlir_operation_t *operation) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  do {
    if (ey_mlir_peek(scanner) != '%') ey_mlir_syntax_error(scanner, "expected a result's name");
    const char *name = ey_mlir_name(scanner);
    int64_t count = ey_mlir_accept(scanner, ":") ? ey_mlir_decimal(scanner) : 1;
    if (count < 1 || count > MAX_RESULTS - operation->results.count)
      ey_mlir_syntax_error(scanner, "an operation has from 1 to %d named results", MAX_RESULTS);
    ey_mlir_definition_t *definitions = new_definitions(parser, name, (int)count);
    for (int i = 0; i < count; i++) EY_PUSH(parser->arena, operation->results, definitions + i);
  } while (ey_mlir_accept(scanner, ","));
  ey_mlir_expect(scanner, "=");
}

// Only the first of a run such as `%x:3` has the name.
static void bind_results(parser_t *parser, const ey_mlir_definitions_t *results) {
  for (int first = 0, end = 1; first < results->count; first = end++) {
    while (end < results->count && !results->items[end]->name) end++;
    bind(parser, results->items[first], end - first);
  }
}

static void parse_name(parser_t *parser, ey_mlir_operation_t *operation) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  ey_mlir_locate(scanner, &operation->line, &operation->column);
  operation->start = scanner->at;
  operation->piece = scanner->piece;
  bool is_generic = ey_mlir_sees(scanner, "\"");
  const char *name = is_generic ? ey_mlir_string(scanner) : ey_mlir_word(scanner);
  if (!name || !(strchr(name, '.') || ey_mlir_is_one_of(name, "return call module"))) {
    scanner->at = operation->start;
    ey_mlir_syntax_error(scanner, "expected an MLIR operation");
  }
  // The torch dialect writes an operator that it lacks as `torch.operator "torch.aten.name"(...)`.
  if (!strcmp(name, "torch.operator") && ey_mlir_sees(scanner, "\""))
    name = ey_mlir_string(scanner);
  if (!strncmp(name, "mhlo.", 5)) name = ey_arena_format(parser->arena, "stablehlo%s", name + 4);
  operation->name = name;
  operation->opens_with_bracket = !is_generic && ey_mlir_sees(scanner, "(");
  ey_map_put_string(&scanner->file->names, name, operation);
  if (!strncmp(name, "check.", 6)) scanner->file->has_checks = true;
}

static void parse_alias(parser_t *parser) {
  const char *name = ey_mlir_name(parser->scanner);
  ey_mlir_expect(parser->scanner, "=");
  alias_t *alias = EY_NEW(parser->arena, alias_t);
  int64_t before = parser->written_count + parser->aliased_count;
  parse_item(parser, &alias->item);
  alias->size = parser->written_count + parser->aliased_count - before;
  if (ey_mlir_accept(parser->scanner, ":")) ey_mlir_parse_type(parser->scanner);
  ey_map_put_string(&parser->scanner->aliases, name, &alias->item);
}

static void parse_operation(parser_t *parser, ey_mlir_region_t *region) {
  ey_mlir_operation_t *outer = parser->operation;
  ey_mlir_definitions_t outer_declared = parser->declared;
  parser->operation = NULL;
  parser->declared = (ey_mlir_definitions_t){0};
  if (sees_alias(*parser->scanner)) {
    parse_alias(parser);
  } else {
    ey_mlir_operation_t *operation = parser->operation = EY_NEW(parser->arena, ey_mlir_operation_t);
    if (ey_mlir_sees(parser->scanner, "%")) parse_results(parser, operation);
    parse_name(parser, operation);
    if (operation->opens_with_bracket && !strcmp(operation->name, "scf.forall"))
      parse_counters(parser);
    parse_items(parser, &operation->items, NULL);
    for (int i = 0; i < operation->results.count; i++) operation->results.items[i]->block = region;
    operation->result_types = find_result_types(parser, operation);
    bind_results(parser, &operation->results);
    EY_PUSH(parser->arena, region->operations, operation);
  }
  parser->operation = outer;
  parser->declared = outer_declared;
}

// {-# dialect_resources: { builtin: { name: "0x..." } } #-}
static void parse_resources(parser_t *parser) {
  ey_mlir_scanner_t *scanner = parser->scanner;
  while (!ey_mlir_accept(scanner, "#-}")) {
    if (ey_mlir_accept(scanner, "}") || ey_mlir_accept(scanner, ",")) continue;
    const char *name = ey_mlir_word(scanner);
    if (!name) name = ey_mlir_string(scanner);
    ey_mlir_expect(scanner, ":");
    if (ey_mlir_accept(scanner, "{") || ey_mlir_word(scanner)) continue;
    ey_mlir_item_t *item = EY_NEW(parser->arena, ey_mlir_item_t);
    item->kind = EY_MLIR_DENSE;
    item->text = ey_mlir_raw_string(scanner, &item->length) - 1;
    item->length += 2;
    ey_map_put_string(&scanner->file->resources, name, item);
  }
}

static void free_locale(void *file) {
  locale_t locale = ((ey_mlir_file_t *)file)->number_locale;
  if (locale) freelocale(locale);
}

void ey_mlir_parse(ey_graph_t *graph, ey_source_t source, const ey_options_t *options,
                   ey_mlir_file_t *file) {
  ey_arena_t *arena = graph->arena;
  file->resources.arena = file->names.arena = arena;
  // The application's locale may write numbers with a comma.
  ey_arena_defer(arena, free_locale, file);
  file->number_locale = newlocale(LC_ALL_MASK, "C", NULL);
  if (!file->number_locale) ey_fail(graph, EY_RESOURCE_EXHAUSTED, "no memory for a locale");

  const char *text = (const char *)source.data;
  ey_mlir_scanner_t scanner = {
      graph, options, file, source.path, text, text, text + source.size, .aliases = {arena}};
  if (ey_mlir_accept(&scanner, "\xEF\xBB\xBF")) scanner.begin = scanner.at;
  parser_t parser = {&scanner, arena, {arena}};
  while (ey_mlir_peek(&scanner) || scanner.at < scanner.end) {
    if (ey_mlir_accept(&scanner, "{-#"))
      parse_resources(&parser);
    else
      parse_operation(&parser, &file->top);
  }
}
