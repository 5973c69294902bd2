// Reports what a module holds, as --iree-scheduling-dump-statistics-format asks.
#ifndef EY_COMPILER_HOST_STATISTICS_H
#define EY_COMPILER_HOST_STATISTICS_H

#include "compiler/host/module_builder.h"

void ey_report_module_statistics(const ey_module_builder_t *module);

#endif  // EY_COMPILER_HOST_STATISTICS_H
