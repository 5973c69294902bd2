// Walks the operations. Values are numbered within each operation that is isolated from above, and
// a region takes the next numbers for as long as it lasts.
#include <string.h>

#include "compiler/import/mlir/bytecode/reader.h"

// What an operation has, after its name and its location.
enum {
  HAS_ATTRIBUTES = 0x01,
  HAS_RESULTS = 0x02,
  HAS_OPERANDS = 0x04,
  HAS_SUCCESSORS = 0x08,
  HAS_REGIONS = 0x10,
  HAS_USE_ORDERS = 0x20,
  HAS_PROPERTIES = 0x40,
};

typedef struct {
  int number;                     // in the text
  bool is_parameter;              // of a function, whose input it names
  const ey_mlir_decoded_t *type;  // NULL until it is defined
} value_t;

typedef EY_LIST(value_t) values_t;

typedef struct {
  ey_mlir_bytecode_t file;
  ey_text_t text;
  int value_count;
  ey_map_t is_unknown;  // by the name of an operation whose properties cannot be read
  ey_text_t unknown;
} printer_t;

typedef struct {
  values_t *values;  // of the isolated operation around it
  int next;          // the first of those that it has yet to define
  bool is_function;
} region_t;

#define WRITE(printer, ...) ey_mlir_write(&(printer)->file, &(printer)->text, __VA_ARGS__)

static value_t define(printer_t *printer, region_t *region, ey_cursor_t *cursor, uint64_t type,
                      bool is_parameter) {
  ey_cursor_require(cursor, region->next < region->values->count);
  int number = is_parameter ? region->next : printer->value_count++;
  return region->values->items[region->next++] =
             (value_t){number, is_parameter, ey_mlir_type_at(&printer->file, type)};
}

// The order of each value's uses changes no result.
static void skip_use_orders(ey_cursor_t *cursor, int value_count) {
  for (int count = value_count > 1 ? ey_cursor_count(cursor) : 1; count--;) {
    if (value_count > 1) ey_cursor_number(cursor);
    for (uint64_t uses = ey_cursor_flagged(cursor, &(bool){0}); uses--;) ey_cursor_number(cursor);
  }
}

static void note_unknown(printer_t *printer, const char *name) {
  if (ey_map_get_string(&printer->is_unknown, name)) return;
  ey_map_put_string(&printer->is_unknown, name, name);
  ey_add_detail(printer->file.graph, "operator", name);
  ey_text_printf(&printer->unknown, "\n  %s", name);
}

static void append_pairs(ey_arena_t *arena, ey_mlir_decoded_t *to, const ey_mlir_decoded_t *from) {
  EY_PUSH_ALL(arena, to->items, from->items);
}

// An operation that its producer did not know has one dictionary for its properties.
static void read_properties(printer_t *printer, ey_mlir_operation_name_t operation,
                            ey_cursor_t values, ey_mlir_decoded_t *attributes) {
  ey_mlir_bytecode_t *file = &printer->file;
  ey_arena_t *arena = file->graph->arena;
  if (!operation.is_registered)
    append_pairs(arena, attributes, ey_mlir_attribute_at(file, ey_cursor_number(&values)));
  else if (!ey_mlir_read_properties(file, operation.name, values, attributes))
    note_unknown(printer, operation.name);
}

static values_t read_operands(ey_arena_t *arena, const region_t *region, ey_cursor_t *cursor) {
  values_t operands = {0};
  for (int count = ey_cursor_count(cursor); count--;) {
    value_t value = region->values->items[ey_cursor_index(cursor, region->values->count)];
    if (!value.type)
      ey_fail(cursor->graph, EY_UNIMPLEMENTED, "a value is used before it is defined");
    EY_PUSH(arena, operands, value);
  }
  return operands;
}

static void write_name(printer_t *printer, value_t value) {
  WRITE(printer, "%%%s%d", value.is_parameter ? "arg" : "", value.number);
}

static void write_values(printer_t *printer, values_t values, bool as_types) {
  for (int i = 0; i < values.count; i++) {
    if (i) WRITE(printer, ", ");
    if (as_types)
      WRITE(printer, "%s", values.items[i].type->text);
    else
      write_name(printer, values.items[i]);
  }
}

static void write_regions(printer_t *printer, const region_t *outer, ey_cursor_t *cursor,
                          bool is_function);

static void write_operation(printer_t *printer, region_t *region, ey_cursor_t *cursor) {
  ey_mlir_bytecode_t *file = &printer->file;
  ey_arena_t *arena = file->graph->arena;
  ey_mlir_operation_name_t operation =
      file->names.items[ey_cursor_index(cursor, file->names.count)];
  uint8_t parts = *ey_cursor_bytes(cursor, 1).at;
  ey_cursor_number(cursor);
  ey_mlir_decoded_t attributes = {0};
  if (parts & HAS_ATTRIBUTES)
    append_pairs(arena, &attributes, ey_mlir_attribute_at(file, ey_cursor_number(cursor)));
  if (parts & HAS_PROPERTIES)
    read_properties(printer, operation,
                    file->properties.items[ey_cursor_index(cursor, file->properties.count)],
                    &attributes);
  values_t results = {0}, operands = {0};
  for (int count = parts & HAS_RESULTS ? ey_cursor_count(cursor) : 0; count--;)
    EY_PUSH(arena, results, define(printer, region, cursor, ey_cursor_number(cursor), false));
  if (parts & HAS_OPERANDS) operands = read_operands(arena, region, cursor);
  if (parts & HAS_SUCCESSORS)
    ey_fail(file->graph, EY_UNIMPLEMENTED, "%s branches between blocks, which is not supported",
            operation.name);
  if (parts & HAS_USE_ORDERS) skip_use_orders(cursor, results.count);
  // Such a cast lies between a type of VHLO and the same type in another dialect.
  if (!strcmp(operation.name, "builtin.unrealized_conversion_cast") && !(parts & HAS_REGIONS) &&
      results.count == 1 && operands.count == 1 &&
      !strcmp(results.items[0].type->text, operands.items[0].type->text)) {
    region->values->items[region->next - 1] = operands.items[0];
    return;
  }
  const char *name = ey_mlir_text_name(arena, operation.name, region->is_function);
  write_values(printer, results, false);
  WRITE(printer, "%s\"%s\"(", results.count ? " = " : "", name);
  write_values(printer, operands, false);
  WRITE(printer, ") <{");
  ey_mlir_write_attributes(file, &printer->text, operation.name, &attributes);
  WRITE(printer, "}>");
  if (parts & HAS_REGIONS) write_regions(printer, region, cursor, !strcmp(name, "func.func"));
  WRITE(printer, " : (");
  write_values(printer, operands, true);
  WRITE(printer, ") -> (");
  write_values(printer, results, true);
  WRITE(printer, ")\n");
}

static void write_arguments(printer_t *printer, region_t *region, ey_cursor_t *cursor) {
  uint64_t version = printer->file.version;
  int count = ey_cursor_count(cursor);
  WRITE(printer, "^bb0(");
  for (int i = 0; i < count; i++) {
    bool has_location = true;
    value_t value =
        define(printer, region, cursor,
               version >= EY_BYTECODE_OPTIONAL_LOCATIONS ? ey_cursor_flagged(cursor, &has_location)
                                                         : ey_cursor_number(cursor),
               region->is_function);
    if (has_location) ey_cursor_number(cursor);
    if (i) WRITE(printer, ", ");
    write_name(printer, value);
    WRITE(printer, ": %s", value.type->text);
  }
  WRITE(printer, "):\n");
  if (version >= EY_BYTECODE_USE_ORDERS && *ey_cursor_bytes(cursor, 1).at)
    skip_use_orders(cursor, count);
}

static void write_block(printer_t *printer, region_t *region, ey_cursor_t *cursor) {
  bool has_arguments;
  uint64_t count = ey_cursor_flagged(cursor, &has_arguments);
  if (has_arguments) write_arguments(printer, region, cursor);
  while (count--) write_operation(printer, region, cursor);
}

static void write_region(printer_t *printer, values_t *values, ey_cursor_t *cursor,
                         bool is_function) {
  int block_count = ey_cursor_count(cursor);
  if (block_count > 1)
    ey_fail(cursor->graph, EY_UNIMPLEMENTED, "a region has several blocks, which is not supported");
  if (!block_count) return;
  region_t region = {values, values->count, is_function};
  int first = values->count, count = ey_cursor_count(cursor);
  for (int i = 0; i < count; i++) EY_PUSH(printer->text.arena, *values, {0});
  write_block(printer, &region, cursor);
  ey_cursor_require(cursor, region.next == first + count);
  values->count = first;
}

static void write_regions(printer_t *printer, const region_t *outer, ey_cursor_t *cursor,
                          bool is_function) {
  bool is_isolated;
  uint64_t count = ey_cursor_flagged(cursor, &is_isolated);
  ey_cursor_t section;
  if (is_isolated && printer->file.version >= EY_BYTECODE_REGION_SECTIONS) {
    section = ey_mlir_read_section(&printer->file, cursor, &(int){0});
    cursor = &section;
  }
  values_t own = {0};
  ey_mlir_nest(&printer->file, 1);
  for (uint64_t i = 0; i < count; i++) {
    WRITE(printer, "%s{\n", i ? ", " : " (");
    write_region(printer, is_isolated ? &own : outer->values, cursor, is_function);
    WRITE(printer, "}%s", i + 1 == count ? ")" : "");
  }
  ey_mlir_nest(&printer->file, -1);
}

ey_source_t ey_mlir_bytecode_as_text(ey_graph_t *graph, ey_source_t source, ey_map_t *resources) {
  ey_arena_t *arena = graph->arena;
  printer_t printer = {ey_mlir_open_bytecode(graph, source), {arena}, 0, {arena}, {arena}};
  printer.file.resources = resources;
  ey_cursor_t cursor = printer.file.operations;
  write_block(&printer, &(region_t){&(values_t){0}}, &cursor);
  if (printer.unknown.length)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "bytecode does not name the properties of these operations, and Eyrie does not know "
            "them; print the file as text with `mlir-opt` or `iree-opt`:%s",
            printer.unknown.data);
  return (ey_source_t){source.path, (const uint8_t *)ey_text_string(&printer.text),
                       printer.text.length};
}
