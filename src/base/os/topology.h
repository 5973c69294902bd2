// The machine's CPUs: which ones this process may use, how they share cores, caches and NUMA nodes,
// and moving threads between them. A CPU here is one hardware thread.
//
// A `root` is put before the paths of /sys and /proc. It is "" except in tests.
#pragma once

#include "eyrie/base.h"

#define EY_MAX_CPUS 1024

// A set of CPUs, or of NUMA nodes.
typedef struct {
  bool has[EY_MAX_CPUS];
} ey_cpu_set_t;

// Runs the statement that follows for each member, in rising order.
#define EY_FOR_EACH_IN(member, set)                        \
  for (int member = 0; (member) < EY_MAX_CPUS; (member)++) \
    if ((set)->has[member])  // NOLINT

int ey_cpu_set_count(const ey_cpu_set_t *set);
// Parses a list such as "0,2-5".
bool ey_cpu_set_parse(const char *text, ey_cpu_set_t *out);

// These three return false if the system does not say.
bool ey_allowed_cpus(const char *root, ey_cpu_set_t *out);
bool ey_numa_nodes(const char *root, ey_cpu_set_t *out);
bool ey_numa_node_cpus(const char *root, int node, ey_cpu_set_t *out);
// At least 1.
int ey_allowed_cpu_count(void);
// The tightest CPU quota of the process's control group and of those above it, in cores and rounded
// up, or UINT64_MAX if there is none.
uint64_t ey_cgroup_core_limit(const char *root);

// The first CPU of those that share this one's physical core, or its last-level cache.
int ey_cpu_core(const char *root, int cpu);
int ey_cpu_cache(const char *root, int cpu);
// Its top speed, in a unit that only serves to compare CPUs; 0 if unknown.
long ey_cpu_speed(const char *root, int cpu);

// The CPU that the calling thread is on, or -1 if the system does not say.
int ey_current_cpu(void);
void ey_pin_to_cpu(int cpu);
// Moves the calling thread off `cpu` without pinning it, if it may use at least `least_cpus`.
void ey_leave_cpu(int cpu, int least_cpus);

// What a benchmark report says about the machine. Whatever is unknown is 0.
typedef struct {
  char host_name[256];
  int cpu_count, mhz;
  bool scales_frequency;
  double load_averages[3];
  int cache_count;
  struct ey_cache_description {
    char type[16];
    int level, kibibytes, sharing_cpus;
  } caches[8];
} ey_machine_t;

ey_machine_t ey_describe_machine(void);
