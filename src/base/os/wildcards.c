// Shell-style patterns on POSIX systems, whose C library has them.

#include <fnmatch.h>

#include "base/os/patterns.h"

bool ey_glob_matches(const char *pattern, const char *text) {
  return fnmatch(pattern, text, 0) == 0;
}
