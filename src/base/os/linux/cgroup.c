// /proc/self/cgroup has a line for each hierarchy of groups, with the process's path in it:
//
//   4:cpu,cpuacct:/batch/job7     version 1, where one of many hierarchies controls the CPU
//   0::/batch/job7                version 2, which has only one
//
// A group is a folder at that path below where the hierarchy is mounted. A container may have only
// its own part of the hierarchy mounted, which /proc/self/mountinfo shows.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/os/topology.h"

typedef struct {
  const char *root;
  bool is_version_2;
  const char *path;
} group_t;

static FILE *open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  int length = snprintf(path, sizeof path, "%s/%s", folder, name);
  return (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

// The first or second number in a file, or 0 if there is none.
static long long read_number(const char *folder, const char *name, bool is_second) {
  char text[64], *rest = text;
  FILE *file = open_in(folder, name);
  if (!file) return 0;
  bool has_text = fgets(text, sizeof text, file) != NULL;
  fclose(file);
  if (!has_text) return 0;
  long long first = strtoll(text, &rest, 10);
  return is_second ? strtoll(rest, NULL, 10) : first;
}

static uint64_t limit_of_folder(const char *folder, bool is_version_2) {
  long long quota = read_number(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", false);
  if (quota <= 0) return UINT64_MAX;
  long long period =
      read_number(folder, is_version_2 ? "cpu.max" : "cpu.cfs_period_us", is_version_2);
  return period > 0 ? (uint64_t)ey_ceil_div(quota, period) : UINT64_MAX;
}

// The tightest limit from `mount_point` down to `path` below it.
static uint64_t limit_below(const group_t *group, const char *mount_point, const char *path) {
  char folder[PATH_MAX];
  size_t top = strlen(group->root) + strlen(mount_point);
  if (top + strlen(path) >= sizeof folder) return UINT64_MAX;
  snprintf(folder, sizeof folder, "%s%s%s", group->root, mount_point, path);
  uint64_t cores = UINT64_MAX;
  for (char *end = folder + strlen(folder); end; end = strrchr(folder + top, '/')) {
    *end = '\0';
    uint64_t limit = limit_of_folder(folder, group->is_version_2);
    cores = EY_MIN(cores, limit);
  }
  return cores;
}

static bool lists_cpu(char *list) {
  while (list)
    if (strcmp(strsep(&list, ","), "cpu") == 0) return true;
  return false;
}

static char *take_field(char **line, int skipped) {
  while (skipped-- > 0) strsep(line, " \n");
  return strsep(line, " \n");
}

// A line is `ID PARENT DEVICE PART MOUNT_POINT OPTIONS... - TYPE SOURCE CONTROLLERS`.
static uint64_t limit_of_mount(const group_t *group, char *line) {
  char *tail = strstr(line, " - ");
  const char *part = take_field(&line, 3), *mount_point = take_field(&line, 0);
  if (!tail || !mount_point) return UINT64_MAX;
  tail += strlen(" - ");
  if (strcmp(take_field(&tail, 0), group->is_version_2 ? "cgroup2" : "cgroup") != 0 ||
      !(group->is_version_2 || lists_cpu(take_field(&tail, 1))))
    return UINT64_MAX;
  size_t length = strcmp(part, "/") == 0 ? 0 : strlen(part);
  if (strncmp(group->path, part, length) != 0) return UINT64_MAX;
  const char *rest = group->path + length;
  return *rest && *rest != '/' ? UINT64_MAX : limit_below(group, mount_point, rest);
}

// The least of what `limit_of_line` gives for the lines of a file.
static uint64_t limit_of_file(const group_t *group, const char *path,
                              uint64_t (*limit_of_line)(const group_t *group, char *line)) {
  FILE *file = open_in(group->root, path);
  if (!file) return UINT64_MAX;
  uint64_t cores = UINT64_MAX;
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
    uint64_t limit = limit_of_line(group, line);
    cores = EY_MIN(cores, limit);
  }
  free(line);
  fclose(file);
  return cores;
}

static uint64_t limit_of_hierarchy(const group_t *system, char *line) {
  line[strcspn(line, "\n")] = '\0';
  strsep(&line, ":");
  char *controllers = strsep(&line, ":");
  if (!line) return UINT64_MAX;
  group_t group = {system->root, !*controllers, line};
  char usual_place[128];
  snprintf(usual_place, sizeof usual_place, "/sys/fs/cgroup/%s", controllers);
  if (!group.is_version_2 && !lists_cpu(controllers)) return UINT64_MAX;
  uint64_t mounted = limit_of_file(&group, "proc/self/mountinfo", limit_of_mount);
  // Sandboxes may show the groups in their usual places without listing any mount.
  uint64_t usual = limit_below(&group, usual_place, group.path);
  uint64_t linked =
      group.is_version_2 ? UINT64_MAX : limit_below(&group, "/sys/fs/cgroup/cpu", group.path);
  return EY_MIN(mounted, EY_MIN(usual, linked));
}

uint64_t ey_cgroup_core_limit(const char *root) {
  group_t system = {root};
  uint64_t own = limit_of_file(&system, "proc/self/cgroup", limit_of_hierarchy);
  uint64_t top = limit_below(&system, "/sys/fs/cgroup/cpu", "");
  return EY_MIN(own, top);
}
