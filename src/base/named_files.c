// A name is resolved through all of its links, and then judged by where it ends. That must be below
// the referrer's folder, below the one where the referrer really lies if it is itself a link, or
// among the blobs of the Hugging Face cache that holds the referrer:
//
//   CACHE/models--OWNER--NAME/snapshots/REVISION/.../FILE   a link to
//   CACHE/models--OWNER--NAME/blobs/HASH                    the file, or else a link to
//   CACHE/blobs/XX/HASH                                     the store that repositories share
#include "base/named_files.h"

#include <errno.h>

#include "base/os/file.h"
#include "base/status.h"
#include "base/text.h"

// NULL if there is no such file.
static const char *resolve(ey_arena_t *arena, const char *path) {
  char real[EY_MAX_PATH];
  return ey_path_resolve(path, real) ? ey_arena_string(arena, real, strlen(real)) : NULL;
}

const char *ey_folder_of(ey_arena_t *arena, const char *path) {
  return ey_arena_string(arena, path, (size_t)(basename(path) - path));
}

static bool is_blob_of_repository(ey_arena_t *arena, const char *path, const char *repository) {
  const char *cache = ey_folder_of(arena, repository);
  if (!strstr(repository + strlen(cache), "--")) return false;
  if (ey_starts_with(path, ey_arena_format(arena, "%s/blobs/", repository))) return true;
  return ey_starts_with(path, ey_arena_format(arena, "%sblobs/", cache)) &&
         ey_file_exists(ey_arena_format(arena, "%sblobs/.huggingface-shared-blobs", cache));
}

static bool is_blob_of_snapshot(ey_arena_t *arena, const char *path, const char *folder) {
  for (const char *at = strstr(folder, "/snapshots/"); at; at = strstr(at + 1, "/snapshots/")) {
    const char *repository = ey_arena_string(arena, folder, (size_t)(at - folder));
    if (is_blob_of_repository(arena, path, repository)) return true;
  }
  return false;
}

static bool is_within_reach(ey_arena_t *arena, const char *path, const char *referrer) {
  const char *folder = resolve(arena, ey_arena_format(arena, "%s.", ey_folder_of(arena, referrer)));
  if (!folder) return false;
  if (*basename(folder)) folder = ey_arena_format(arena, "%s/", folder);  // a root has its slash
  const char *real_referrer = resolve(arena, referrer);
  return ey_starts_with(path, folder) || is_blob_of_snapshot(arena, path, folder) ||
         (real_referrer && ey_starts_with(path, ey_folder_of(arena, real_referrer)));
}

ey_status_t ey_find_named_file(ey_arena_t *arena, const char *referrer, const char *name,
                               const char **out) {
  *out = NULL;
  if (*name == '/' || strstr(ey_arena_format(arena, "/%s/", name), "/../"))
    return ey_status_make(EY_PERMISSION_DENIED, "it refers to '%s', outside its own folder", name);
  const char *spelled = ey_arena_format(arena, "%s%s", ey_folder_of(arena, referrer), name);
  const char *path = resolve(arena, spelled);
  ey_file_info_t info;
  if (!path || !ey_file_stat(path, &info))
    return ey_status_from_errno(errno, "cannot read '%s'", spelled);
  // A device or a pipe could be read for ever.
  if (!info.is_regular)
    return ey_status_make(EY_INVALID_ARGUMENT, "'%s' is not a regular file", spelled);
  if (!is_within_reach(arena, path, referrer))
    return ey_status_make(EY_PERMISSION_DENIED,
                          "it refers to '%s', which a link puts outside its own folder, at '%s'",
                          name, path);
  *out = path;
  return NULL;
}
