#include "tools/values/npz.h"

#include "base/text.h"
#include "base/wrong_files.h"

ey_zip_t ey_npz_open(ey_arena_t *arena, const char *path, const uint8_t *data, size_t size) {
  if (ey_is_checkpoint(data, size))
    ey_arena_fail(arena, EY_INVALID_ARGUMENT,
                  "'%s' is a PyTorch file; load it in PyTorch, and save tensor.numpy() with "
                  "numpy.save",
                  path);
  ey_zip_t archive = ey_zip_open(arena, path, data, size);
  int count = 0;
  for (int i = 0; i < archive.members.count; i++) {
    ey_zip_member_t member = archive.members.items[i];
    const char *extension = strrchr(member.name, '.');
    // The Finder adds a shadow of each file that it zips.
    if (!extension || strcasecmp(extension, ".npy") != 0 ||
        ey_starts_with(member.name, "__MACOSX/"))
      continue;
    member.name = ey_arena_string(arena, member.name, (size_t)(extension - member.name));
    archive.members.items[count++] = member;
  }
  if (!count) ey_arena_fail(arena, EY_INVALID_ARGUMENT, "'%s' holds no arrays", path);
  archive.members.count = count;
  return archive;
}

ey_array_t ey_npz_read(const ey_zip_t *archive, const ey_zip_member_t *member) {
  const char *name = ey_arena_format(archive->arena, "%s:%s", archive->path, member->name);
  return ey_npy_read(archive->arena, name, ey_zip_read(archive, member), member->size,
                     &(size_t){0});
}
