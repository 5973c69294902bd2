// Finding files and programs, and making temporary ones.
#include <stdatomic.h>
#include <wchar.h>

#include "base/os/folder.h"
#include "base/os/patterns.h"
#include "base/os/windows/win32.h"
#include "base/status.h"
#include "base/text.h"

static const char *narrow(ey_arena_t *arena, const wchar_t *wide) {
  char text[EY_MAX_PATH];
  int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, sizeof text, NULL, NULL);
  return ey_arena_string(arena, text, size ? (size_t)size - 1 : 0);
}

static void close_search(void *search) {
  if (*(HANDLE *)search != INVALID_HANDLE_VALUE) FindClose(*(HANDLE *)search);
}

static void add_matches(ey_arena_t *arena, const char *folder, const char *pattern,
                        ey_strings_t *paths) {
  size_t length = strcspn(pattern, "/");
  const char *step = ey_arena_string(arena, pattern, length);
  WIN32_FIND_DATAW entry;
  HANDLE *search = EY_NEW(arena, HANDLE);
  *search = INVALID_HANDLE_VALUE;
  ey_arena_defer(arena, close_search, search);
  *search = FindFirstFileW(ey_widen_path(ey_arena_format(arena, "%s/*", folder)).text, &entry);
  for (bool more = *search != INVALID_HANDLE_VALUE; more; more = FindNextFileW(*search, &entry)) {
    const char *name = narrow(arena, entry.cFileName);
    if ((*name == '.' && *step != '.') || !ey_glob_matches(step, name)) continue;
    const char *path = ey_arena_format(arena, "%s/%s", folder, name);
    if (pattern[length])
      add_matches(arena, path, pattern + length + 1, paths);
    else
      EY_PUSH(arena, *paths, path);
  }
}

static int by_name(const void *first, const void *second) {
  return strcmp(*(const char *const *)first, *(const char *const *)second);
}

ey_strings_t ey_find_files(ey_arena_t *arena, const char *folder, const char *pattern) {
  ey_strings_t paths = {0};
  add_matches(arena, folder, pattern, &paths);
  if (paths.count) qsort(paths.items, (size_t)paths.count, sizeof *paths.items, by_name);
  return paths;
}

static void remove_folder(void *resource) {
  const wchar_t *folder = resource;
  wchar_t path[2 * MAX_PATH + 64];
  WIN32_FIND_DATAW entry;
  if (!*folder) return;
  HANDLE search = FindFirstFileW(wcscat(wcscpy(path, folder), L"\\*"), &entry);
  for (bool more = search != INVALID_HANDLE_VALUE; more; more = FindNextFileW(search, &entry))
    DeleteFileW(wcscat(wcscat(wcscpy(path, folder), L"\\"), entry.cFileName));
  close_search(&search);
  RemoveDirectoryW(folder);
}

const char *ey_temporary_folder(ey_arena_t *arena) {
  enum { LONGEST = MAX_PATH + 48 };
  static atomic_uint serial;
  wchar_t parent[MAX_PATH + 1] = L"", *folder = EY_NEW_ARRAY(arena, wchar_t, LONGEST);
  ey_arena_defer(arena, remove_folder, folder);
  GetTempPathW(MAX_PATH + 1, parent);
  do {
    swprintf(folder, LONGEST, L"%lseyrie-%lu-%u", parent, GetCurrentProcessId(), serial++);
    if (CreateDirectoryW(folder, NULL)) return narrow(arena, folder);
  } while (GetLastError() == ERROR_ALREADY_EXISTS);
  ey_windows_fail();
  *folder = 0;
  ey_status_t status = ey_status_from_errno(errno, "cannot make a temporary folder");
  ey_arena_throw(arena, ey_status_annotate(status, "set TMP to a writable folder"));
}

const char *ey_temporary_file(ey_arena_t *arena) {
  const char *path = ey_arena_format(arena, "%s/file", ey_temporary_folder(arena));
  ey_arena_check(arena, ey_file_write_temporary(path, "", 0));
  return path;
}

static const char *program_at(ey_arena_t *arena, const char *path) {
  const char *paths[] = {ey_arena_format(arena, "%s.exe", path), path};
  ey_file_info_t info;
  for (size_t i = 0; i < EY_COUNT_OF(paths); i++)
    if (ey_file_stat(paths[i], &info) && info.is_regular) return paths[i];
  return NULL;
}

// Unlike SearchPath, this does not look in the current folder.
const char *ey_find_program(ey_arena_t *arena, const char *name) {
  if (strpbrk(name, EY_PATH_SEPARATORS)) return program_at(arena, name);
  const char *variable = getenv("PATH"), *found = NULL;
  ey_strings_t folders = ey_split(arena, variable ? variable : "", ';');
  for (int i = 0; i < folders.count && !found; i++)
    if (*folders.items[i])
      found = program_at(arena, ey_arena_format(arena, "%s/%s", folders.items[i], name));
  return found;
}
