// Finding files and programs, and making temporary ones.
#include <dirent.h>
#include <glob.h>
#include <string.h>

#include "base/os/folder.h"
#include "base/os/posix.h"
#include "base/status.h"
#include "base/text.h"

static void free_matches(void *matches) { globfree(matches); }

ey_strings_t ey_find_files(ey_arena_t *arena, const char *folder, const char *pattern) {
  ey_text_t whole = {arena};
  for (const char *at = folder; *at; at++)
    ey_text_printf(&whole, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
  ey_text_printf(&whole, "/%s", pattern);
  glob_t *matches = EY_NEW(arena, glob_t);
  ey_arena_defer(arena, free_matches, matches);
  ey_strings_t paths = {0};
  if (glob(whole.data, 0, NULL, matches) != 0) return paths;
  for (size_t i = 0; i < matches->gl_pathc; i++) EY_PUSH(arena, paths, matches->gl_pathv[i]);
  return paths;
}

static void remove_folder(void *resource) {
  const char *path = *(const char **)resource;
  DIR *folder = path ? opendir(path) : NULL;
  if (!folder) return;
  for (struct dirent *entry; (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
  closedir(folder);
  rmdir(path);
}

const char *ey_temporary_folder(ey_arena_t *arena) {
  const char *parent = getenv("TMPDIR");
  if (!parent || !*parent) parent = "/tmp";
  char *name = ey_arena_format(arena, "%s/eyrie-XXXXXX", parent);
  const char **path = EY_NEW(arena, const char *);
  ey_arena_defer(arena, remove_folder, path);
  if ((*path = mkdtemp(name))) return *path;
  ey_status_t status = ey_status_from_errno(errno, "cannot make a folder in %s", parent);
  ey_arena_throw(arena, ey_status_annotate(status, "set TMPDIR to a writable folder"));
}

#if defined(__linux__)
static void close_stream(void *stream) {
  if (*(FILE **)stream) fclose(*(FILE **)stream);
}

const char *ey_temporary_file(ey_arena_t *arena) {
  FILE **stream = EY_NEW(arena, FILE *);
  ey_arena_defer(arena, close_stream, stream);
  if (!(*stream = tmpfile()))
    ey_arena_throw(arena, ey_status_from_errno(errno, "cannot make a temporary file"));
  return ey_arena_format(arena, "/proc/self/fd/%d", fileno(*stream));
}
#else
const char *ey_temporary_file(ey_arena_t *arena) {
  const char *path = ey_arena_format(arena, "%s/file", ey_temporary_folder(arena));
  ey_arena_check(arena, ey_file_write_temporary(path, "", 0));
  return path;
}
#endif

static bool is_executable(const char *path) {
  ey_file_info_t info;
  return ey_file_stat(path, &info) && info.is_regular && access(path, X_OK) == 0;
}

const char *ey_find_program(ey_arena_t *arena, const char *name) {
  if (strchr(name, '/')) return is_executable(name) ? name : NULL;
  const char *variable = getenv("PATH");
  ey_strings_t folders = ey_split(arena, variable ? variable : "/usr/bin:/bin", ':');
  for (int i = 0; i < folders.count; i++) {
    const char *path = ey_arena_format(arena, "%s/%s", folders.items[i], name);
    if (*folders.items[i] && is_executable(path)) return path;
  }
  return NULL;
}
