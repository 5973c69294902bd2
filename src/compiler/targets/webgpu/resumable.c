// The resumable form of a WGSL shader: the loop around the blocks of print/resumable.h, and the
// saving and restoring of its values.
//
// A workgroup's state is a count of arrivals at barriers, its shared memory, and then each thread's
// block and values.
#include "compiler/targets/webgpu/dialect.h"

static int64_t hidden_iterations(const ey_value_t *value) {
  if (value->kind != EY_K_OP) return 0;
  bool divides = value->op == EY_OP_div || value->op == EY_OP_rem;
  bool is_special = value->op == EY_OP_erf || value->op == EY_OP_erfc || value->op == EY_OP_tgamma;
  if (value->dtype == EY_F64 && is_special) return 15000;
  if (value->dtype == EY_F64 && (value->op == EY_OP_rem || value->op >= EY_OP_exp)) return 4500;
  if (ey_wgsl_is_wide(value->dtype)) return divides || value->op == EY_OP_sqrt ? 65 : 0;
  if (value->dtype != EY_F32) return 0;
  return value->op == EY_OP_rem ? 560 : value->op == EY_OP_erfc ? 50 : 0;
}

// A resumable shader's barriers all lie in one loop, so nothing else needs to be proved uniform.
static const char *unchanged(ey_printer_t *printer, const ey_value_t *value) {
  return ey_name(printer, value->operands[0]);
}

// How many words hold the value. Pointers are not variables at all.
static int word_count(const ey_value_t *value) {
  if (ey_k_is_pointer(value)) return 0;
  return value->kind == EY_K_LOAD_WORDS ? (int)value->bits : 1 + ey_wgsl_is_wide(value->dtype);
}

static uint32_t count_thread_words(const ey_resumable_t *resumable) {
  uint32_t total = 1;
  for (int i = 0; i < resumable->saved.count; i++) total += word_count(resumable->saved.items[i]);
  return total;
}

static void print_transfer(ey_printer_t *printer, const ey_value_t *value, int slot,
                           bool is_saving) {
  ey_dtype_t dtype = value->kind == EY_K_LOAD_WORDS ? EY_U32 : value->dtype;
  const char *name = ey_name(printer, value);
  if (is_saving) {
    ey_print_line(printer, "ey_save%d(ey_slots + %du, %s);", word_count(value), slot,
                  ey_wgsl_to_bits(printer->arena, dtype, name));
    return;
  }
  const char *bits = EY_FORMAT(printer, "ey_restore%d(ey_slots + %du)", word_count(value), slot);
  ey_print_line(printer, "var %s = %s;", name, ey_wgsl_from_bits(printer->arena, dtype, bits));
}

static void print_transfers(ey_resumable_t *resumable, bool is_saving) {
  ey_printer_t *printer = &resumable->printer;
  const ey_kernel_t *kernel = printer->kernel;
  ey_print_line(printer, is_saving ? "ey_save1(ey_slots, bitcast<u32>(ey_at));"
                                   : "var ey_at = bitcast<i32>(ey_restore1(ey_slots));");
  for (int i = 0, slot = 1; i < resumable->saved.count; i++) {
    const ey_value_t *value = resumable->saved.items[i];
    if (word_count(value)) print_transfer(printer, value, slot, is_saving);
    slot += word_count(value);
  }
  if (kernel->shared_bytes)
    ey_print_line(printer, "ey_%s_shared(%du);", is_saving ? "save" : "restore",
                  (int)ey_ceil_div(kernel->shared_bytes, 16));
}

static void print_main_loop(ey_resumable_t *resumable) {
  ey_printer_t *printer = &resumable->printer;
  const char *is_over = EY_FORMAT(
      printer, resumable->has_barriers ? "ey_uniform(u32(ey_at == %d)) != 0u" : "ey_at == %d",
      EY_LAST_BLOCK);
  ey_print_line(printer, "for (var ey_step = 0u; ey_step < ey_iteration_limit(); ey_step++) {");
  ey_print_line(printer, "  if (%s) { break; }", is_over);
  ey_print_blocks(resumable);
  ey_print_line(printer, "}");
  ey_print_line(printer, "if (ey_at != %d) { ey_pause(); }", EY_LAST_BLOCK);
}

int64_t ey_wgsl_safe_size(const ey_kernel_t *kernel) {
  return ey_find_safe_size(kernel, EY_WEBGPU_SAFE_ITERATIONS, hidden_iterations);
}

ey_text_t ey_print_resumable_wgsl(const ey_kernel_t *kernel, ey_webgpu_kernel_t *record) {
  ey_dialect_t dialect = ey_wgsl;
  dialect.values[EY_K_SPLAT].hook = unchanged;
  ey_resumable_t resumable = ey_make_resumable(kernel, &dialect, ey_wgsl_counting);
  uint32_t first_slot = 1 + 4 * (uint32_t)ey_ceil_div(kernel->shared_bytes, 16);
  uint32_t thread_words = count_thread_words(&resumable);
  record->state_words = first_slot + thread_words * (uint32_t)kernel->threads;
  record->iteration_cost = ey_iteration_cost(kernel, hidden_iterations);
  ey_print_line(&resumable.printer,
                "let ey_slots = ey_find_state(ey_place, %uu, %uu) + %uu + %uu * thread;",
                record->state_words, kernel->threads, first_slot, thread_words);
  print_transfers(&resumable, false);
  print_main_loop(&resumable);
  print_transfers(&resumable, true);
  return ey_wgsl_finish(&resumable.printer);
}
