// The rest of what the runtime asks of a system. A page has memory and a clock. It has no files,
// libraries, forks or say in where its threads run.
#include <stdlib.h>
#include <string.h>

#include "base/os/counters.h"
#include "base/os/cpu_features.h"
#include "base/os/file.h"
#include "base/os/fork.h"
#include "base/os/library.h"
#include "base/os/pages.h"
#include "base/os/process.h"
#include "base/os/topology.h"
#include "runtime/loaders/elf_image.h"
#include "web.h"

#pragma clang diagnostic ignored "-Wunused-parameter"

int clock_gettime(clockid_t clock, struct timespec *now) {
  uint64_t nanoseconds = (uint64_t)(ey_web_clock_ms() * 1e6);
  *now = (struct timespec){(time_t)(nanoseconds / 1000000000u), (long)(nanoseconds % 1000000000u)};
  return 0;
}

void *ey_pages_allocate(size_t size, int access, bool suits_huge_pages) {
  void *pages = ey_web_allocate(size);
  return pages ? memset(pages, 0, size) : NULL;
}

void ey_pages_free(const void *start, size_t size) { free((void *)start); }
void ey_pages_prefer_huge(const void *start, size_t size) {}

// ---- What a page lacks ----

static ey_status_t lacks(const char *what) {
  return ey_status_make(EY_UNAVAILABLE, "the runtime for the web has no %s", what);
}

char *getenv(const char *name) { return NULL; }
bool ey_cpu_has_feature(const char *name) { return false; }
int ey_current_cpu(void) { return 0; }
void ey_pin_to_cpu(int cpu) {}
void ey_leave_cpu(int cpu, int least_cpus) {}

uint32_t ey_process_generation(void) { return 1; }
void ey_at_successful_exit(void (*run)(void)) {}
void ey_fork_guard_add(ey_fork_guard_t *guard, ey_mutex_t *lock, void (*repair)(void *),
                       void *object) {}
void ey_fork_guard_unlock_in_child(ey_fork_guard_t *guard, ey_mutex_t *lock) {}
void ey_fork_guard_remove(ey_fork_guard_t *guard) {}

ey_status_t ey_library_load(ey_library_t *library) { return lacks(library->title); }
void *ey_library_symbol(const ey_library_t *library, const char *name) { return NULL; }

ey_status_t ey_descriptor_transfer(int descriptor, const char *path, bool is_read, uint64_t offset,
                                   char *bytes, size_t size) {
  return lacks("files");
}

ey_status_t ey_descriptor_sync(int descriptor, const char *path) { return lacks("files"); }
void ey_descriptor_close(int descriptor) {}
void ey_file_unmap(ey_mapped_file_t *file) {}
FILE *ey_perf_map_open(void) { return NULL; }

ey_status_t ey_elf_load(const void *data, size_t size, ey_elf_image_t *out) { return lacks("ELF"); }
ey_elf_symbol_t ey_elf_symbol(const ey_elf_image_t *image, size_t index) {
  return (ey_elf_symbol_t){0};
}
void ey_elf_unload(ey_elf_image_t *image) {}
