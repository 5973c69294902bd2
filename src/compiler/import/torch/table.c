#include "compiler/import/torch/table.h"

#include "base/text.h"
#include "compiler/import/torch/listing.h"
#include "compiler/import/torch/operators/operators.h"

static const ey_aten_row_t *const families[] = {
#define EY_ATEN_FAMILY(name) ey_aten_##name##_rows,
#include "compiler/import/torch/operators/families.def"
#undef EY_ATEN_FAMILY
};

static void add(ey_aten_table_t *table, ey_aten_operator_t entry, const char *name) {
  ey_arena_t *arena = table->graph->arena;
  entry.name = name;
  const ey_aten_operator_t *kept = EY_COPY(arena, &entry);
  ey_map_put_string(&table->by_name, name, kept);
  EY_PUSH(arena, table->operators, kept);
}

static void add_forms(ey_aten_table_t *table, ey_aten_operator_t entry, const char *name) {
  ey_arena_t *arena = table->graph->arena;
  const char *colons = strstr(name, "::");
  if (colons) {
    add(table, entry, ey_arena_format(arena, "%.*s.%s", (int)(colons - name), name, colons + 2));
    return;
  }
  int length = (int)strcspn(name, ".");
  const char *overload = name + length;
  add(table, entry, ey_arena_format(arena, "aten.%s", name));
  // An operator such as `unsqueeze_` changes no elements, and later calls read only its result.
  bool is_view = entry.row->flags & (EY_ATEN_VIEW | EY_ATEN_RESHAPE);
  entry.writes = !is_view;
  add(table, entry,
      ey_starts_with(name, "__") ? ey_arena_format(arena, "aten.__i%s", name + 2)
                                 : ey_arena_format(arena, "aten.%.*s_%s", length, name, overload));
  entry.copies = true;
  if (is_view)
    add(table, entry, ey_arena_format(arena, "aten.%.*s_copy%s", length, name, overload));
}

static void add_row(ey_aten_table_t *table, const ey_aten_row_t *row) {
  ey_arena_t *arena = table->graph->arena;
  ey_aten_operator_t entry = {.row = row};
  ey_strings_t words = ey_split(arena, row->parameters, ' ');
  for (int i = 0; i < words.count && *words.items[i]; i++) {
    ey_strings_t sides = ey_split(arena, words.items[i], '=');
    EY_PUSH(arena, entry.parameters, sides.items[0]);
    EY_PUSH(arena, entry.defaults, sides.count > 1 ? sides.items[1] : NULL);
  }
  ey_strings_t names = ey_split(arena, row->names, ' ');
  for (int i = 0; i < names.count; i++) add_forms(table, entry, names.items[i]);
}

ey_aten_table_t *ey_aten_table(ey_graph_t *graph, const ey_options_t *options) {
  ey_aten_table_t *table =
      EY_MAKE(graph->arena, ey_aten_table_t, graph, options, .by_name = {graph->arena});
  for (size_t i = 0; i < EY_COUNT_OF(families); i++)
    for (const ey_aten_row_t *row = families[i]; row->names; row++) add_row(table, row);
  return table;
}

const ey_aten_operator_t *ey_aten_find(const ey_aten_table_t *table, const char *name) {
  return ey_map_get_string(&table->by_name, name);
}

ey_strings_t ey_aten_list_operators(ey_arena_t *arena) {
  const ey_aten_table_t *table = ey_aten_table(ey_graph_create(arena), NULL);
  ey_strings_t list = {0};
  for (int i = 0; i < table->operators.count; i++) {
    EY_PUSH(arena, list, table->operators.items[i]->name);
    EY_PUSH(arena, list, table->operators.items[i]->row->parameters);
  }
  return list;
}
