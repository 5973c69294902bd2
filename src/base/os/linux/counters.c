// Linux's perf events. A counter is opened once for each thread, and reading it sums them.
#include "base/os/counters.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/status.h"

#define READ_MISSES(cache) \
  ((cache) | PERF_COUNT_HW_CACHE_OP_READ << 8 | PERF_COUNT_HW_CACHE_RESULT_MISS << 16)

static const struct {
  const char *name;
  uint32_t type;
  uint64_t config;
} events[] = {
    {"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
    {"cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES},
    {"cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
    {"branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS},
    {"branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
    {"L1-dcache-load-misses", PERF_TYPE_HW_CACHE, READ_MISSES(PERF_COUNT_HW_CACHE_L1D)},
    {"LLC-load-misses", PERF_TYPE_HW_CACHE, READ_MISSES(PERF_COUNT_HW_CACHE_LL)},
    {"dTLB-load-misses", PERF_TYPE_HW_CACHE, READ_MISSES(PERF_COUNT_HW_CACHE_DTLB)},
    {"task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
    {"page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
};

static ey_status_t find_event(const char *name, struct perf_event_attr *out) {
  char known[256] = "";
  for (size_t i = 0, length = 0; i < EY_COUNT_OF(events); i++) {
    length += (size_t)snprintf(known + length, sizeof known - length, " %s", events[i].name);
    if (strcmp(name, events[i].name) != 0) continue;
    // Leaving the kernel out is what lets an unprivileged process count.
    *out = (struct perf_event_attr){.type = events[i].type,
                                    .size = sizeof *out,
                                    .config = events[i].config,
                                    .inherit = 1,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1};
    return NULL;
  }
  return ey_status_make(EY_INVALID_ARGUMENT, "there is no counter '%s'; there are:%s", name, known);
}

static ey_status_t add_thread(ey_counter_t *counter, const char *name,
                              struct perf_event_attr *event, int thread) {
  int *grown =
      ey_reallocate(counter->heap, counter->descriptors, (counter->count + 1) * sizeof(int));
  if (!grown) return ey_out_of_memory("a counter");
  counter->descriptors = grown;
  long descriptor = syscall(SYS_perf_event_open, event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
  if (descriptor >= 0) grown[counter->count++] = (int)descriptor;
  if (descriptor >= 0 || errno == ESRCH) return NULL;
  bool is_forbidden = errno == EACCES || errno == EPERM;
  return ey_status_make(EY_UNAVAILABLE, "this machine does not give the counter '%s': %s", name,
                        is_forbidden      ? "kernel.perf_event_paranoid or a sandbox forbids it"
                        : errno == ENOENT ? "its processor or hypervisor has no such event"
                                          : strerror(errno));
}

ey_status_t ey_counter_open(const char *name, ey_allocator_t heap, ey_counter_t *out) {
  *out = (ey_counter_t){heap};
  struct perf_event_attr event;
  EY_TRY(find_event(name, &event));
  DIR *threads = opendir("/proc/self/task");
  if (!threads) return ey_status_from_errno(errno, "cannot list the threads to count");
  ey_status_t status = NULL;
  for (struct dirent *entry; !status && (entry = readdir(threads));)
    if (*entry->d_name != '.') status = add_thread(out, name, &event, atoi(entry->d_name));
  closedir(threads);
  return status;
}

uint64_t ey_counter_read(const ey_counter_t *counter) {
  uint64_t total = 0, value;
  for (size_t i = 0; i < counter->count; i++)
    if (read(counter->descriptors[i], &value, sizeof value) == sizeof value) total += value;
  return total;
}

void ey_counter_close(ey_counter_t *counter) {
  for (size_t i = 0; i < counter->count; i++) close(counter->descriptors[i]);
  ey_free(counter->heap, counter->descriptors);
  *counter = (ey_counter_t){0};
}

FILE *ey_perf_map_open(void) {
  char path[40];
  snprintf(path, sizeof path, "/tmp/perf-%ld.map", (long)getpid());
  int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0644);
  FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "a");
  if (file) setvbuf(file, NULL, _IOLBF, 0);  // other threads may be appending lines too
  if (!file && descriptor >= 0) close(descriptor);
  return file;
}
