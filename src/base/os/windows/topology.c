// The CPUs of the process's processor group, of which there are at most 64.
#include "base/os/topology.h"

#include "base/os/windows/win32.h"

typedef SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX record_t;

static bool set_from_mask(uint64_t mask, ey_cpu_set_t *out) {
  *out = (ey_cpu_set_t){0};
  for (int cpu = 0; cpu < 64; cpu++) out->has[cpu] = mask >> cpu & 1;
  return mask != 0;
}

static uint64_t allowed_mask(void) {
  DWORD_PTR own, system;
  return GetProcessAffinityMask(GetCurrentProcess(), &own, &system) ? own : 0;
}

bool ey_allowed_cpus(const char *root, ey_cpu_set_t *out) {
  return (void)root, set_from_mask(allowed_mask(), out);
}

int ey_allowed_cpu_count(void) { return EY_MAX(__builtin_popcountll(allowed_mask()), 1); }
uint64_t ey_cgroup_core_limit(const char *root) { return (void)root, UINT64_MAX; }

bool ey_numa_nodes(const char *root, ey_cpu_set_t *out) {
  ULONG last;
  return (void)root, GetNumaHighestNodeNumber(&last) && set_from_mask((2ull << last % 64) - 1, out);
}

bool ey_numa_node_cpus(const char *root, int node, ey_cpu_set_t *out) {
  ULONGLONG mask;
  return (void)root,
         node < 64 && GetNumaNodeProcessorMask((UCHAR)node, &mask) && set_from_mask(mask, out);
}

typedef struct {
  int core, cache, efficiency_class;  // the last is higher for a faster core
} cpu_facts_t;

static void note_record(const record_t *record, int cpu, cpu_facts_t *facts) {
  bool is_core = record->Relationship == RelationProcessorCore;
  bool is_last_cache = record->Relationship == RelationCache && record->Cache.Level == 3;
  if (!is_core && !is_last_cache) return;
  GROUP_AFFINITY members = is_core ? record->Processor.GroupMask[0] : record->Cache.GroupMask, own;
  if (!GetThreadGroupAffinity(GetCurrentThread(), &own) || members.Group != own.Group ||
      !(members.Mask >> cpu & 1))
    return;
  *(is_core ? &facts->core : &facts->cache) = __builtin_ctzll(members.Mask);
  // EfficiencyClass follows Flags, but older headers count it as reserved.
  if (is_core) facts->efficiency_class = ((const BYTE *)&record->Processor)[1];
}

static cpu_facts_t facts_of(int cpu) {
  cpu_facts_t facts = {cpu};
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationAll, NULL, &size);
  char *records = cpu < 64 ? malloc(size) : NULL;
  if (records && GetLogicalProcessorInformationEx(RelationAll, (record_t *)records, &size))
    for (char *at = records; at < records + size; at += ((record_t *)at)->Size)
      note_record((record_t *)at, cpu, &facts);
  free(records);
  return facts;
}

int ey_cpu_core(const char *root, int cpu) { return (void)root, facts_of(cpu).core; }
int ey_cpu_cache(const char *root, int cpu) { return (void)root, facts_of(cpu).cache; }
long ey_cpu_speed(const char *root, int cpu) {
  return (void)root, 1 + facts_of(cpu).efficiency_class;
}

int ey_current_cpu(void) { return (int)GetCurrentProcessorNumber(); }

void ey_pin_to_cpu(int cpu) {
  if (cpu < 64) SetThreadAffinityMask(GetCurrentThread(), (DWORD_PTR)1 << cpu);
}

// Narrowing the affinity for a moment moves the thread at once.
void ey_leave_cpu(int cpu, int least_cpus) {
  if (ey_allowed_cpu_count() < least_cpus) return;
  DWORD_PTR previous = SetThreadAffinityMask(GetCurrentThread(), allowed_mask() & ~(1ull << cpu));
  if (previous) SetThreadAffinityMask(GetCurrentThread(), previous);
}

ey_machine_t ey_describe_machine(void) {
  ey_machine_t machine = {.cpu_count = (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)};
  GetComputerNameA(machine.host_name, &(DWORD){sizeof machine.host_name});
  return machine;
}
