// Strength reduction, which costs a C compiler far more to find than it costs to print. A pointer
// that moves evenly in a loop is declared before the loop, and stepped in its head:
//
//   f32 *v7 = v4;
//   for (i64 v5 = 0; v5 < 96ll; v5++, v7 += 16ll) {
#pragma once

#include "compiler/print/printer.h"

// Prints the declarations, and gives what the loop's head adds after its counter's step.
const char *ey_declare_stepped_pointers(ey_printer_t *printer, const ey_value_t *loop);
// Whether that has declared this value, so that the loop's body must not define it.
bool ey_is_stepped_pointer(const ey_printer_t *printer, const ey_value_t *value);
