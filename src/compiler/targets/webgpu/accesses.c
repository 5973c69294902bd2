// Loads and stores in WGSL, whose memory holds only words. Each is a call to one of the accessors
// of format/webgpu_shader.h, and an element of fewer than 32 bits is a field of its word.
#include "compiler/targets/webgpu/dialect.h"

// How many words an access moves, or 0 for a field.
static int word_count(const ey_value_t *access) {
  bool is_element = access->kind == EY_K_LOAD || access->kind == EY_K_STORE;
  return is_element ? ey_dtype_bits(access->dtype) / 32 : (int)access->bits;
}

static const char *memory_name(ey_printer_t *printer, const ey_value_t *access) {
  const ey_value_t *base = access->operands[0];
  return base->kind == EY_K_SHARED ? "shared" : ey_spell(printer, "$n", base);
}

// The low word of the element's number.
static const char *element(ey_printer_t *printer, const ey_value_t *access) {
  const ey_value_t *offset = access->operands[1];
  if (offset->kind == EY_K_CONSTANT) return EY_FORMAT(printer, "%uu", (unsigned)offset->bits);
  return ey_wgsl_cast(printer->arena, EY_U32, offset->dtype, ey_name(printer, offset));
}

// The number of the first word. The driver binds nothing whose words a u32 cannot count.
static const char *word(ey_printer_t *printer, const ey_value_t *access) {
  const ey_value_t *base = access->operands[0], *offset = access->operands[1];
  int bits = ey_dtype_bits(base->dtype), shift = bits < 32 ? __builtin_ctz(32u / bits) : 0;
  const char *text = element(printer, access);
  if (bits == 64)
    text = EY_FORMAT(printer, "%s * 2u", text);
  else if (shift && ey_wgsl_is_wide(offset->dtype))
    text = EY_FORMAT(printer, "ey_word_of(%s, %du)", ey_name(printer, offset), shift);
  else if (shift)
    text = EY_FORMAT(printer, "(%s >> %du)", text, shift);
  if (base->kind != EY_K_SHARED || !base->bits) return text;
  return EY_FORMAT(printer, "%s + %uu", text, (unsigned)base->bits / 4);
}

// The first bit of a field within its word.
static const char *first_bit(ey_printer_t *printer, const ey_value_t *access) {
  int bits = ey_dtype_bits(access->dtype);
  return EY_FORMAT(printer, "((%s & %du) * %du)", element(printer, access), 32 / bits - 1, bits);
}

static const char *unmasked_load(ey_printer_t *printer, const ey_value_t *load) {
  int count = word_count(load);
  const char *bits = EY_FORMAT(printer, "ey_get%d_%s(%s)", EY_MAX(count, 1),
                               memory_name(printer, load), word(printer, load));
  if (load->kind == EY_K_LOAD_WORDS) return bits;
  if (!count) bits = EY_FORMAT(printer, "(%s >> %s)", bits, first_bit(printer, load));
  return ey_wgsl_from_bits(printer->arena, load->dtype, bits);
}

// WGSL's `select` would load either way.
const char *ey_wgsl_load(ey_printer_t *printer, const ey_value_t *load) {
  const char *text = unmasked_load(printer, load);
  if (!load->operands[2]) return text;
  ey_print_line(printer, "%s%s", ey_map_get(&printer->declared, load) ? "" : "var ",
                ey_spell(printer, "$v = $t();", load));
  ey_print_line(printer, "%s%s; }", ey_spell(printer, "if ($c) { $v = ", load), text);
  return NULL;
}

static const char *stored_bits(ey_printer_t *printer, const ey_value_t *store) {
  if (store->kind == EY_K_STORE)
    return ey_wgsl_to_bits(printer->arena, store->dtype, ey_name(printer, store->operands[4]));
  return ey_spell(printer, store->part_count == 1 ? "$p" : "vec$nu($p)", store);
}

const char *ey_wgsl_store(ey_printer_t *printer, const ey_value_t *store) {
  const char *memory = memory_name(printer, store), *bits = stored_bits(printer, store), *text;
  if (word_count(store)) {
    text = EY_FORMAT(printer, "ey_put%d_%s(%s, %s)", word_count(store), memory,
                     word(printer, store), bits);
  } else {
    const char *shift = first_bit(printer, store);
    text = EY_FORMAT(printer, "ey_put_field_%s(%s, %uu << %s, ey_shl_u32(%s, %s))", memory,
                     word(printer, store), (1u << ey_dtype_bits(store->dtype)) - 1, shift, bits,
                     shift);
  }
  if (!store->operands[2]) return text;
  ey_print_line(printer, "if (%s) { %s; }", ey_name(printer, store->operands[2]), text);
  return NULL;
}

typedef struct {
  uint8_t *of_bindings;
  ey_webgpu_kernel_t *record;
} accesses_t;

static void note_access(ey_kernel_t *kernel, ey_value_t *value, void *context) {
  (void)kernel;
  static const uint8_t gets[] = {EY_WEBGPU_GET1, EY_WEBGPU_GET1, EY_WEBGPU_GET2, 0, EY_WEBGPU_GET4};
  static const uint8_t puts[] = {EY_WEBGPU_PUT_FIELD, EY_WEBGPU_PUT1, EY_WEBGPU_PUT2, 0,
                                 EY_WEBGPU_PUT4};
  accesses_t *accesses = context;
  // The threads agree on a value by borrowing a word of shared memory.
  if (value->kind == EY_K_SPLAT) accesses->record->shared_accesses |= gets[1] | puts[1];
  if (!ey_k_is_load(value) && !ey_k_is_store(value)) return;
  uint8_t access = (ey_k_is_load(value) ? gets : puts)[word_count(value)];
  if (value->operands[0]->kind == EY_K_SHARED)
    accesses->record->shared_accesses |= access;
  else
    accesses->of_bindings[value->operands[0]->bits] |= access;
}

uint8_t *ey_wgsl_accesses(ey_kernel_t *kernel, ey_webgpu_kernel_t *record) {
  uint8_t *of_bindings = EY_NEW_ARRAY(kernel->graph->arena, uint8_t, kernel->bindings.count);
  for (int i = 0; i < kernel->bindings.count; i++)
    if (kernel->bindings.items[i]->is_constant) of_bindings[i] = EY_WEBGPU_CONSTANT;
  ey_k_visit(kernel, note_access, &(accesses_t){of_bindings, record});
  return of_bindings;
}
