// Programs that torch.export.save wrote.
#pragma once

#include "compiler/import/import.h"

bool ey_is_pt2(ey_source_t source);
void ey_import_pt2(ey_graph_t *graph, ey_source_t source, const ey_options_t *options);
