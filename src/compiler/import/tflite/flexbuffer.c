// A value is a slot and a type byte. The slot holds a number, or the distance back to the value's
// data. The type byte holds the type, and the width of the slots within that data.
#include "compiler/import/tflite/flexbuffer.h"

#include "interpreter/lanes.h"

enum {
  INTEGER = 1,
  UNSIGNED,
  FLOAT,
  KEY,
  STRING,
  INDIRECT_INTEGER,
  MAP = 9,
  VECTOR,
  TYPED_VECTOR,       // of integers; those of the next four types follow
  FIXED_VECTOR = 16,  // of two integers; then unsigned ones, floats, and the same for 3 and 4
  BLOB = 25,
  BOOL,
  BOOL_VECTOR = 36,
};

enum { MAX_DEPTH = 32 };

typedef struct {
  ey_arena_t *arena;
  const uint8_t *data;
  uint64_t size;
  // Values may share data, so this many more are read at most. Below 0, the bytes are refused.
  int64_t budget;
} reader_t;

typedef struct {
  uint64_t offset;
  int width;
} slot_t;

static uint64_t read_unsigned(reader_t *reader, slot_t slot) {
  uint64_t value = 0;
  if (ey_span_fits(slot.offset, (uint64_t)slot.width, reader->size))
    memcpy(&value, reader->data + slot.offset, (size_t)slot.width);
  else
    reader->budget = -1;
  return value;
}

static slot_t next_slot(slot_t slot, int64_t distance) {
  return (slot_t){slot.offset + (uint64_t)distance * (uint64_t)slot.width, slot.width};
}

static bool is_width(uint64_t width) { return width && width <= 8 && !(width & (width - 1)); }

static ey_flex_t read_number(reader_t *reader, slot_t slot, int type) {
  uint64_t bits = read_unsigned(reader, slot);
  if (type == FLOAT)
    return (ey_flex_t){EY_FLEX_FLOAT,
                       .number = ey_lane_as_double(slot.width == 8 ? EY_F64 : EY_F32, bits)};
  int unused = type == INTEGER ? 64 - 8 * slot.width : 0;
  int64_t value = (int64_t)(bits << unused) >> unused;
  return (ey_flex_t){type == BOOL ? EY_FLEX_BOOL : EY_FLEX_INTEGER, NULL, value, (double)value};
}

static ey_flex_t read_text(reader_t *reader, uint64_t offset) {
  const uint8_t *end =
      offset < reader->size ? memchr(reader->data + offset, 0, reader->size - offset) : NULL;
  reader->budget = end ? reader->budget - (end - reader->data - (int64_t)offset) / 16 : -1;
  return (ey_flex_t){EY_FLEX_STRING, .text = end ? (const char *)reader->data + offset : ""};
}

static ey_flex_t read_value(reader_t *reader, slot_t slot, int type_byte, int depth);

// An `item_type` of 0 means that a type byte for each item follows the slots.
static ey_flex_t read_list(reader_t *reader, slot_t first, uint64_t count, int item_type,
                           int depth) {
  ey_flex_t list = {EY_FLEX_LIST};
  uint64_t types = next_slot(first, (int64_t)count).offset;
  for (uint64_t i = 0; i < count && reader->budget >= 0; i++) {
    int type_byte = item_type ? item_type << 2 : (int)read_unsigned(reader, (slot_t){types + i, 1});
    EY_PUSH(reader->arena, list.items,
            read_value(reader, next_slot(first, (int64_t)i), type_byte, depth + 1));
  }
  return list;
}

// Before a map's values come the distance to its keys, their width and their count.
static ey_flex_t read_map(reader_t *reader, slot_t first, uint64_t count, int depth) {
  ey_flex_t map = read_list(reader, first, count, 0, depth);
  slot_t distance = next_slot(first, -3);
  uint64_t width = read_unsigned(reader, next_slot(first, -2));
  if (!is_width(width)) reader->budget = -1;
  slot_t keys = {distance.offset - read_unsigned(reader, distance), (int)(width & 15)};
  for (int i = 0; i < map.items.count && reader->budget >= 0; i++)
    map.items.items[i].key = read_value(reader, next_slot(keys, i), KEY << 2, depth).text;
  map.kind = EY_FLEX_MAP;
  return map;
}

static ey_flex_t read_value(reader_t *reader, slot_t slot, int type_byte, int depth) {
  int type = type_byte >> 2;
  if (depth > MAX_DEPTH) reader->budget = -1;
  if (--reader->budget < 0 || !type) return (ey_flex_t){EY_FLEX_NULL};
  if (type <= FLOAT || type == BOOL) return read_number(reader, slot, type);
  slot_t data = {slot.offset - read_unsigned(reader, slot), 1 << (type_byte & 3)};
  if (type <= STRING) return read_text(reader, data.offset);
  if (type < MAP) return read_number(reader, data, type - INDIRECT_INTEGER + INTEGER);
  if (type >= FIXED_VECTOR && type < BLOB)
    return read_list(reader, data, (uint64_t)(type - FIXED_VECTOR) / 3 + 2,
                     (type - FIXED_VECTOR) % 3 + INTEGER, depth);
  uint64_t count = read_unsigned(reader, next_slot(data, -1));
  if (type == MAP) return read_map(reader, data, count, depth);
  if (type == BLOB) return read_list(reader, (slot_t){data.offset, 1}, count, UNSIGNED, depth);
  if (type > BLOB && type != BOOL_VECTOR) reader->budget = -1;
  return read_list(reader, data, count, type - VECTOR, depth);
}

// The bytes end with the root's slot, its type byte and the slot's width.
const ey_flex_t *ey_flex_read_map(ey_arena_t *arena, const uint8_t *data, uint64_t size) {
  if (size < 3 || !is_width(data[size - 1]) || data[size - 2] >> 2 != MAP) return NULL;
  reader_t reader = {arena, data, size, 2 * (int64_t)size};
  slot_t root = {size - 2 - data[size - 1], data[size - 1]};
  ey_flex_t map = read_value(&reader, root, data[size - 2], 0);
  return reader.budget >= 0 ? EY_COPY(arena, &map) : NULL;
}

const ey_flex_t *ey_flex_find(const ey_flex_t *map, const char *key) {
  for (int i = 0; i < map->items.count; i++)
    if (!strcmp(map->items.items[i].key, key)) return &map->items.items[i];
  return NULL;
}
