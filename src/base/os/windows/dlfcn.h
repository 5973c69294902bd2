// As much of dlopen as library.c needs.
#pragma once

#include <stdio.h>

#include "base/os/windows/win32.h"

enum { RTLD_NOW = 0, RTLD_GLOBAL = 0, RTLD_NOLOAD = 1 };
#define RTLD_DEFAULT GetModuleHandleW(NULL)

// A bare name is looked for beside the program and in the system, never in the current folder.
static inline void *dlopen(const char *file, int flags) {
  HMODULE module = NULL;
  if (flags & RTLD_NOLOAD)
    GetModuleHandleExW(0, ey_widen_path(file).text, &module);
  else
    module = LoadLibraryExW(ey_widen_path(file).text, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  return module;
}

static inline void *dlsym(void *module, const char *name) {
  return (void *)GetProcAddress(module, name);
}

static inline void dlclose(void *module) { FreeLibrary(module); }

static inline const char *dlerror(void) {
  static _Thread_local char text[32];
  snprintf(text, sizeof text, "Windows error %lu", GetLastError());
  return text;
}
