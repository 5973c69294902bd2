// safetensors: a length, a JSON table and the data. A sharded checkpoint has a JSON index as well.
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "io/parameter_file.h"

#define METADATA "__metadata__"
// Bytes with no type that the format can state are written as U8, and marked with this in the
// metadata. The mark's value is their own type as text, if they have one.
#define UNTYPED_PREFIX "eyrie.untyped:"
// How a table that Eyrie wrote begins. Another program that rewrites the file may change the
// weights and keep the metadata, but it will not keep the space, so the old seal no longer counts.
#define SEALED_START "{ \"" METADATA "\":{\"eyrie.seal\":\""
#define BLANK_SEAL "--------------------------------"
_Static_assert(8 + sizeof SEALED_START BLANK_SEAL - 1 == EY_SAFETENSORS_SEAL_END,
               "it follows the length");

static const char *const type_names[EY_DTYPE_COUNT] = {
    [EY_BOOL] = "BOOL",
    [EY_I8] = "I8",
    [EY_I16] = "I16",
    [EY_I32] = "I32",
    [EY_I64] = "I64",
    [EY_U8] = "U8",
    [EY_U16] = "U16",
    [EY_U32] = "U32",
    [EY_U64] = "U64",
    [EY_F16] = "F16",
    [EY_BF16] = "BF16",
    [EY_F32] = "F32",
    [EY_F64] = "F64",
    [EY_F8E5M2] = "F8_E5M2",
    [EY_F8E4M3FN] = "F8_E4M3",
    [EY_F8E8M0FNU] = "F8_E8M0",
    [EY_C64] = "C64",
    [EY_F8E5M2FNUZ] = "F8_E5M2FNUZ",
    [EY_F8E4M3FNUZ] = "F8_E4M3FNUZ",
};
// The types that the format has and Eyrie lacks.
static const char *const foreign_names[] = {"F4", "F6_E2M3", "F6_E3M2"};

static void release_json(void *holder) { json_decref(*(json_t **)holder); }

// Gives a place for a value that the arena releases.
static json_t **hold_json(ey_arena_t *arena) {
  json_t **holder = EY_NEW(arena, json_t *);
  ey_arena_defer(arena, release_json, holder);
  return holder;
}

// ---- Reading ----

static json_t *parse_object(const ey_parameter_file_t *file, uint64_t offset, uint64_t length) {
  const char *text = (const char *)ey_parameter_file_bytes(file, offset, length, "its JSON table");
  json_t **holder = hold_json(file->arena);
  json_error_t error;
  *holder = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  if (json_is_object(*holder)) return *holder;
  ey_parameter_file_fail(file, EY_INVALID_ARGUMENT, "its JSON is invalid: %s",
                         *holder ? "not an object" : error.text);
}

static ey_dtype_t parse_type(const char *name) {
  for (int dtype = 0; dtype < EY_DTYPE_COUNT; dtype++)
    if (type_names[dtype] && strcmp(type_names[dtype], name) == 0) return dtype;
  return EY_DTYPE_NONE;
}

static int64_t natural_at(const json_t *array, size_t index) {
  const json_t *item = json_array_get(array, index);
  return json_is_integer(item) ? json_integer_value(item) : -1;
}

static bool is_plain_name(const char *name) {
  return name && *name && !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];
}

static void read_type(const ey_parameter_file_t *file, const json_t *tensor,
                      ey_parameter_entry_t *entry) {
  ey_parameter_t *contents = &entry->contents;
  const json_t *sizes = json_object_get(tensor, "shape");
  const char *name = json_string_value(json_object_get(tensor, "dtype"));
  if (!is_plain_name(name)) return;
  contents->dtype = parse_type(name);
  if (!contents->dtype) entry->foreign_type = name;
  contents->rank = json_array_size(sizes);
  int64_t *shape = EY_NEW_ARRAY(file->arena, int64_t, contents->rank);
  contents->shape = shape;
  bool is_valid = json_is_array(sizes);
  for (size_t i = 0; i < contents->rank; i++) {
    shape[i] = natural_at(sizes, i);
    is_valid &= shape[i] >= 0;
  }
  if (is_valid && ey_parameter_has_size_of_type(contents)) return;
  ey_parameter_file_fail(file, EY_INVALID_ARGUMENT,
                         "the type and shape of '%s' do not match its data_offsets", entry->key);
}

static ey_parameter_entry_t read_tensor(const ey_parameter_file_t *file, uint64_t data_offset,
                                        const json_t *table, const char *key) {
  const json_t *tensor = json_object_get(table, key);
  const json_t *offsets = json_object_get(tensor, "data_offsets");
  int64_t begin = natural_at(offsets, 0), end = natural_at(offsets, 1);
  if (begin < 0 || end < begin)
    ey_parameter_file_fail(file, EY_INVALID_ARGUMENT, "'%s' has invalid data_offsets", key);
  ey_parameter_entry_t entry =
      ey_parameter_file_entry(file, key, data_offset + (uint64_t)begin, (uint64_t)(end - begin));
  read_type(file, tensor, &entry);
  const char *mark = ey_arena_format(file->arena, UNTYPED_PREFIX "%s", key);
  const char *own_type = json_string_value(json_object_get(json_object_get(table, METADATA), mark));
  if (!own_type || entry.contents.dtype != EY_U8) return entry;
  entry.contents = (ey_parameter_t){entry.contents.data, entry.contents.size};
  ey_parameter_parse_type(file, own_type, &entry);
  return entry;
}

static uint64_t parse_hex_word(const ey_parameter_file_t *file, uint64_t offset) {
  return strtoull(ey_parameter_file_text(file, offset, 16), NULL, 16);
}

static void check_seal(const ey_parameter_file_t *file, ey_parameter_entries_t *entries) {
  enum { END = EY_SAFETENSORS_SEAL_END, START = END - 32 };
  if (file->size < END || memcmp(file->data + 8, SEALED_START, START - 8) != 0 ||
      memcmp(file->data + START, BLANK_SEAL, END - START) == 0)
    return;
  ey_seal_t seal = {parse_hex_word(file, START), parse_hex_word(file, START + 16)};
  ey_seal_check(file, seal, END, file->size, entries);
}

static int compare_offsets(const void *first, const void *second) {
  const ey_parameter_entry_t *x = first, *y = second;
  if (x->file_offset == y->file_offset) return strcmp(x->key, y->key);
  return x->file_offset < y->file_offset ? -1 : 1;
}

void ey_safetensors_read(const ey_parameter_file_t *file, ey_parameter_entries_t *entries) {
  uint64_t length;
  memcpy(&length, ey_parameter_file_bytes(file, 0, sizeof length, "its header"), sizeof length);
  json_t *table = parse_object(file, sizeof length, length), *tensor;
  const char *key;
  json_object_foreach(table, key, tensor) {
    if (strcmp(key, METADATA) == 0) continue;
    EY_PUSH(file->arena, *entries, read_tensor(file, sizeof length + length, table, key));
  }
  check_seal(file, entries);
  if (entries->count == 0) return;
  qsort(entries->items, (size_t)entries->count, sizeof *entries->items, compare_offsets);
}

// Gives a map from the keys of a shard to its entries.
static ey_map_t *read_shard(const ey_parameter_file_t *index, const char *name) {
  ey_parameter_file_t file = ey_parameter_file_open_sibling(index, name);
  ey_parameter_entries_t entries = {0};
  ey_safetensors_read(&file, &entries);
  ey_map_t *shard = EY_MAKE(index->arena, ey_map_t, index->arena);
  for (int i = 0; i < entries.count; i++)
    ey_map_put_string(shard, entries.items[i].key, &entries.items[i]);
  return shard;
}

void ey_safetensors_read_shards(const ey_parameter_file_t *index, ey_parameter_entries_t *entries) {
  uint64_t start = index->size >= 3 && memcmp(index->data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  json_t *places = json_object_get(parse_object(index, start, index->size - start), "weight_map"),
         *place;
  if (!json_is_object(places))
    ey_parameter_file_fail(index, EY_INVALID_ARGUMENT, "a safetensors index needs a weight_map");
  ey_map_t shards = {index->arena};
  const char *key;
  json_object_foreach(places, key, place) {
    const char *name = json_string_value(place);
    if (!name) ey_parameter_file_fail(index, EY_INVALID_ARGUMENT, "'%s' has no file name", key);
    if (!ey_map_get_string(&shards, name))
      ey_map_put_string(&shards, name, read_shard(index, name));
    const ey_parameter_entry_t *entry = ey_map_get_string(ey_map_get_string(&shards, name), key);
    if (!entry) ey_parameter_file_fail(index, EY_NOT_FOUND, "'%s' is not in '%s'", key, name);
    EY_PUSH(index->arena, *entries, *entry);
  }
}

// ---- Writing ----

// NULL if the format has no name for the entry's type.
static const char *name_of_type(const ey_parameter_entry_t *entry) {
  for (size_t i = 0; entry->foreign_type && i < EY_COUNT_OF(foreign_names); i++)
    if (strcmp(entry->foreign_type, foreign_names[i]) == 0) return foreign_names[i];
  return type_names[entry->contents.dtype];
}

static bool describe(ey_arena_t *arena, json_t *table, const ey_parameter_entry_t *entry) {
  const ey_parameter_t *contents = &entry->contents;
  const char *type = name_of_type(entry);
  int failures = 0;
  if (!type) {
    const char *mark = ey_arena_format(arena, UNTYPED_PREFIX "%s", entry->key);
    failures = json_object_set_new(json_object_get(table, METADATA), mark,
                                   json_string(ey_parameter_type_text(arena, entry)));
  }
  json_t *shape = type ? json_array() : json_pack("[I]", (json_int_t)contents->size);
  for (size_t i = 0; type && i < contents->rank; i++)
    failures |= json_array_append_new(shape, json_integer(contents->shape[i]));
  json_int_t begin = (json_int_t)entry->file_offset, end = begin + (json_int_t)contents->size;
  failures |= json_object_set_new(table, entry->key,
                                  json_pack("{sssos[II]}", "dtype", type ? type : "U8", "shape",
                                            shape, "data_offsets", begin, end));
  return failures == 0;
}

const char *ey_safetensors_seal_text(ey_arena_t *arena, ey_seal_t seal) {
  return ey_arena_format(arena, "%016" PRIx64 "%016" PRIx64, seal.checksum, seal.module);
}

ey_text_t ey_safetensors_lay_out(ey_arena_t *arena, ey_parameter_entries_t *entries) {
  json_t **table = hold_json(arena);
  *table = json_pack("{s{ss}}", METADATA, "eyrie.seal", BLANK_SEAL);
  uint64_t offset = 0;
  for (int i = 0; i < entries->count; i++) {
    ey_parameter_entry_t *entry = &entries->items[i];
    entry->file_offset = offset;
    offset += entry->contents.size;
    if (strcmp(entry->key, METADATA) != 0 && describe(arena, *table, entry)) continue;
    ey_arena_fail(arena, EY_INVALID_ARGUMENT, "safetensors cannot hold the key '%s'", entry->key);
  }
  // Spaces after the table put the start of the data on a cache line.
  uint64_t length = json_dumpb(*table, NULL, 0, JSON_COMPACT);
  if (length == 0) ey_arena_throw(arena, ey_out_of_memory("a safetensors table"));
  size_t size = ey_align_up(sizeof length + 1 + length, 64);
  char *head = memset(ey_arena_allocate(arena, size, 1), ' ', size);
  json_dumpb(*table, head + sizeof length + 1, length, JSON_COMPACT);
  memcpy(head + sizeof length, SEALED_START, sizeof SEALED_START - 1);
  length = size - sizeof length;
  memcpy(head, &length, sizeof length);
  for (int i = 0; i < entries->count; i++) entries->items[i].file_offset += size;
  return (ey_text_t){arena, head, size, size};
}
