// Opens a library with dlopen, fills in its table of functions, and remembers any failure.
#include "base/os/library.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"

#if defined(_WIN32)
#include "base/os/windows/dlfcn.h"
#else
#include <dlfcn.h>
#endif

static ey_status_t open_library(ey_library_t *library) {
  const char *variable = library->variable, *chosen[] = {variable ? getenv(variable) : NULL, NULL};
  bool is_chosen = chosen[0] && *chosen[0];
  library->handle = RTLD_DEFAULT;
  if (!is_chosen && library->is_global && ey_library_symbol(library, library->symbols)) return NULL;
  for (const char *const *file = is_chosen ? chosen : library->files; *file; file++)
    if ((library->handle = dlopen(*file, RTLD_NOW | (library->is_global ? RTLD_GLOBAL : 0))))
      return NULL;
  ey_status_t status =
      ey_status_make(EY_UNAVAILABLE, "%s cannot be loaded (%s)", library->title, dlerror());
  if (is_chosen) return ey_status_annotate(status, "that path comes from %s", variable);
  return variable ? ey_status_annotate(status, "install it, or set %s to its path", variable)
                  : status;
}

static ey_status_t open_and_start(ey_library_t *library) {
  EY_TRY(open_library(library));
  char *function = library->functions;
  for (const char *name = library->symbols; *name; name += strlen(name) + 1) {
    void *address = ey_library_symbol(library, name);
    if (!address)
      return ey_status_make(EY_UNAVAILABLE, "the library found for %s is too old: it lacks %s",
                            library->title, name);
    memcpy(function, &address, sizeof address);
    function += sizeof address;
  }
  return library->start ? library->start() : NULL;
}

// ey_once passes no argument, so the library goes through here.
static _Thread_local ey_library_t *requested;

static void load_requested(void) {
  ey_library_t *library = requested;
  ey_status_t status = open_and_start(library);
  const char *reason = ey_status_message(status);
  if (status)
    snprintf(library->failure, sizeof library->failure, "%s", *reason ? reason : "out of memory");
  ey_status_free(status);
}

ey_status_t ey_library_load(ey_library_t *library) {
  requested = library;
  ey_once(&library->once, load_requested);
  return *library->failure ? ey_status_make(EY_UNAVAILABLE, "%s", library->failure) : NULL;
}

void *ey_library_symbol(const ey_library_t *library, const char *name) {
  return dlsym(library->handle, name);
}

void *ey_symbol_if_loaded(const char *file, const char *name) {
  void *handle = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
  if (!handle) return NULL;
  void *address = dlsym(handle, name);
  dlclose(handle);
  return address;
}
