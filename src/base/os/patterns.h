// Matching text against patterns. The functions of <strings.h>, such as strcasecmp, come with it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <strings.h>

// `pattern` is a shell wildcard, such as `matmul_*`.
bool ey_glob_matches(const char *pattern, const char *text);

// Whether an extended regular expression occurs in `text`: 1 or 0, or -1 if it is malformed.
int ey_regex_search(const char *pattern, const char *text);
