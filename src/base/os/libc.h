// The extensions of glibc that the rest of the source uses, for C libraries that lack them. On
// those systems the build includes this before every file.
#pragma once

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

// What follows the last separator of a path. POSIX's function of this name may change its argument.
const char *ey_basename(const char *path);
#define basename ey_basename

#if defined(_WIN32) || defined(__APPLE__)
void *ey_memrchr(const void *bytes, int byte, size_t size);
#define memrchr ey_memrchr
#endif

#if defined(__APPLE__)
#include <xlocale.h>
#elif defined(_WIN32)
#define EDQUOT 10069  // as in Windows Sockets

void *ey_memmem(const void *bytes, size_t size, const void *wanted, size_t wanted_size);
char *ey_strsep(char **rest, const char *separators);
#define memmem ey_memmem
#define strsep ey_strsep

// The only locale that the source asks for is "C".
typedef const char *locale_t;
#define newlocale(categories, name, base) ((char *)(name))
#define freelocale(locale) ((void)(locale))
double ey_strtod_in_c_locale(const char *text, char **end);
#define strtod_l(text, end, locale) ey_strtod_in_c_locale(text, end)
#endif
