// The table of entries is laid out first, so every offset is known. The data then streams through
// one buffer, which is checksummed as it is flushed, and the checksum is written last.
#include "io/archive_writer.h"

#include <string.h>

#include "base/hash.h"
#include "base/os/file.h"
#include "io/parameter_file.h"

// A file that is written in large pieces can be mapped with huge pages.
enum { BUFFER_SIZE = EY_CHECKSUM_PIECE };

struct ey_archive {
  ey_arena_t *arena;
  ey_output_file_t *file;
  bool is_irpa;
  ey_parameter_entries_t entries;
  int next;  // the first entry that is not yet whole
  uint64_t position;
  uint8_t *buffer;   // holds the bytes since the last multiple of its size
  size_t unchecked;  // how many of its first bytes the checksum leaves out
  uint64_t checksum;
};

static void flush(ey_archive_t *archive, size_t size) {
  if (size == 0) return;
  archive->checksum = ey_hash_bytes(archive->checksum, archive->buffer + archive->unchecked,
                                    size - archive->unchecked);
  archive->unchecked = 0;
  ey_arena_check(archive->arena, ey_output_write(archive->file, archive->buffer, size));
}

static void put(ey_archive_t *archive, const void *data, uint64_t size) {
  for (const uint8_t *bytes = data; size > 0;) {
    size_t used = archive->position % BUFFER_SIZE, count = EY_MIN(size, BUFFER_SIZE - used);
    memcpy(archive->buffer + used, bytes, count);
    archive->position += count;
    bytes += count;
    size -= count;
    if (used + count < BUFFER_SIZE) return;
    flush(archive, BUFFER_SIZE);
  }
}

static void put_pattern(ey_archive_t *archive, const uint8_t *pattern, size_t pattern_size,
                        uint64_t size) {
  uint8_t block[4096];
  for (size_t i = 0; i < EY_MIN(sizeof block, size); i++) block[i] = pattern[i % pattern_size];
  for (uint64_t done = 0; done < size; done += sizeof block)
    put(archive, block, EY_MIN(sizeof block, size - done));
}

static void pad_to(ey_archive_t *archive, uint64_t offset) {
  if (offset > archive->position)
    put_pattern(archive, (uint8_t[]){0}, 1, offset - archive->position);
}

static void write_end(ey_archive_t *archive) {
  if (archive->is_irpa) {
    ey_text_t trailer = ey_irpa_trailer(archive->arena, archive->entries, archive->position);
    put(archive, trailer.data, trailer.length);
  }
  flush(archive, archive->position % BUFFER_SIZE);
}

// Writes entries until one needs bytes from the caller, or to the end.
static void advance(ey_archive_t *archive) {
  for (; archive->next < archive->entries.count; archive->next++) {
    const ey_parameter_entry_t *entry = &archive->entries.items[archive->next];
    const ey_parameter_t *contents = &entry->contents;
    if (contents->pattern_size && archive->is_irpa && !entry->is_expanded) continue;
    pad_to(archive, entry->file_offset);
    if (contents->pattern_size)
      put_pattern(archive, contents->pattern, contents->pattern_size, contents->size);
    else if (contents->data)
      put(archive, contents->data, contents->size);
    else if (archive->position < entry->file_offset + contents->size)
      return;
  }
  write_end(archive);
}

static void check_keys(ey_arena_t *arena, ey_parameter_entries_t entries) {
  ey_map_t seen = {arena};
  for (int i = 0; i < entries.count; i++) {
    const char *key = entries.items[i].key;
    if (ey_map_get_string(&seen, key))
      ey_arena_fail(arena, EY_ALREADY_EXISTS, "two parameters are named '%s'", key);
    ey_map_put_string(&seen, key, key);
  }
}

ey_archive_t *ey_archive_begin(ey_arena_t *arena, const char *path, ey_parameter_entries_t entries,
                               uint64_t alignment) {
  bool is_irpa = ey_path_has_extension(path, ".irpa");
  if (!is_irpa && !ey_path_has_extension(path, ".safetensors"))
    ey_arena_fail(arena, EY_UNIMPLEMENTED,
                  "cannot write '%s': its name must end in .irpa or "
                  ".safetensors",
                  path);
  check_keys(arena, entries);
  entries.items = EY_COPY_ARRAY(arena, ey_parameter_entry_t, entries.items, entries.count);
  ey_text_t head = is_irpa ? ey_irpa_lay_out(arena, &entries, alignment)
                           : ey_safetensors_lay_out(arena, &entries);
  ey_archive_t *archive =
      EY_MAKE(arena, ey_archive_t, arena, .is_irpa = is_irpa, .entries = entries);
  archive->buffer = ey_arena_allocate(arena, BUFFER_SIZE, 1);
  archive->unchecked = is_irpa ? 0 : EY_SAFETENSORS_SEAL_END;
  archive->file = ey_output_open_in(arena, path);
  put(archive, head.data, head.length);
  advance(archive);
  return archive;
}

void ey_archive_append(ey_archive_t *archive, const void *data, size_t size) {
  for (const uint8_t *bytes = data; size > 0; advance(archive)) {
    if (archive->next == archive->entries.count)
      ey_arena_fail(archive->arena, EY_INTERNAL, "an archive got too many bytes");
    const ey_parameter_entry_t *entry = &archive->entries.items[archive->next];
    size_t count = EY_MIN(size, entry->file_offset + entry->contents.size - archive->position);
    put(archive, bytes, count);
    bytes += count;
    size -= count;
  }
}

uint64_t ey_archive_checksum(const ey_archive_t *archive) { return archive->checksum; }

// The seal of a safetensors file is in its table, which a pipe cannot go back to.
static ey_status_t write_seal(ey_archive_t *archive, ey_seal_t seal) {
  if (archive->is_irpa) return ey_output_write(archive->file, &seal, sizeof seal);
  const char *digits = ey_safetensors_seal_text(archive->arena, seal);
  size_t size = strlen(digits);
  return ey_output_overwrite(archive->file, EY_SAFETENSORS_SEAL_END - size, digits, size);
}

void ey_archive_seal(ey_archive_t *archive, uint64_t module) {
  ey_arena_t *arena = archive->arena;
  if (archive->next < archive->entries.count)
    ey_arena_fail(arena, EY_INTERNAL, "parameter '%s' got too few bytes",
                  archive->entries.items[archive->next].key);
  ey_arena_check(arena, write_seal(archive, (ey_seal_t){archive->checksum, module}));
  ey_arena_check(arena, ey_output_sync(archive->file));
}

void ey_archive_commit(ey_archive_t *archive) {
  ey_arena_check(archive->arena, ey_output_commit(archive->file));
}
