// GGUF, versions 2 and 3. Nothing is dequantised: a block-quantised tensor is untyped bytes.
#include <inttypes.h>
#include <string.h>

#include "io/parameter_file.h"

enum { UINT32 = 4, STRING = 8, ARRAY = 9, MAX_NESTING = 8 };

// By GGML's type number. A gap is a type that has been withdrawn.
static const struct {
  uint16_t block_elements, block_bytes;
  ey_dtype_t dtype;
} tensor_types[] = {
    [0] = {1, 4, EY_F32},   [1] = {1, 2, EY_F16},  [2] = {32, 18},        [3] = {32, 20},
    [6] = {32, 22},         [7] = {32, 24},        [8] = {32, 34},        [9] = {32, 40},
    [10] = {256, 84},       [11] = {256, 110},     [12] = {256, 144},     [13] = {256, 176},
    [14] = {256, 210},      [15] = {256, 292},     [16] = {256, 66},      [17] = {256, 74},
    [18] = {256, 98},       [19] = {256, 50},      [20] = {32, 18},       [21] = {256, 110},
    [22] = {256, 82},       [23] = {256, 136},     [24] = {1, 1, EY_I8},  [25] = {1, 2, EY_I16},
    [26] = {1, 4, EY_I32},  [27] = {1, 8, EY_I64}, [28] = {1, 8, EY_F64}, [29] = {256, 56},
    [30] = {1, 2, EY_BF16}, [34] = {256, 54},      [35] = {256, 66},      [39] = {32, 17},
    [40] = {64, 36},        [41] = {128, 18},
};

typedef struct {
  const ey_parameter_file_t *file;
  uint64_t offset;
} cursor_t;

static const uint8_t *take(cursor_t *cursor, uint64_t size) {
  const uint8_t *bytes = ey_parameter_file_bytes(cursor->file, cursor->offset, size, "its header");
  cursor->offset += size;
  return bytes;
}

static uint64_t take_number(cursor_t *cursor, size_t size) {
  uint64_t number = 0;
  memcpy(&number, take(cursor, size), size);
  return number;
}

static const char *take_text(cursor_t *cursor) {
  uint64_t length = take_number(cursor, 8);
  const char *text = ey_parameter_file_text(cursor->file, cursor->offset, length);
  cursor->offset += length;
  return text;
}

static void skip_values(cursor_t *cursor, uint64_t type, uint64_t count, int depth) {
  static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  if (type >= EY_COUNT_OF(sizes) || depth > MAX_NESTING) {
    ey_parameter_file_fail(cursor->file, EY_INVALID_ARGUMENT, "its metadata has an invalid type");
  }
  if (sizes[type]) {
    take(cursor, EY_MIN(count, cursor->file->size) * sizes[type]);
    return;
  }
  for (uint64_t i = 0; i < count; i++) {
    if (type == STRING) {
      take(cursor, take_number(cursor, 8));
    } else {
      uint64_t item_type = take_number(cursor, 4);
      skip_values(cursor, item_type, take_number(cursor, 8), depth + 1);
    }
  }
}

// Returns the alignment of the data, which is all that the metadata is needed for.
static uint64_t read_metadata(cursor_t *cursor, uint64_t count) {
  uint64_t alignment = 32;
  for (uint64_t i = 0; i < count; i++) {
    const char *key = take_text(cursor);
    uint64_t type = take_number(cursor, 4);
    if (type == UINT32 && strcmp(key, "general.alignment") == 0) {
      alignment = take_number(cursor, 4);
    } else {
      skip_values(cursor, type, 1, 0);
    }
  }
  if (alignment) return alignment;
  ey_parameter_file_fail(cursor->file, EY_INVALID_ARGUMENT, "general.alignment is 0");
}

// The entry's `file_offset` still counts from the start of the data.
static ey_parameter_entry_t read_tensor(cursor_t *cursor) {
  const ey_parameter_file_t *file = cursor->file;
  const char *key = take_text(cursor);
  uint64_t rank = take_number(cursor, 4), count = 1;
  bool is_valid = rank <= EY_MAX_RANK;
  int64_t *shape = EY_NEW_ARRAY(file->arena, int64_t, is_valid ? rank : 0);
  // GGUF lists the innermost dimension first.
  for (uint64_t i = rank; is_valid && i-- > 0;) {
    shape[i] = (int64_t)take_number(cursor, 8);
    is_valid = shape[i] >= 0 && !__builtin_mul_overflow(count, shape[i], &count);
  }
  if (!is_valid)
    ey_parameter_file_fail(file, EY_INVALID_ARGUMENT, "'%s' has an invalid shape", key);
  uint64_t type = take_number(cursor, 4), size;
  if (type >= EY_COUNT_OF(tensor_types) || !tensor_types[type].block_elements) {
    ey_parameter_file_fail(file, EY_UNIMPLEMENTED, "'%s' has the unknown GGML type %" PRIu64, key,
                           type);
  }
  uint64_t block = tensor_types[type].block_elements;
  if (count % block ||
      __builtin_mul_overflow(count / block, tensor_types[type].block_bytes, &size)) {
    ey_parameter_file_fail(file, EY_INVALID_ARGUMENT, "the shape of '%s' does not suit its type",
                           key);
  }
  ey_parameter_t contents = {
      .size = size, .dtype = tensor_types[type].dtype, .rank = rank, .shape = shape};
  return (ey_parameter_entry_t){key, contents, take_number(cursor, 8)};
}

void ey_gguf_read(const ey_parameter_file_t *file, ey_parameter_entries_t *entries) {
  cursor_t cursor = {file};
  if (memcmp(take(&cursor, 4), "GGUF", 4) != 0) {
    ey_parameter_file_fail(file, EY_INVALID_ARGUMENT, "this is not a GGUF file");
  }
  uint64_t version = take_number(&cursor, 4);
  if (version != 2 && version != 3) {
    ey_parameter_file_fail(file, EY_UNIMPLEMENTED,
                           "only little-endian GGUF 2 and 3 are supported, not version %" PRIu64,
                           version);
  }
  uint64_t tensor_count = take_number(&cursor, 8);
  uint64_t alignment = read_metadata(&cursor, take_number(&cursor, 8));
  for (uint64_t i = 0; i < tensor_count; i++) EY_PUSH(file->arena, *entries, read_tensor(&cursor));
  uint64_t start = ey_align_up(cursor.offset, alignment);
  for (int i = 0; i < entries->count; i++) {
    ey_parameter_entry_t *entry = &entries->items[i];
    entry->file_offset = start + EY_MIN(entry->file_offset, UINT64_MAX - start);
    entry->contents.data =
        ey_parameter_file_entry(file, entry->key, entry->file_offset, entry->contents.size)
            .contents.data;
  }
}
