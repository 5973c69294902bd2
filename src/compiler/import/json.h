// Reads JSON for importers, and writes that in which a host function gets its attributes.
#pragma once

#include <jansson.h>

#include "compiler/graph/graph.h"

// The arena owns what these give.
json_t *ey_parse_json(ey_graph_t *graph, const void *text, size_t size);
json_t *ey_new_json_object(ey_graph_t *graph);

void ey_append_json_string(ey_text_t *text, const char *string);
// JSON has no spelling for the values that are not finite, so these are Python's.
void ey_append_json_number(ey_text_t *text, double value);
