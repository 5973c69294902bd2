#include "compiler/import/json.h"

#include <math.h>
#include <string.h>

void ey_append_json_string(ey_text_t *text, const char *string) {
  ey_text_append(text, "\"", 1);
  for (; *string; string++) {
    bool is_plain = (unsigned char)*string >= ' ' && *string != '"' && *string != '\\';
    ey_text_printf(text, is_plain ? "%c" : "\\u%04x", *string);
  }
  ey_text_append(text, "\"", 1);
}

// The application's locale may write numbers with a comma.
static void append_finite(ey_text_t *text, double value) {
  size_t start = text->length;
  ey_text_printf(text, "%.16e", value);
  char *comma = strchr(text->data + start, ',');
  if (comma) *comma = '.';
}

void ey_append_json_number(ey_text_t *text, double value) {
  if (isnan(value))
    ey_text_printf(text, "NaN");
  else if (isinf(value))
    ey_text_printf(text, "%sInfinity", value < 0 ? "-" : "");
  else
    append_finite(text, value);
}

static void release_json(void *holder) { json_decref(*(json_t **)holder); }

static json_t **new_holder(ey_graph_t *graph) {
  json_t **holder = EY_NEW(graph->arena, json_t *);
  ey_arena_defer(graph->arena, release_json, holder);
  return holder;
}

json_t *ey_new_json_object(ey_graph_t *graph) {
  json_t **holder = new_holder(graph);
  if (!(*holder = json_object())) ey_arena_throw(graph->arena, ey_out_of_memory("settings"));
  return *holder;
}

json_t *ey_parse_json(ey_graph_t *graph, const void *text, size_t size) {
  size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  json_t **holder = new_holder(graph);
  json_error_t error;
  if ((*holder = json_loadb((const char *)text + mark, size - mark, 0, &error))) return *holder;
  ey_fail(graph, EY_INVALID_ARGUMENT, "line %d is not valid JSON: %s", error.line, error.text);
}
