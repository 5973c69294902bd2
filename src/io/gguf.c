// GGUF, versions 2 and 3: metadata, a table of tensors, and their data. Nothing is dequantised, so
// to a module a block-quantised tensor is untyped bytes.
//
// A large model is split into parts, NAME-00001-of-00003.gguf and so on. Each is a GGUF file with
// some of the tensors, and any of them stands for the whole.
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "base/os/patterns.h"
#include "base/status.h"
#include "base/text.h"
#include "io/parameter_file.h"

enum { INT8 = 1, INT16 = 3, INT32 = 5, FLOAT32, BOOL, STRING, ARRAY, INT64 = 11, FLOAT64 };
enum { MAX_NESTING = 64, MAX_DIMENSIONS = 64, DEFAULT_ALIGNMENT = 32 };

#define PLAIN(bytes, type) \
  { 1, bytes, type }
#define BLOCK(name, elements, bytes) \
  { elements, bytes, EY_DTYPE_NONE, name }

// By GGML's type number. A gap is a type that has been withdrawn.
static const struct {
  uint16_t block_elements, block_bytes;
  ey_dtype_t dtype;
  const char *block_name;
} tensor_types[] = {
    [0] = PLAIN(4, EY_F32),           [1] = PLAIN(2, EY_F16),
    [2] = BLOCK("Q4_0", 32, 18),      [3] = BLOCK("Q4_1", 32, 20),
    [6] = BLOCK("Q5_0", 32, 22),      [7] = BLOCK("Q5_1", 32, 24),
    [8] = BLOCK("Q8_0", 32, 34),      [9] = BLOCK("Q8_1", 32, 40),
    [10] = BLOCK("Q2_K", 256, 84),    [11] = BLOCK("Q3_K", 256, 110),
    [12] = BLOCK("Q4_K", 256, 144),   [13] = BLOCK("Q5_K", 256, 176),
    [14] = BLOCK("Q6_K", 256, 210),   [15] = BLOCK("Q8_K", 256, 292),
    [16] = BLOCK("IQ2_XXS", 256, 66), [17] = BLOCK("IQ2_XS", 256, 74),
    [18] = BLOCK("IQ3_XXS", 256, 98), [19] = BLOCK("IQ1_S", 256, 50),
    [20] = BLOCK("IQ4_NL", 32, 18),   [21] = BLOCK("IQ3_S", 256, 110),
    [22] = BLOCK("IQ2_S", 256, 82),   [23] = BLOCK("IQ4_XS", 256, 136),
    [24] = PLAIN(1, EY_I8),           [25] = PLAIN(2, EY_I16),
    [26] = PLAIN(4, EY_I32),          [27] = PLAIN(8, EY_I64),
    [28] = PLAIN(8, EY_F64),          [29] = BLOCK("IQ1_M", 256, 56),
    [30] = PLAIN(2, EY_BF16),         [34] = BLOCK("TQ1_0", 256, 54),
    [35] = BLOCK("TQ2_0", 256, 66),   [39] = BLOCK("MXFP4", 32, 17),
    [40] = BLOCK("NVFP4", 64, 36),    [41] = BLOCK("Q1_0", 128, 18),
};

// The bytes of a metadata value, by its type. Strings and arrays have 0.
static const uint8_t value_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// A file, and what has been read of it so far.
typedef struct {
  ey_parameter_file_t file;
  json_t *metadata;  // NULL if the caller does not want it
  uint64_t offset;
  bool is_big_endian;
  uint64_t tensor_count;
  // From the metadata; 0 where that does not say.
  uint64_t alignment, part_number, part_count, tensors_in_all_parts;
} part_t;

static const uint8_t *take(part_t *part, uint64_t size) {
  const uint8_t *bytes = ey_parameter_file_bytes(&part->file, part->offset, size, "its header");
  part->offset += size;
  return bytes;
}

static uint64_t take_number(part_t *part, size_t size) {
  uint64_t number = 0;
  memcpy(&number, take(part, size), size);
  return part->is_big_endian ? __builtin_bswap64(number) >> (64 - 8 * size) : number;
}

// ---- Metadata ----

static void skip_values(part_t *part, uint64_t type, uint64_t count, int depth) {
  if (type >= EY_COUNT_OF(value_sizes) || depth > MAX_NESTING)
    ey_parameter_file_fail(&part->file, EY_INVALID_ARGUMENT, "its metadata has an invalid type");
  if (value_sizes[type]) {
    take(part, EY_MIN(count, part->file.size) * value_sizes[type]);
    return;
  }
  for (uint64_t i = 0; i < count; i++) {
    if (type == STRING) {
      take(part, take_number(part, 8));
    } else {
      uint64_t item_type = take_number(part, 4);
      skip_values(part, item_type, take_number(part, 8), depth + 1);
    }
  }
}

// Where the key's value belongs, or NULL if it is of no use here.
static uint64_t *take_key(part_t *part) {
  const struct {
    const char *key;
    uint64_t *field;
  } wanted[] = {{"general.alignment", &part->alignment},
                {"split.no", &part->part_number},
                {"split.count", &part->part_count},
                {"split.tensors.count", &part->tensors_in_all_parts}};
  uint64_t length = take_number(part, 8);
  const uint8_t *key = take(part, length);
  for (size_t i = 0; i < EY_COUNT_OF(wanted); i++)
    if (length == strlen(wanted[i].key) && memcmp(key, wanted[i].key, length) == 0)
      return wanted[i].field;
  return NULL;
}

static json_t *number_as_json(uint64_t bits, uint64_t type) {
  if (type == BOOL) return json_boolean(bits);
  if (type != FLOAT32 && type != FLOAT64) {
    bool is_signed = type == INT8 || type == INT16 || type == INT32 || type == INT64;
    int spare = is_signed ? 64 - 8 * value_sizes[type] : 0;
    return json_integer((int64_t)(bits << spare) >> spare);
  }
  float narrow;
  double wide;
  memcpy(&narrow, &bits, sizeof narrow);
  memcpy(&wide, &bits, sizeof wide);
  if (type == FLOAT32) wide = narrow;
  return isfinite(wide) ? json_real(wide) : json_string("out of range");
}

// Reads from a copy of the part, at a key and a value that have been checked.
static void keep_as_json(part_t part) {
  uint64_t length = take_number(&part, 8);
  const char *key = ey_parameter_file_text(&part.file, part.offset, length);
  part.offset += length;
  uint64_t type = take_number(&part, 4);
  if (ey_starts_with(key, "tokenizer.")) return;
  uint64_t word = type == ARRAY ? 0 : take_number(&part, type == STRING ? 8 : value_sizes[type]);
  json_t *value = type == ARRAY    ? json_string("an array")
                  : type == STRING ? json_stringn_nocheck((const char *)take(&part, word), word)
                                   : number_as_json(word, type);
  if (json_object_set_new_nocheck(part.metadata, key, value))
    ey_arena_throw(part.file.arena, ey_out_of_memory("metadata"));
}

static void read_key_and_value(part_t *part) {
  uint64_t *field = take_key(part), type = take_number(part, 4);
  if (!field || type >= EY_COUNT_OF(value_sizes) || !value_sizes[type]) {
    skip_values(part, type, 1, 0);
    return;
  }
  *field = take_number(part, value_sizes[type]);
  if (field == &part->alignment && (*field == 0 || *field > UINT32_MAX))
    ey_parameter_file_fail(&part->file, EY_INVALID_ARGUMENT, "general.alignment is %" PRIu64,
                           *field);
}

// Reads up to the table of tensors.
static part_t read_head(ey_parameter_file_t file, json_t *metadata) {
  part_t part = {file, metadata};
  if (memcmp(take(&part, 4), "GGUF", 4) != 0)
    ey_parameter_file_fail(&file, EY_INVALID_ARGUMENT, "this is not a GGUF file");
  // Only the version shows the byte order.
  uint32_t version = (uint32_t)take_number(&part, 4);
  part.is_big_endian = (version & 0xFFFF) == 0;
  if (part.is_big_endian) version = __builtin_bswap32(version);
  if (version != 2 && version != 3)
    ey_parameter_file_fail(&file, EY_UNIMPLEMENTED,
                           "only GGUF 2 and 3 are supported, not version %" PRIu32, version);
  part.tensor_count = take_number(&part, 8);
  for (uint64_t count = take_number(&part, 8); count > 0; count--) {
    part_t before = part;
    read_key_and_value(&part);
    if (metadata) keep_as_json(before);
  }
  return part;
}

// ---- Tensors ----

// Returns the number of elements.
static uint64_t read_shape(part_t *part, ey_parameter_entry_t *entry) {
  uint64_t rank = take_number(part, 4), count = 1;
  bool is_valid = rank <= MAX_DIMENSIONS;
  int64_t *shape = EY_NEW_ARRAY(part->file.arena, int64_t, is_valid ? rank : 0);
  // GGUF lists the innermost dimension first.
  for (uint64_t i = rank; is_valid && i-- > 0;) {
    shape[i] = (int64_t)take_number(part, 8);
    is_valid = shape[i] >= 0 && !__builtin_mul_overflow(count, shape[i], &count);
  }
  if (!is_valid)
    ey_parameter_file_fail(&part->file, EY_INVALID_ARGUMENT, "'%s' has an invalid shape",
                           entry->key);
  entry->contents.rank = rank;
  entry->contents.shape = shape;
  return count;
}

// The entry's `file_offset` still counts from the start of the data.
static ey_parameter_entry_t read_tensor(part_t *part) {
  const ey_parameter_file_t *file = &part->file;
  uint64_t length = take_number(part, 8);
  ey_parameter_entry_t entry = {ey_parameter_file_text(file, part->offset, length)};
  part->offset += length;
  uint64_t count = read_shape(part, &entry), type = take_number(part, 4);
  if (type >= EY_COUNT_OF(tensor_types) || !tensor_types[type].block_elements)
    ey_parameter_file_fail(file, EY_UNIMPLEMENTED, "'%s' has the unknown GGML type %" PRIu64,
                           entry.key, type);
  uint64_t block = tensor_types[type].block_elements;
  if (count % block ||
      __builtin_mul_overflow(count / block, tensor_types[type].block_bytes, &entry.contents.size))
    ey_parameter_file_fail(file, EY_INVALID_ARGUMENT, "the shape of '%s' does not suit its type",
                           entry.key);
  entry.contents.dtype = tensor_types[type].dtype;
  entry.foreign_type = tensor_types[type].block_name;
  entry.file_offset = take_number(part, 8);
  return entry;
}

static const void *to_little_endian(const part_t *part, const ey_parameter_entry_t *entry) {
  // Some writers swap the scales inside a block and some do not, and the file does not say which.
  if (entry->foreign_type)
    ey_parameter_file_fail(&part->file, EY_UNIMPLEMENTED,
                           "'%s' is %s, which is read only from little-endian files", entry->key,
                           entry->foreign_type);
  const uint8_t *bytes = entry->contents.data;
  size_t last = (size_t)ey_dtype_bits(entry->contents.dtype) / 8 - 1;
  uint8_t *swapped = EY_NEW_ARRAY(part->file.arena, uint8_t, entry->contents.size + 64);
  for (size_t i = 0; i < entry->contents.size; i++) swapped[i] = bytes[i ^ last];
  return swapped;
}

// The gguf package states the alignment only in the first part, but uses it in all of them. Other
// writers use the default in a part that states none. The part's size tells which it was.
static uint64_t find_alignment(const part_t *part, const ey_parameter_entry_t *last,
                               uint64_t of_first_part) {
  if (part->alignment) return part->alignment;
  if (!of_first_part) return DEFAULT_ALIGNMENT;
  uint64_t size = ey_align_up(part->offset, of_first_part) +
                  ey_align_up(last->file_offset + last->contents.size, of_first_part);
  return size == part->file.size ? of_first_part : DEFAULT_ALIGNMENT;
}

static void read_tensors(part_t *part, uint64_t first_alignment, ey_parameter_entries_t *entries) {
  if (!part->tensor_count) return;
  int first = entries->count;
  for (uint64_t i = 0; i < part->tensor_count; i++)
    EY_PUSH(part->file.arena, *entries, read_tensor(part));
  uint64_t alignment = find_alignment(part, &entries->items[entries->count - 1], first_alignment);
  uint64_t start = ey_align_up(part->offset, alignment);
  for (int i = first; i < entries->count; i++) {
    ey_parameter_entry_t *entry = &entries->items[i];
    entry->file_offset = start + EY_MIN(entry->file_offset, UINT64_MAX - start);
    entry->contents.data =
        ey_parameter_file_entry(&part->file, entry->key, entry->file_offset, entry->contents.size)
            .contents.data;
    if (part->is_big_endian) entry->contents.data = to_little_endian(part, entry);
  }
}

// ---- Split files ----

static const char *name_ending(const part_t *part, uint64_t number) {
  return ey_arena_format(part->file.arena, "-%05" PRIu64 "-of-%05" PRIu64 ".gguf", number + 1,
                         part->part_count);
}

// What the names of all the parts start with.
static const char *name_stem(const part_t *part) {
  const char *name = basename(part->file.path);
  const char *ending = name_ending(part, part->part_number);
  if (strlen(name) < strlen(ending) ||
      strcasecmp(name + strlen(name) - strlen(ending), ending) != 0)
    ey_parameter_file_fail(&part->file, EY_INVALID_ARGUMENT,
                           "this is one part of a split model, so its name must end in '%s' for "
                           "the others to be found",
                           ending);
  return ey_arena_string(part->file.arena, name, strlen(name) - strlen(ending));
}

static part_t open_part(const part_t *given, uint64_t number) {
  const char *name =
      ey_arena_format(given->file.arena, "%s%s", name_stem(given), name_ending(given, number));
  if (number == given->part_number) return *given;
  part_t part = read_head(ey_parameter_file_open_sibling(&given->file, name), given->metadata);
  if (part.part_number == number && part.part_count == given->part_count &&
      part.tensors_in_all_parts == given->tensors_in_all_parts)
    return part;
  ey_parameter_file_fail(&given->file, EY_INVALID_ARGUMENT,
                         "'%s' is not part %" PRIu64 " of this model", name, number + 1);
}

static void read_all_parts(const part_t *given, ey_parameter_entries_t *entries) {
  uint64_t first_alignment = 0;
  for (uint64_t number = 0; number < given->part_count; number++) {
    part_t part = open_part(given, number);
    if (number == 0) first_alignment = part.alignment;
    read_tensors(&part, first_alignment, entries);
  }
  uint64_t expected = given->tensors_in_all_parts;
  if (!expected || expected == (uint64_t)entries->count) return;
  ey_parameter_file_fail(&given->file, EY_DATA_LOSS,
                         "the model has %" PRIu64 " tensors, but its parts hold %d", expected,
                         entries->count);
}

void ey_gguf_read_with_metadata(const ey_parameter_file_t *file, ey_parameter_entries_t *entries,
                                json_t *metadata) {
  part_t part = read_head(*file, metadata);
  if (part.part_count > 1)
    read_all_parts(&part, entries);
  else
    read_tensors(&part, 0, entries);
}

void ey_gguf_read(const ey_parameter_file_t *file, ey_parameter_entries_t *entries) {
  ey_gguf_read_with_metadata(file, entries, NULL);
}
