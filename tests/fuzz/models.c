// Models go through the whole compiler, for the one target that needs no other program.
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "eyrie/compiler.h"
#include "io/zip.h"
#include "sandbox.h"
#include "targets.h"

static ey_status_t compile(const uint8_t *data, size_t size) {
  ey_compile_options_t options = {sizeof options, (const char *[]){"--target=vmvx"}, 1,
                                  .heap = sandbox_heap()};
  sandbox_set_input(data, size);
  return ey_compile(INPUT_PATH, "/dev/null", &options);
}

// The compiler tells the formats apart by their contents, so these differ only in their seeds.
ey_status_t fuzz_onnx(const uint8_t *data, size_t size) { return compile(data, size); }
ey_status_t fuzz_bytecode(const uint8_t *data, size_t size) { return compile(data, size); }
ey_status_t fuzz_tflite(const uint8_t *data, size_t size) { return compile(data, size); }
ey_status_t fuzz_mlir(const uint8_t *data, size_t size) { return compile(data, size); }
ey_status_t fuzz_llm(const uint8_t *data, size_t size) { return compile(data, size); }

typedef struct {
  ey_arena_t arena;
  uint8_t *data;
  size_t size;
} archive_t;

// The offsets are those of a zip member's header, and of its entry in the directory.
static void mend_checksums(void *context) {
  enum { LENGTHS = 26, HEADER_SIZE = 30, CHECKSUM = 16, ENTRY_SIZE = 46 };
  archive_t *file = context;
  ey_zip_t zip = ey_zip_open(&file->arena, INPUT_PATH, file->data, file->size);
  uint8_t *entry = file->data, *end = file->data + file->size;
  for (int i = 0; i < zip.members.count; i++, entry += ENTRY_SIZE) {
    const ey_zip_member_t *member = &zip.members.items[i];
    entry = memmem(entry, (size_t)(end - entry), "PK\1\2", 4);
    if (!entry || end - entry < ENTRY_SIZE ||
        !ey_span_fits(member->header_offset, HEADER_SIZE, file->size))
      return;
    uint16_t lengths[2];
    memcpy(lengths, file->data + member->header_offset + LENGTHS, sizeof lengths);
    uint64_t start = member->header_offset + HEADER_SIZE + lengths[0] + lengths[1];
    if (member->method || !ey_span_fits(start, member->size, file->size)) continue;
    uint32_t checksum = (uint32_t)crc32_z(0, file->data + start, member->size);
    memcpy(entry + CHECKSUM, &checksum, sizeof checksum);
  }
}

// A changed member is given its new checksum, or the reader would look no further.
ey_status_t fuzz_pt2(const uint8_t *data, size_t size) {
  if (!size) return compile(data, size);
  archive_t file = {.data = memcpy(malloc(size), data, size), size};
  ey_status_free(ey_arena_run(&file.arena, mend_checksums, &file));
  ey_arena_free(&file.arena);
  ey_status_t status = compile(file.data, size);
  free(file.data);
  return status;
}
