// Reads a zip archive's central directory, and inflates members with zlib. The offsets and
// signatures are those of PKWARE's APPNOTE.TXT.
#include "io/zip.h"

#include <string.h>
#include <zlib.h>

#include "base/status.h"

enum { STORED = 0, DEFLATED = 8, ENCRYPTED = 1, ZIP64_FIELD = 1 };
enum { END_SIZE = 22, LOCATOR_SIZE = 20, ENTRY_SIZE = 46, HEADER_SIZE = 30, MAX_COMMENT = 0xFFFF };
// Deflate cannot shrink anything by more than this.
enum { MAX_RATIO = 1032 };

static _Noreturn void refuse(const ey_zip_t *archive, ey_status_code_t code, const char *problem) {
  ey_arena_fail(archive->arena, code, "'%s' %s", archive->path, problem);
}

static _Noreturn void refuse_damaged(const ey_zip_t *archive) {
  refuse(archive, EY_DATA_LOSS, "is truncated or damaged; download or save it again");
}

static const uint8_t *bytes_at(const ey_zip_t *archive, uint64_t offset, uint64_t size) {
  if (!ey_span_fits(offset, size, archive->size)) refuse_damaged(archive);
  return archive->data + offset;
}

static uint64_t number_at(const ey_zip_t *archive, uint64_t offset, size_t size) {
  uint64_t number = 0;
  memcpy(&number, bytes_at(archive, offset, size), size);
  return number;
}

static bool has_signature(const ey_zip_t *archive, uint64_t offset, const char *signature) {
  return memcmp(bytes_at(archive, offset, 4), signature, 4) == 0;
}

bool ey_is_zip(const uint8_t *data, size_t size) {
  return size >= 4 && (memcmp(data, "PK\3\4", 4) == 0 || memcmp(data, "PK\5\6", 4) == 0);
}

// The record that ends the archive lies before a comment of unknown length.
static uint64_t find_directory(const ey_zip_t *archive) {
  for (size_t back = END_SIZE; back <= EY_MIN(archive->size, END_SIZE + MAX_COMMENT); back++) {
    uint64_t end = archive->size - back;
    if (!has_signature(archive, end, "PK\5\6")) continue;
    if (end < LOCATOR_SIZE || !has_signature(archive, end - LOCATOR_SIZE, "PK\6\7"))
      return number_at(archive, end + 16, 4);
    uint64_t wide_end = number_at(archive, end - LOCATOR_SIZE + 8, 8);
    if (!has_signature(archive, wide_end, "PK\6\6")) break;
    return number_at(archive, wide_end + 48, 8);
  }
  refuse_damaged(archive);
}

// A number that does not fit in 32 bits is all ones, and follows in an extra field.
static void widen(const ey_zip_t *archive, ey_zip_member_t *member, uint64_t extra, uint64_t end) {
  while (extra < end && number_at(archive, extra, 2) != ZIP64_FIELD)
    extra += 4 + number_at(archive, extra + 2, 2);
  if (extra >= end) return;
  uint64_t *numbers[] = {&member->size, &member->stored_size, &member->header_offset};
  uint64_t next = extra + 4;
  for (size_t i = 0; i < EY_COUNT_OF(numbers); i++) {
    if (*numbers[i] != UINT32_MAX) continue;
    *numbers[i] = number_at(archive, next, 8);
    next += 8;
  }
}

// Returns where the next entry of the directory starts.
static uint64_t read_entry(ey_zip_t *archive, uint64_t entry) {
  uint64_t name_length = number_at(archive, entry + 28, 2);
  uint64_t extra = entry + ENTRY_SIZE + name_length;
  uint64_t comment = extra + number_at(archive, entry + 30, 2);
  char *name = ey_arena_string(archive->arena,
                               (const char *)bytes_at(archive, entry + ENTRY_SIZE, name_length),
                               name_length);
  ey_zip_member_t member = {name,
                            .flags = number_at(archive, entry + 8, 2),
                            .method = number_at(archive, entry + 10, 2),
                            .checksum = number_at(archive, entry + 16, 4),
                            .stored_size = number_at(archive, entry + 20, 4),
                            .size = number_at(archive, entry + 24, 4),
                            .header_offset = number_at(archive, entry + 42, 4)};
  widen(archive, &member, extra, comment);
  EY_PUSH(archive->arena, archive->members, member);
  return comment + number_at(archive, entry + 32, 2);
}

ey_zip_t ey_zip_open(ey_arena_t *arena, const char *path, const uint8_t *data, size_t size) {
  ey_zip_t archive = {arena, path, data, size};
  uint64_t entry = find_directory(&archive);
  while (has_signature(&archive, entry, "PK\1\2")) entry = read_entry(&archive, entry);
  if (!has_signature(&archive, entry, "PK\5\6") && !has_signature(&archive, entry, "PK\6\6"))
    refuse_damaged(&archive);
  return archive;
}

const ey_zip_member_t *ey_zip_find(const ey_zip_t *archive, const char *name) {
  for (int i = 0; i < archive->members.count; i++)
    if (strcmp(archive->members.items[i].name, name) == 0) return &archive->members.items[i];
  return NULL;
}

static const uint8_t *expand(const ey_zip_t *archive, const ey_zip_member_t *member,
                             const uint8_t *stored) {
  if (member->size / MAX_RATIO > member->stored_size) refuse_damaged(archive);
  uint8_t *expanded = ey_arena_allocate(archive->arena, member->size, 1);
  z_stream stream = {.next_in = (Bytef *)stored, .next_out = expanded};
  int outcome = inflateInit2(&stream, -MAX_WBITS);
  while (outcome == Z_OK) {
    stream.avail_in = (uInt)EY_MIN(member->stored_size - stream.total_in, UINT32_MAX);
    stream.avail_out = (uInt)EY_MIN(member->size - stream.total_out, UINT32_MAX);
    outcome = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (outcome == Z_MEM_ERROR) ey_arena_throw(archive->arena, ey_out_of_memory("a zip archive"));
  if (outcome != Z_STREAM_END || stream.total_out != member->size) refuse_damaged(archive);
  return expanded;
}

const uint8_t *ey_zip_read(const ey_zip_t *archive, const ey_zip_member_t *member) {
  if (member->flags & ENCRYPTED || (member->method != STORED && member->method != DEFLATED))
    refuse(archive, EY_UNIMPLEMENTED, "is encrypted, or compressed by a method other than deflate");
  uint64_t header = member->header_offset;
  if (!has_signature(archive, header, "PK\3\4")) refuse_damaged(archive);
  uint64_t start = header + HEADER_SIZE + number_at(archive, header + 26, 2) +
                   number_at(archive, header + 28, 2);
  const uint8_t *bytes = bytes_at(archive, start, member->stored_size);
  if (member->method == DEFLATED)
    bytes = expand(archive, member, bytes);
  else if (member->size != member->stored_size)
    refuse_damaged(archive);
  if (crc32_z(0, bytes, member->size) != member->checksum) refuse_damaged(archive);
  return bytes;
}
