// For systems that lack Linux's perf events.
#include "base/os/counters.h"

ey_status_t ey_counter_open(const char *name, ey_allocator_t heap, ey_counter_t *out) {
  *out = (ey_counter_t){heap};
  return ey_status_make(EY_UNAVAILABLE, "only Linux gives the counter '%s'", name);
}

uint64_t ey_counter_read(const ey_counter_t *counter) { return (void)counter, 0; }
void ey_counter_close(ey_counter_t *counter) { (void)counter; }
FILE *ey_perf_map_open(void) { return NULL; }
