#include "base/os/libc.h"

#include "base/os/file.h"

const char *ey_basename(const char *path) {
  for (const char *separator; (separator = strpbrk(path, EY_PATH_SEPARATORS));)
    path = separator + 1;
  return path;
}

#if defined(_WIN32) || defined(__APPLE__)
void *ey_memrchr(const void *bytes, int byte, size_t size) {
  while (size--)
    if (((const unsigned char *)bytes)[size] == (unsigned char)byte) return (char *)bytes + size;
  return NULL;
}
#endif

#if defined(_WIN32)
void *ey_memmem(const void *bytes, size_t size, const void *wanted, size_t wanted_size) {
  if (!wanted_size) return (void *)bytes;
  const char *end = (const char *)bytes + size;
  for (const char *at = bytes; (size_t)(end - at) >= wanted_size; at++) {
    at = memchr(at, *(const char *)wanted, (size_t)(end - at) - wanted_size + 1);
    if (!at || memcmp(at, wanted, wanted_size) == 0) return (void *)at;
  }
  return NULL;
}

char *ey_strsep(char **rest, const char *separators) {
  char *word = *rest, *end = word ? strpbrk(word, separators) : NULL;
  if (end) *end++ = '\0';
  *rest = end;
  return word;
}

// Reads a copy in which the point is the current locale's.
double ey_strtod_in_c_locale(const char *text, char **end) {
  char local_point = *localeconv()->decimal_point;
  char *copy = local_point == '.' ? NULL : strdup(text), *copy_end;
  if (!copy) return strtod(text, end);
  char *point = strchr(copy, '.');
  if (point) *point = local_point;
  double value = strtod(copy, &copy_end);
  if (end) *end = (char *)text + (copy_end - copy);
  free(copy);
  return value;
}
#endif
