// The drivers that are known by name, and the URIs that choose between them.
#include <stdio.h>

#include "base/os/thread.h"
#include "runtime/drivers/drivers.h"
#include "runtime/hal/device.h"

enum { MAX_OPTIONS = 32 };

static ey_mutex_t lock = EY_MUTEX_INITIALIZER;
// Entries are only ever added, so readers need no lock.
static const ey_driver_t *_Atomic drivers[EY_MAX_DRIVERS] = {
    &ey_local_sync_driver, &ey_local_task_driver,
#ifndef EY_NO_GPU_DRIVERS
    &ey_cuda_driver,       &ey_hip_driver,        &ey_vulkan_driver, &ey_webgpu_driver,
#endif
};

const ey_driver_t *ey_driver_at(size_t index) {
  return index < EY_MAX_DRIVERS ? atomic_load(&drivers[index]) : NULL;
}

static size_t position_of(const char *name) {
  size_t index = 0;
  while (ey_driver_at(index) && strcmp(ey_driver_at(index)->name, name) != 0) index++;
  return index;
}

static bool is_complete(const ey_driver_t *given) {
  ey_driver_t driver;
  ey_copy_sized(&driver, sizeof driver, given);
  return driver.name && driver.description && driver.enumerate && driver.open && driver.close &&
         driver.allocate && driver.free && driver.check_format && driver.load && driver.unload &&
         (driver.perform || driver.submit) && !driver.prepare == !driver.discard &&
         !driver.join == !driver.leave;
}

ey_status_t ey_driver_register(const ey_driver_t *driver) {
  if (!is_complete(driver))
    return ey_status_make(EY_INVALID_ARGUMENT, "the driver lacks a name or a required function");
  ey_mutex_lock(&lock);
  size_t index = position_of(driver->name);
  bool is_taken = ey_driver_at(index) != NULL;
  if (!is_taken && index < EY_MAX_DRIVERS) atomic_store(&drivers[index], driver);
  ey_mutex_unlock(&lock);
  if (is_taken) return ey_status_make(EY_ALREADY_EXISTS, "driver '%s' exists", driver->name);
  if (index < EY_MAX_DRIVERS) return NULL;
  return ey_status_make(EY_RESOURCE_EXHAUSTED, "at most %d drivers can be known", EY_MAX_DRIVERS);
}

ey_status_t ey_driver_find(const char *name, const ey_driver_t **out) {
  if ((*out = ey_driver_at(position_of(name)))) return NULL;
  if (!strcmp(name, "amdgpu"))
    return ey_status_make(EY_NOT_FOUND, "there is no driver 'amdgpu'; use 'hip' for AMD GPUs");
  char known[256] = "";
  for (size_t i = 0; ey_driver_at(i); i++) {
    size_t used = strlen(known);
    snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", ey_driver_at(i)->name);
  }
  return ey_status_make(EY_NOT_FOUND, "there is no driver '%s'; the drivers are %s", name, known);
}

// Ends `text` at `separator` and returns what followed it, or the empty string.
static char *cut(char *text, const char *separator) {
  char *found = strstr(text, separator);
  if (!found) return text + strlen(text);
  *found = '\0';
  return found + strlen(separator);
}

static ey_status_t open_uri(const char *uri, char *text, ey_allocator_t heap, ey_device_t **out) {
  ey_device_option_t options[MAX_OPTIONS];
  char *query = cut(text, "?");
  ey_device_request_t request = {cut(text, "://"), options, 0, heap};
  while (*query) {
    if (request.option_count == MAX_OPTIONS)
      return ey_status_make(EY_INVALID_ARGUMENT, "a URI has at most %d options", MAX_OPTIONS);
    char *key = query;
    query = cut(query, "&");
    options[request.option_count++] = (ey_device_option_t){key, cut(key, "=")};
  }
  const ey_driver_t *driver;
  EY_TRY(ey_driver_find(text, &driver));
  return ey_device_open(driver, uri, &request, out);
}

ey_status_t ey_device_create(const char *uri, ey_allocator_t heap, ey_device_t **out) {
  *out = NULL;
  if (!uri) uri = "local-task";
  size_t size = strlen(uri) + 1;
  char *text = ey_allocate(heap, 1, size);
  if (!text) return ey_out_of_memory("a URI");
  ey_status_t status = open_uri(uri, memcpy(text, uri, size), heap, out);
  ey_free(heap, text);
  return ey_status_annotate(status, "opening device '%s'", uri);
}
