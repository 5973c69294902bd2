// Windows has no regular expressions, and takes those of TRE.
#include "base/os/patterns.h"

#if defined(_WIN32)
#include <tre/regex.h>
#else
#include <regex.h>
#endif

int ey_regex_search(const char *pattern, const char *text) {
  regex_t compiled;
  if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0) return -1;
  int is_found = regexec(&compiled, text, 0, NULL, 0) == 0;
  regfree(&compiled);
  return is_found;
}
