#include "mutators.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef struct {
  uint8_t *data;
  size_t size, limit;
} bytes_t;

typedef struct {
  size_t start, end;
} span_t;

static size_t choose(size_t count) { return count ? (size_t)random() % count : 0; }

static int64_t awkward_number(void) {
  static const int64_t edges[] = {
      64, 1000, 65536, INT32_MAX, INT64_C(1) << 32, INT64_C(1) << 40, INT64_C(1) << 62, INT64_MAX};
  int64_t magnitude =
      choose(3) ? (int64_t)choose(choose(2) ? 4 : 26) : edges[choose(EY_COUNT_OF(edges))];
  return choose(4) ? magnitude : -magnitude - 1;
}

// Does nothing if there is no room. `with` may lie in `bytes`.
static void replace(bytes_t *bytes, span_t span, const void *with, size_t length) {
  size_t size = bytes->size - (span.end - span.start) + length;
  if (size > bytes->limit) return;
  void *copy = memcpy(malloc(length + 1), with, length);
  memmove(bytes->data + span.start + length, bytes->data + span.end, bytes->size - span.end);
  memcpy(bytes->data + span.start, copy, length);
  bytes->size = size;
  free(copy);
}

static void replace_with_span(bytes_t *bytes, span_t span, span_t with) {
  replace(bytes, span, bytes->data + with.start, with.end - with.start);
}

static void drop_or_repeat(bytes_t *bytes, span_t span) {
  if (choose(2))
    replace(bytes, span, "", 0);
  else
    replace_with_span(bytes, (span_t){span.end, span.end}, span);
}

// ---- Protocol buffers ----

enum { VARINT = 0, LENGTH_AND_BYTES = 2, FIXED32 = 5, MAX_VARINT = 10 };

typedef struct {
  int type;
  size_t start, after_tag;
  span_t payload;
} field_t;

static uint64_t read_varint(bytes_t bytes, size_t *at) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && *at < bytes.size; shift += 7) {
    value |= (uint64_t)(bytes.data[*at] & 0x7F) << shift;
    if (bytes.data[(*at)++] < 0x80) break;
  }
  return value;
}

static void replace_varint(bytes_t *bytes, span_t span, uint64_t value) {
  uint8_t encoded[MAX_VARINT];
  size_t length = 0;
  for (; value >= 0x80; value >>= 7) encoded[length++] = (uint8_t)(value | 0x80);
  encoded[length++] = (uint8_t)value;
  replace(bytes, span, encoded, length);
}

// False if the bytes are no message. Longer fields are likelier, since they hold more.
static bool choose_field(bytes_t bytes, field_t *chosen) {
  size_t total_weight = 0;
  for (size_t at = 0; at < bytes.size;) {
    field_t field = {.start = at};
    uint64_t tag = read_varint(bytes, &at);
    field.type = (int)(tag & 7);
    field.after_tag = at;
    uint64_t length = field.type == FIXED32 ? 4 : read_varint(bytes, &at);
    if (field.type == VARINT) length = 0;
    bool is_known = field.type == VARINT || field.type == LENGTH_AND_BYTES || field.type == FIXED32;
    if (tag < 8 || !is_known || length > bytes.size - at) return false;
    field.payload = (span_t){at, at + length};
    at += length;
    size_t weight = EY_MIN(at - field.start, 200) + (field.type == VARINT ? 12 : 0);
    if (choose(total_weight += weight) < weight) *chosen = field;
  }
  return total_weight > 0;
}

static void mutate_leaf(bytes_t *bytes) {
  int64_t number = awkward_number();
  if (bytes->size && bytes->size % sizeof number == 0 && choose(4))
    memcpy(bytes->data + choose(bytes->size / sizeof number) * sizeof number, &number,
           sizeof number);
  else
    bytes->size =
        LLVMFuzzerMutate(bytes->data, bytes->size, EY_MIN(bytes->limit, bytes->size + 24));
}

static void mutate_message(bytes_t *bytes);

static void mutate_payload(bytes_t *bytes, field_t field) {
  size_t size = field.payload.end - field.payload.start, room = bytes->limit - bytes->size;
  if (room <= MAX_VARINT) return;
  bytes_t inner = {malloc(size + room), size, size + room - MAX_VARINT};
  memcpy(inner.data, bytes->data + field.payload.start, size);
  mutate_message(&inner);
  replace(bytes, field.payload, inner.data, inner.size);
  replace_varint(bytes, (span_t){field.after_tag, field.payload.start}, inner.size);
  free(inner.data);
}

static void mutate_message(bytes_t *bytes) {
  field_t field;
  float number = (float)awkward_number() / (float)choose(4);
  if (!choose_field(*bytes, &field))
    mutate_leaf(bytes);
  else if (!choose(10))
    drop_or_repeat(bytes, (span_t){field.start, field.payload.end});
  else if (field.type == VARINT)
    replace_varint(bytes, (span_t){field.after_tag, field.payload.end}, (uint64_t)awkward_number());
  else if (field.type == FIXED32)
    replace(bytes, field.payload, &number, sizeof number);
  else
    mutate_payload(bytes, field);
}

size_t mutate_onnx(uint8_t *data, size_t size, size_t limit) {
  bytes_t bytes = {data, size, limit};
  mutate_message(&bytes);
  return bytes.size;
}

// ---- MLIR ----

static int is_name_part(int c) { return isalnum(c) || c == '_' || c == '.' || c == '%'; }
static int is_line_part(int c) { return c != '\n'; }
static int is_list_part(int c) { return !strchr("[]<>(){},\n", c); }

// A run of such characters, from a random place on.
static span_t choose_run(bytes_t bytes, int (*belongs)(int)) {
  size_t start = choose(bytes.size);
  while (start < bytes.size && !belongs(bytes.data[start])) start++;
  size_t end = start;
  while (start > 0 && belongs(bytes.data[start - 1])) start--;
  while (end < bytes.size && belongs(bytes.data[end])) end++;
  return (span_t){start, end};
}

// A type is written wherever its value is used, so a size may have to change everywhere at once.
static void change_number(bytes_t *bytes, bool is_everywhere) {
  span_t span = choose_run(*bytes, isdigit);
  char old[32], new[32];
  size_t context = is_everywhere && span.start > 0 && span.end < bytes->size;
  int old_length = (int)(span.end - span.start + 2 * context);
  if (old_length == 0 || old_length >= (int)sizeof old) return;
  memcpy(old, bytes->data + span.start - context, (size_t)old_length);
  size_t length = (size_t)snprintf(new, sizeof new, "%" PRId64, awkward_number());
  if (!context) replace(bytes, span, new, length);
  for (size_t at = 0; context && at < bytes->size; at += length + 1) {
    uint8_t *found = memmem(bytes->data + at, bytes->size - at, old, (size_t)old_length);
    if (!found) break;
    at = (size_t)(found - bytes->data);
    replace(bytes, (span_t){at + 1, at + (size_t)old_length - 1}, new, length);
  }
}

size_t mutate_mlir(uint8_t *data, size_t size, size_t limit) {
  static int (*const kinds[])(int) = {is_name_part, is_list_part, is_line_part};
  bytes_t bytes = {data, size, limit};
  int (*kind)(int) = kinds[choose(EY_COUNT_OF(kinds))];
  span_t span = choose_run(bytes, kind);
  if (choose(2)) {
    change_number(&bytes, choose(2));
  } else if (choose(2)) {
    replace_with_span(&bytes, span, choose_run(bytes, kind));
  } else {
    span.end += kind != is_name_part && span.end < size;  // with its comma or newline
    drop_or_repeat(&bytes, span);
  }
  return bytes.size;
}
