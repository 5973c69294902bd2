// Sets of CPUs, which are the same on every system.
#include <ctype.h>
#include <stdlib.h>

#include "base/os/topology.h"

int ey_cpu_set_count(const ey_cpu_set_t *set) {
  int count = 0;
  EY_FOR_EACH_IN(cpu, set) count++;
  return count;
}

bool ey_cpu_set_parse(const char *text, ey_cpu_set_t *out) {
  *out = (ey_cpu_set_t){0};
  for (char *end; isdigit((unsigned char)*text); text = end + 1) {
    unsigned long first = strtoul(text, &end, 10);
    unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
    if (first > last || last >= EY_MAX_CPUS) return false;
    while (first <= last) out->has[first++] = true;
    if (*end != ',') return *end == '\0' || *end == '\n';
  }
  return false;
}
