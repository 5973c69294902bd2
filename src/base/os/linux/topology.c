// Linux describes its CPUs in small text files under /sys/devices/system.
#include "base/os/topology.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SYSTEM "/sys/devices/system/"
#define CPU SYSTEM "cpu/cpu%d/"

typedef struct {
  char text[1024];
} contents_t;

// The start of a file, or the empty string if it cannot be read.
static EY_PRINTF(1, 2) contents_t read_file(const char *format, ...) {
  char path[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(path, sizeof path, format, arguments);
  va_end(arguments);
  contents_t contents = {""};
  FILE *file = fopen(path, "re");
  if (!file) return contents;
  contents.text[fread(contents.text, 1, sizeof contents.text - 1, file)] = '\0';
  fclose(file);
  return contents;
}

static long read_cpu_number(const char *root, int cpu, const char *name, long otherwise) {
  contents_t contents = read_file("%s" CPU "%s", root, cpu, name);
  return *contents.text ? strtol(contents.text, NULL, 10) : otherwise;
}

bool ey_allowed_cpus(const char *root, ey_cpu_set_t *out) {
  if (*root && ey_cpu_set_parse(read_file("%s" SYSTEM "cpu/online", root).text, out)) return true;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return false;
  for (int cpu = 0; cpu < EY_MAX_CPUS; cpu++) out->has[cpu] = CPU_ISSET(cpu, &allowed);
  return true;
}

int ey_allowed_cpu_count(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

bool ey_numa_nodes(const char *root, ey_cpu_set_t *out) {
  return ey_cpu_set_parse(read_file("%s" SYSTEM "node/online", root).text, out);
}

bool ey_numa_node_cpus(const char *root, int node, ey_cpu_set_t *out) {
  return ey_cpu_set_parse(read_file("%s" SYSTEM "node/node%d/cpulist", root, node).text, out);
}

static int read_first_cpu(const char *root, int cpu, const char *list, int otherwise) {
  long first = read_cpu_number(root, cpu, list, otherwise);
  return first >= 0 && first < EY_MAX_CPUS ? (int)first : otherwise;
}

int ey_cpu_core(const char *root, int cpu) {
  return read_first_cpu(root, cpu, "topology/thread_siblings_list", cpu);
}

int ey_cpu_cache(const char *root, int cpu) {
  return read_first_cpu(root, cpu, "cache/index3/shared_cpu_list", 0);
}

long ey_cpu_speed(const char *root, int cpu) {
  long frequency = read_cpu_number(root, cpu, "cpufreq/cpuinfo_max_freq", 0);
  return read_cpu_number(root, cpu, "cpu_capacity", frequency);
}

int ey_current_cpu(void) { return sched_getcpu(); }

void ey_pin_to_cpu(int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof only, &only);
}

// Narrowing the affinity for a moment moves the thread at once.
void ey_leave_cpu(int cpu, int least_cpus) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < least_cpus)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static bool describe_cache(int index, struct ey_cache_description *out) {
#define FACT(name) read_file(CPU "cache/index%d/" name, 0, index).text
  ey_cpu_set_t sharing;
  ey_cpu_set_parse(FACT("shared_cpu_list"), &sharing);
  out->level = (int)strtol(FACT("level"), NULL, 10);
  out->kibibytes = (int)strtol(FACT("size"), NULL, 10);
  out->sharing_cpus = ey_cpu_set_count(&sharing);
  return sscanf(FACT("type"), "%15s", out->type) == 1;
#undef FACT
}

ey_machine_t ey_describe_machine(void) {
  ey_machine_t machine = {.cpu_count = (int)sysconf(_SC_NPROCESSORS_ONLN)};
  gethostname(machine.host_name, sizeof machine.host_name - 1);
  getloadavg(machine.load_averages, 3);
  contents_t info = read_file("/proc/cpuinfo");
  const char *line = strstr(info.text, "cpu MHz");
  if (line) machine.mhz = (int)strtol(line + strspn(line, "cpu MHz\t:"), NULL, 10);
  contents_t governor = read_file(CPU "cpufreq/scaling_governor", 0);
  machine.scales_frequency = *governor.text && strcmp(governor.text, "performance\n") != 0;
  while (machine.cache_count < (int)(sizeof machine.caches / sizeof *machine.caches) &&
         describe_cache(machine.cache_count, &machine.caches[machine.cache_count]))
    machine.cache_count++;
  return machine;
}
