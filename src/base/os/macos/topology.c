// macOS says how many cores of each kind there are, but lets no program choose among them. So the
// numbers here only count cores, the performance ones first.
#include "base/os/topology.h"

#include <stdlib.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "base/memory.h"

static int number_of(const char *name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

int ey_allowed_cpu_count(void) { return EY_MAX(number_of("hw.logicalcpu"), 1); }

bool ey_allowed_cpus(const char *root, ey_cpu_set_t *out) {
  int count = ey_allowed_cpu_count();
  for (int cpu = 0; cpu < EY_MAX_CPUS; cpu++) out->has[cpu] = cpu < count;
  return (void)root, true;
}

long ey_cpu_speed(const char *root, int cpu) {
  return (void)root, 1 + (cpu < number_of("hw.perflevel0.logicalcpu"));
}

bool ey_numa_nodes(const char *root, ey_cpu_set_t *out) { return (void)root, (void)out, false; }
bool ey_numa_node_cpus(const char *root, int node, ey_cpu_set_t *out) {
  return (void)node, ey_numa_nodes(root, out);
}
uint64_t ey_cgroup_core_limit(const char *root) { return (void)root, UINT64_MAX; }
int ey_cpu_core(const char *root, int cpu) { return (void)root, cpu; }
int ey_cpu_cache(const char *root, int cpu) { return (void)root, (void)cpu, 0; }
int ey_current_cpu(void) { return -1; }
void ey_pin_to_cpu(int cpu) { (void)cpu; }
void ey_leave_cpu(int cpu, int least_cpus) { (void)cpu, (void)least_cpus; }

ey_machine_t ey_describe_machine(void) {
  ey_machine_t machine = {.cpu_count = ey_allowed_cpu_count()};
  gethostname(machine.host_name, sizeof machine.host_name - 1);
  getloadavg(machine.load_averages, 3);
  return machine;
}
