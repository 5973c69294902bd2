// Windows' own wildcards ignore case and have no [sets], so these follow fnmatch.
#include "base/os/patterns.h"

// What follows the pattern's first item if that matches `letter`, and otherwise NULL.
static const char *match_one(const char *pattern, unsigned char letter) {
  bool is_negated = *pattern == '[' && (pattern[1] == '!' || pattern[1] == '^');
  const char *first = pattern + 1 + is_negated;
  const char *end = *pattern == '[' && *first ? strchr(first + 1, ']') : NULL;
  if (!end) {
    if (*pattern == '?') return pattern + 1;
    pattern += *pattern == '\\';
    return (unsigned char)*pattern == letter ? pattern + 1 : NULL;
  }
  bool is_member = false;
  for (const char *at = first; at < end; at++) {
    unsigned char low = (unsigned char)*at;
    if (at + 2 < end && at[1] == '-') at += 2;
    is_member |= low <= letter && letter <= (unsigned char)*at;
  }
  return is_member != is_negated ? end + 1 : NULL;
}

// On a mismatch, the latest star takes one more letter.
bool ey_glob_matches(const char *pattern, const char *text) {
  const char *after_star = NULL, *resume = NULL;
  while (*text || *pattern == '*') {
    if (*pattern == '*') {
      after_star = ++pattern, resume = text;
    } else if ((pattern = match_one(pattern, (unsigned char)*text))) {
      text++;
    } else {
      if (!after_star) return false;
      pattern = after_star, text = ++resume;
    }
  }
  return !*pattern;
}
