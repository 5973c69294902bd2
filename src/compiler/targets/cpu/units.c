#include "compiler/targets/cpu/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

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

// The kernels are put in the order of their hashes, and a hash also says whether a unit ends there.
ey_c_units_t ey_make_c_units(ey_text_t prelude, const ey_text_t *kernels, int count) {
  ey_arena_t *arena = prelude.arena;
  entry_t *entries = EY_NEW_ARRAY(arena, entry_t, count);
  for (int i = 0; i < count; i++)
    entries[i] = (entry_t){ey_hash_bytes(0, kernels[i].data, kernels[i].length), i};
  qsort(entries, (size_t)count, sizeof *entries, by_hash);
  ey_c_units_t units = {0};
  ey_c_unit_t unit = {{arena}};
  for (int i = 0; i < count; i++) {
    ey_text_t kernel = kernels[entries[i].ordinal];
    if (!unit.ordinals.count) ey_text_append(&unit.source, prelude.data, prelude.length);
    ey_text_printf(&unit.source, "\nint " PLACEHOLDER, unit.ordinals.count);
    ey_text_append(&unit.source, kernel.data, kernel.length);
    EY_PUSH(arena, unit.ordinals, entries[i].ordinal);
    if (i + 1 < count && entries[i].hash % USUAL_UNIT_BYTES >= kernel.length &&
        unit.source.length - prelude.length < MOST_UNIT_BYTES)
      continue;
    EY_PUSH(arena, units, unit);
    unit = (ey_c_unit_t){{arena}};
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
