#include "compiler/targets/cpu/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "compiler/targets/cpu/dialect.h"

// Of kernels' text.
#define USUAL_UNIT_BYTES 60000
#define MOST_UNIT_BYTES 100000
// Longer than any real name, which can therefore be written over it.
#define PLACEHOLDER "ey_kernel_in_place_%06d"

typedef struct {
  uint64_t hash;
  int ordinal;
} entry_t;

static int by_hash(const void *first, const void *second) {
  const entry_t *x = first, *y = second;
  return x->hash != y->hash ? (x->hash > y->hash ? 1 : -1) : x->ordinal - y->ordinal;
}

static int longest_first(const void *first, const void *second) {
  const ey_c_unit_t *x = first, *y = second;
  if (x->source.length != y->source.length) return x->source.length < y->source.length ? 1 : -1;
  return x->ordinals.items[0] - y->ordinals.items[0];
}

static ey_c_unit_t make_unit(ey_arena_t *arena, int lanes, const ey_text_t *kernels,
                             const entry_t *entries, int count) {
  ey_c_unit_t unit = {{arena}};
  ey_text_t *own = EY_NEW_ARRAY(arena, ey_text_t, count);
  for (int i = 0; i < count; i++) own[i] = kernels[entries[i].ordinal];
  ey_print_c_prelude(&unit.source, lanes, own, count);
  for (int i = 0; i < count; i++) {
    ey_print_c_function(&unit.source, ey_arena_format(arena, PLACEHOLDER, i), own[i]);
    EY_PUSH(arena, unit.ordinals, entries[i].ordinal);
  }
  return unit;
}

// The kernels are put in the order of their hashes, and a hash also says whether a unit ends there.
ey_c_units_t ey_make_c_units(ey_arena_t *arena, int lanes, const ey_text_t *kernels, int count) {
  entry_t *entries = EY_NEW_ARRAY(arena, entry_t, count);
  for (int i = 0; i < count; i++)
    entries[i] = (entry_t){ey_hash_bytes(0, kernels[i].data, kernels[i].length), i};
  qsort(entries, (size_t)count, sizeof *entries, by_hash);
  ey_c_units_t units = {0};
  size_t bytes = 0;
  for (int i = 0, first = 0; i < count; i++) {
    size_t length = kernels[entries[i].ordinal].length;
    bytes += length;
    if (i + 1 < count && entries[i].hash % USUAL_UNIT_BYTES >= length && bytes < MOST_UNIT_BYTES)
      continue;
    EY_PUSH(arena, units, make_unit(arena, lanes, kernels, entries + first, i + 1 - first));
    first = i + 1;
    bytes = 0;
  }
  if (count) qsort(units.items, (size_t)units.count, sizeof *units.items, longest_first);
  return units;
}

// A WebAssembly object counts a name's bytes instead of ending it, so there the length must stay.
static void name_wasm_kernel(ey_text_t object, const char *placeholder, int ordinal) {
  size_t length = strlen(placeholder);
  char name[40], *found;
  snprintf(name, sizeof name, "ey_kernel_%0*d", (int)(length - strlen("ey_kernel_")), ordinal);
  while ((found = memmem(object.data, object.length, placeholder, length)))
    memcpy(found, name, length);
}

void ey_name_kernels(const ey_c_unit_t *unit, ey_text_t object) {
  bool is_wasm = object.length >= 4 && !memcmp(object.data, "\0asm", 4);
  for (int i = 0; i < unit->ordinals.count; i++) {
    char placeholder[40], *found;
    size_t size = (size_t)snprintf(placeholder, sizeof placeholder, PLACEHOLDER, i) + 1;
    if (is_wasm) name_wasm_kernel(object, placeholder, unit->ordinals.items[i]);
    while ((found = memmem(object.data, object.length, placeholder, size)))
      snprintf(found, size, "ey_kernel_%d", unit->ordinals.items[i]);
  }
}
