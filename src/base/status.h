// Ways to build on a status that the public interface has no need of.
#ifndef EY_BASE_STATUS_H
#define EY_BASE_STATUS_H

#include <stdarg.h>

#include "eyrie/base.h"

// Returns from the calling function if `call` fails.
#define EY_TRY(call)                   \
  do {                                 \
    ey_status_t try_status = (call);   \
    if (try_status) return try_status; \
  } while (0)

ey_status_t ey_status_make_va(ey_status_code_t code, const char *format, va_list arguments)
    EY_PRINTF(2, 0);
// A failure whose code suits `error_number`, and whose message ends with the system's text for it.
ey_status_t ey_status_from_errno(int error_number, const char *format, ...) EY_PRINTF(2, 3);
// Consumes `status` and returns it with "; context" appended. NULL stays NULL.
ey_status_t ey_status_annotate(ey_status_t status, const char *format, ...) EY_PRINTF(2, 3);
ey_status_t ey_status_clone(ey_status_t status);
// Consumes both and returns the first failure, if any.
ey_status_t ey_status_join(ey_status_t first, ey_status_t second);

#endif  // EY_BASE_STATUS_H
