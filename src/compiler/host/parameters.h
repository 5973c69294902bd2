// Writes a module together with the parameter archives that the flags ask for.
#ifndef EY_COMPILER_HOST_PARAMETERS_H
#define EY_COMPILER_HOST_PARAMETERS_H

#include "compiler/host/module_builder.h"

// No file is replaced until all of them are whole.
void ey_module_write_with_archives(ey_module_builder_t *module, const char *path);

#endif  // EY_COMPILER_HOST_PARAMETERS_H
