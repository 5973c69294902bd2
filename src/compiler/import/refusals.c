#include "compiler/import/refusals.h"

struct ey_missing_operator {
  const char *name, *first_place, *reason;
  int count;
};

bool ey_note_missing(ey_graph_t *graph, ey_missing_t *missing, const char *name, const char *place,
                     const char *reason) {
  missing->by_name.arena = graph->arena;
  struct ey_missing_operator *entry = ey_map_get_string(&missing->by_name, name);
  if (!entry) {
    entry = EY_MAKE(graph->arena, struct ey_missing_operator, name, place, reason);
    ey_map_put_string(&missing->by_name, name, entry);
    EY_PUSH(graph->arena, missing->operators, entry);
  }
  return ++entry->count == 1;
}

void ey_refuse_missing(ey_graph_t *graph, const ey_missing_t *missing, const char *advice) {
  ey_text_t text = {graph->arena};
  for (int i = 0; i < missing->operators.count; i++) {
    const struct ey_missing_operator *entry = missing->operators.items[i];
    ey_add_detail(graph, "operator", entry->name);
    ey_text_printf(&text, "\n  %s (%s", entry->name, entry->first_place);
    if (entry->count > 1) ey_text_printf(&text, " and %d more", entry->count - 1);
    ey_text_printf(&text, ")");
    if (entry->reason) ey_text_printf(&text, ": %s", entry->reason);
  }
  if (text.length)
    ey_fail(graph, EY_UNIMPLEMENTED, "unsupported operators:%s%s", text.data, advice);
}

void ey_warn_of_host_call(const ey_options_t *options, const char *path, const char *name,
                          const char *advice) {
  ey_warn(options,
          "%s: %s is a custom operator, so the application must register a host function of that "
          "name%s",
          path, name, advice);
}

// --iree-input-demote-f32-to-f16 is not among these, since it also acts as --precision=f16.
void ey_warn_of_type_flags(const ey_options_t *options, const char *format) {
  if (options->demote_f64 || options->demote_i64 || options->promote_f16 || options->promote_bf16)
    ey_warn(options,
            "--iree-input-demote-* and -promote-* change only the types of MLIR; "
            "this %s model keeps its own",
            format);
}
