// Prints kernel IR as C for a CPU.
#pragma once

#include "compiler/print/printer.h"

// The function, without its type or name. Kernels that do the same work give the same text.
ey_text_t ey_print_c(const ey_kernel_t *kernel);
// Starts a translation unit for kernels with this many lanes.
void ey_print_c_prelude(ey_text_t *unit, int lanes, const ey_text_t *kernels, int count);
// Appends that function under a name.
void ey_print_c_function(ey_text_t *unit, const char *name, ey_text_t printed);

// An expression for a vector load or operation, or a statement for a vector store; NULL if it has
// to be done lane by lane.
const char *ey_c_vector_form(ey_printer_t *printer, const ey_value_t *value);
// Whether that form gives NaN for some rare arguments, which the scalar form must then do.
bool ey_c_vector_form_may_give_up(const ey_value_t *value);
