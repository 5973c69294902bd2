#include "compiler/targets/toolchain/cache.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/os/cpu_features.h"
#include "base/os/file.h"
#include "base/os/folder.h"

#define DEFAULT_MEGABYTES 10000
#define FEW_ENTRIES 100
// Sizes are counted in the blocks that a file system gives out.
#define BLOCK_BYTES 4096
#define HEX_8 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]"
#define ENTRY_PATTERN HEX_8 HEX_8 HEX_8 HEX_8 "*"

void ey_cache_key_add(ey_cache_key_t *key, const void *bytes, size_t size) {
  for (uint64_t i = 0; i < 2; i++)
    key->halves[i] = ey_hash_bytes(ey_hash_word(key->halves[i], size * 2 + i), bytes, size);
}

void ey_cache_key_add_file(ey_cache_key_t *key, const char *path) {
  ey_file_info_t info;
  ey_file_stat(path, &info);
  uint64_t version[] = {info.size, info.modified_ns};
  ey_cache_key_add(key, path, strlen(path));
  ey_cache_key_add(key, version, sizeof version);
}

// ---- The folder and its limit ----

static uint64_t most_blocks(ey_arena_t *arena) {
  const char *text = getenv("EYRIE_CACHE_MB");
  if (text && (strspn(text, "0123456789") != strlen(text) || strlen(text) > 12))
    ey_arena_fail(arena, EY_INVALID_ARGUMENT,
                  "EYRIE_CACHE_MB must be a whole number of megabytes, but it is '%s'", text);
  uint64_t megabytes = text && *text ? strtoull(text, NULL, 10) : DEFAULT_MEGABYTES;
  return megabytes * 1000000 / BLOCK_BYTES;
}

static uint64_t blocks_of(uint64_t size) { return (size + BLOCK_BYTES - 1) / BLOCK_BYTES; }

// A model and its module then both fit in what trimming leaves.
uint64_t ey_cache_largest_entry(ey_arena_t *arena) {
  return most_blocks(arena) * BLOCK_BYTES / 5 * 2;
}

const char *ey_cache_folder(ey_arena_t *arena) {
  if (most_blocks(arena) == 0) return NULL;
  const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  const char *on_windows = getenv("LOCALAPPDATA");
  if (*EY_HOST_SYSTEM && on_windows) return ey_arena_format(arena, "%s/eyrie", on_windows);
  if (cache && *cache == '/') return ey_arena_format(arena, "%s/eyrie", cache);
  return home && *home == '/' ? ey_arena_format(arena, "%s/.cache/eyrie", home) : NULL;
}

typedef struct {
  const char *path;
  uint64_t used_ns, blocks;
} entry_t;

static int newest_first(const void *first, const void *second) {
  const entry_t *a = first, *b = second;
  return (a->used_ns < b->used_ns) - (a->used_ns > b->used_ns);
}

// Keeps the most recently used entries that fit in `room` blocks, and returns what they take.
static uint64_t trim(ey_arena_t *arena, ey_strings_t paths, uint64_t room) {
  entry_t *entries = EY_NEW_ARRAY(arena, entry_t, paths.count + 1);
  for (int i = 0; i < paths.count; i++) {
    ey_file_info_t info;
    ey_file_stat(paths.items[i], &info);
    entries[i] = (entry_t){paths.items[i], info.modified_ns, blocks_of(info.size)};
  }
  qsort(entries, (size_t)paths.count, sizeof *entries, newest_first);
  uint64_t kept = 0;
  for (int i = 0; i < paths.count; i++)
    if (kept + entries[i].blocks <= room || !ey_file_remove(entries[i].path))
      kept += entries[i].blocks;
  return kept;
}

// A folder of many entries has a tally of their blocks, which spares most writers from listing it.
// Trimming leaves a tenth of the room free, so that it is rare.
void ey_cache_count(ey_arena_t *arena, uint64_t size) {
  const char *folder = ey_cache_folder(arena);
  if (!folder) return;
  const char *tally = ey_arena_format(arena, "%s/.blocks", folder);
  uint64_t limit = most_blocks(arena), total = ey_tally_add(tally, blocks_of(size), false);
  if (total > 0 && total <= limit) return;
  ey_file_remove(tally);
  ey_strings_t paths = ey_find_files(arena, folder, ENTRY_PATTERN);
  total = trim(arena, paths, limit - limit / 10);
  if (paths.count > FEW_ENTRIES) ey_tally_add(tally, total, true);
}

// ---- Entries ----

static const char *entry_path(ey_arena_t *arena, const char *folder, ey_cache_key_t key) {
  return ey_arena_format(arena, "%s/%016" PRIx64 "%016" PRIx64, folder, key.halves[0],
                         key.halves[1]);
}

// An entry is its contents, and then their checksum.
ey_text_t ey_cache_get(ey_arena_t *arena, ey_cache_key_t key) {
  ey_text_t contents = {arena};
  const char *folder = ey_cache_folder(arena);
  if (!folder) return contents;
  ey_mapped_file_t *file = ey_mapped_file_in(arena);
  const char *path = entry_path(arena, folder, key);
  ey_status_free(ey_file_map(path, file));
  uint64_t checksum;
  if (file->size <= sizeof checksum) return contents;
  size_t size = file->size - sizeof checksum;
  memcpy(&checksum, file->data + size, sizeof checksum);
  if (checksum != ey_hash_bytes(key.halves[0], file->data, size)) return contents;
  ey_text_append(&contents, file->data, size);
  ey_file_touch(path);
  return contents;
}

void ey_cache_put(ey_arena_t *arena, ey_cache_key_t key, ey_text_t contents) {
  const char *folder = ey_cache_folder(arena);
  if (!folder || contents.length > ey_cache_largest_entry(arena)) return;
  ey_text_t entry = {arena};
  uint64_t checksum = ey_hash_bytes(key.halves[0], contents.data, contents.length);
  ey_text_append(&entry, contents.data, contents.length);
  ey_text_append(&entry, &checksum, sizeof checksum);
  ey_status_free(ey_directory_create(folder));
  ey_status_t status = ey_file_replace(entry_path(arena, folder, key), entry.data, entry.length);
  bool is_written = !status;
  ey_status_free(status);
  if (is_written) ey_cache_count(arena, entry.length);
}
