// What every importer says of the parts of a model that it cannot take.
#pragma once

#include "compiler/import/import.h"

// The operators of a model that an importer lacks, gathered so that one error can name them all.
// A zeroed value is empty.
typedef struct {
  ey_map_t by_name;
  EY_LIST(struct ey_missing_operator *) operators;
} ey_missing_t;

// `place` reads as `node "fc"` or `line 7`, and `reason` may be NULL. Returns whether this is the
// operator's first use.
bool ey_note_missing(ey_graph_t *graph, ey_missing_t *missing, const char *name, const char *place,
                     const char *reason);
// Fails if any has been noted. `advice` ends the message.
void ey_refuse_missing(ey_graph_t *graph, const ey_missing_t *missing, const char *advice);

void ey_warn_of_host_call(const ey_options_t *options, const char *path, const char *name,
                          const char *advice);
// Warns of the flags that change the types of MLIR, if any is given for a model of this format.
void ey_warn_of_type_flags(const ey_options_t *options, const char *format);
