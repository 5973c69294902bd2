// Makes, changes and frees JSON values.
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "json/jansson.h"

json_t *ey_jansson_create(json_type type) {
  json_t *value = malloc(sizeof *value);
  if (value) *value = (json_t){type, 1};
  return value;
}

json_t *json_incref(json_t *value) {
  if (value) value->references++;
  return value;
}

void json_decref(json_t *value) {
  if (!value || --value->references) return;
  for (size_t i = 0; i < value->count; i++) {
    free(value->members[i].key);
    json_decref(value->members[i].value);
  }
  free(value->members);
  free(value->slots);
  free(value->string);
  free(value);
}

static bool is_utf8(const char *text) {
  static const unsigned smallest[] = {0, 0x80, 0x800, 0x10000};
  for (const unsigned char *next = (const unsigned char *)text; *next;) {
    unsigned code = *next++;
    if (code < 0x80) continue;
    if (code < 0xC0 || code > 0xF7) return false;
    int following = code < 0xE0 ? 1 : code < 0xF0 ? 2 : 3;
    code &= 0x3Fu >> following;
    for (int i = 0; i < following; i++) {
      if ((*next & 0xC0) != 0x80) return false;
      code = code << 6 | (*next++ & 0x3F);
    }
    if (code < smallest[following] || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) return false;
  }
  return true;
}

json_t *json_string(const char *text) {
  json_t *value = text && is_utf8(text) ? ey_jansson_create(JSON_STRING) : NULL;
  if (value && (value->string = strdup(text))) return value;
  json_decref(value);
  return NULL;
}

json_t *json_integer(json_int_t number) {
  json_t *value = ey_jansson_create(JSON_INTEGER);
  if (value) value->integer = number;
  return value;
}

json_t *json_real(double number) {
  json_t *value = isfinite(number) ? ey_jansson_create(JSON_REAL) : NULL;
  if (value) value->real = number;
  return value;
}

// ---- Arrays and objects ----

// The slot that holds `key`, or the empty one where it belongs.
static size_t *find_slot(const json_t *object, const char *key) {
  size_t mask = 2 * object->capacity - 1, at = ey_hash_bytes(0, key, strlen(key)) & mask;
  while (object->slots[at] && strcmp(object->members[object->slots[at] - 1].key, key) != 0)
    at = (at + 1) & mask;
  return &object->slots[at];
}

static bool make_room(json_t *container) {
  if (container->count < container->capacity) return true;
  size_t capacity = container->capacity ? 2 * container->capacity : 4;
  ey_json_member_t *members = realloc(container->members, capacity * sizeof *members);
  if (!members) return false;
  container->members = members;
  size_t *slots = json_is_object(container) ? calloc(2 * capacity, sizeof *slots) : NULL;
  if (json_is_object(container) && !slots) return false;
  free(container->slots);
  container->slots = slots;
  container->capacity = capacity;
  for (size_t i = 0; slots && i < container->count; i++)
    *find_slot(container, members[i].key) = i + 1;
  return true;
}

static int refuse(json_t *value) {
  json_decref(value);
  return -1;
}

int json_array_append_new(json_t *array, json_t *value) {
  if (!value || !json_is_array(array) || !make_room(array)) return refuse(value);
  array->members[array->count++] = (ey_json_member_t){NULL, value};
  return 0;
}

int json_array_extend(json_t *array, json_t *other) {
  for (size_t i = 0, count = json_array_size(other); i < count; i++)
    if (json_array_append(array, json_array_get(other, i))) return -1;
  return 0;
}

void *json_object_iter_at(const json_t *object, const char *key) {
  size_t position = key && json_object_iter(object) ? *find_slot(object, key) : 0;
  return position ? &object->members[position - 1] : NULL;
}

int json_object_set_new(json_t *object, const char *key, json_t *value) {
  if (!value || !key || !json_is_object(object) || !is_utf8(key)) return refuse(value);
  ey_json_member_t *member = json_object_iter_at(object, key);
  if (member) {
    json_decref(member->value);
    member->value = value;
    return 0;
  }
  char *copy = make_room(object) ? strdup(key) : NULL;
  if (!copy) return refuse(value);
  object->members[object->count] = (ey_json_member_t){copy, value};
  *find_slot(object, key) = ++object->count;
  return 0;
}

// ---- json_pack ----

// After a failure it still reads every argument, since each `o` is its to free.
typedef struct {
  const char *format;
  va_list arguments;
  bool has_failed;
} packer_t;

static char peek(packer_t *packer) {
  packer->format += strspn(packer->format, " ,:");
  return *packer->format;
}

static bool take(packer_t *packer, char letter) {
  if (peek(packer) != letter) return false;
  packer->format++;
  return true;
}

static json_t *pack(packer_t *packer);

static json_t *pack_members(packer_t *packer, json_t *container, char end) {
  while (peek(packer) && !take(packer, end)) {
    const char *key = end == '}' && take(packer, 's') ? va_arg(packer->arguments, char *) : NULL;
    json_t *value = pack(packer);
    if (take(packer, '*') && !value) continue;
    if (end == '}' ? json_object_set_new(container, key, value)
                   : json_array_append_new(container, value))
      packer->has_failed = true;
  }
  return container;
}

static json_t *pack(packer_t *packer) {
  switch (peek(packer) ? *packer->format++ : 0) {
    case '{': return pack_members(packer, json_object(), '}');
    case '[': return pack_members(packer, json_array(), ']');
    case 's': return json_string(va_arg(packer->arguments, const char *));
    case 'i': return json_integer(va_arg(packer->arguments, int));
    case 'I': return json_integer(va_arg(packer->arguments, json_int_t));
    case 'f': return json_real(va_arg(packer->arguments, double));
    case 'b': return json_boolean(va_arg(packer->arguments, int));
    case 'n': return json_null();
    case 'o': return va_arg(packer->arguments, json_t *);
    case 'O': return json_incref(va_arg(packer->arguments, json_t *));
    default: packer->has_failed = true; return NULL;
  }
}

json_t *json_pack(const char *format, ...) {
  packer_t packer = {format};
  va_start(packer.arguments, format);
  json_t *value = pack(&packer);
  va_end(packer.arguments);
  if (!packer.has_failed) return value;
  json_decref(value);
  return NULL;
}
