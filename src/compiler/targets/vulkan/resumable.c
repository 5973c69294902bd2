// The resumable form of a GLSL shader: the loop around the blocks of print/resumable.h, and the
// saving and restoring of its values.
#include "compiler/print/resumable.h"

#include <inttypes.h>

#include "compiler/targets/vulkan/dialect.h"

// As in the prelude's ey_state_t.
#define WORKGROUP_HEADER 16

static int64_t hidden_iterations(const ey_value_t *value) {
  if (value->kind != EY_K_OP || !ey_dtype_is_float(value->dtype)) return 0;
  if (value->op == EY_OP_rem) return value->dtype == EY_F64 ? 4200 : 560;
  if (value->op == EY_OP_erfc || value->op == EY_OP_tgamma) return 300;
  if (value->dtype == EY_F64 && value->op >= EY_OP_exp) return value->op == EY_OP_erf ? 300 : 100;
  return (value->op >= EY_OP_asin && value->op <= EY_OP_atan) || value->op == EY_OP_atan2 ? 3 : 0;
}

static ey_counting_t counting(const ey_value_t *loop) {
  (void)loop;
  return (ey_counting_t){"$v = 0", "$v < $a", "$v++"};
}

static void print_main_loop(ey_resumable_t *resumable) {
  ey_printer_t *printer = &resumable->printer;
  ey_print_line(printer, "uint ey_iteration;");
  ey_print_line(
      printer,
      "for (ey_iteration = 0u; ey_iteration < ey_iteration_limit && ey_at != %d; ey_iteration++) {",
      EY_LAST_BLOCK);
  ey_print_blocks(resumable);
  ey_print_line(printer, "}");
  ey_print_line(printer, "if (ey_at != %d) ey_pause(ey_iteration);", EY_LAST_BLOCK);
}

// Each takes a slot of 8 bytes, or two if it is four words. Returns the size of them all.
static uint64_t print_transfers(ey_resumable_t *resumable, const char *function) {
  ey_printer_t *printer = &resumable->printer;
  ey_print_line(printer, "%s(ey_slots, ey_at);", function);
  uint64_t offset = 8;
  for (int i = 0; i < resumable->saved.count; i++) {
    const ey_value_t *value = resumable->saved.items[i];
    ey_print_line(printer, "%s(ey_slots + %" PRIu64 "ul, v%d);", function, offset, value->number);
    offset += value->kind == EY_K_LOAD_WORDS && value->bits == 4 ? 16 : 8;
  }
  return offset;
}

static void print_declarations(ey_resumable_t *resumable, uint64_t first_slot) {
  ey_printer_t *printer = &resumable->printer;
  ey_print_line(printer, "u64 ey_slots = ey_slots_of_thread(%" PRIu64 "u);", first_slot);
  ey_print_line(printer, "int ey_at;");
  for (int i = 0; i < resumable->saved.count; i++)
    ey_print_line(printer, "%s", ey_spell(printer, "$t $v;", resumable->saved.items[i]));
}

ey_text_t ey_print_resumable_glsl(const ey_kernel_t *kernel, ey_vulkan_kernel_t *record) {
  int64_t safe_size = ey_find_safe_size(kernel, EY_VULKAN_SAFE_ITERATIONS, hidden_iterations);
  if (safe_size == INT64_MAX) return (ey_text_t){kernel->graph->arena};
  ey_resumable_t resumable = ey_make_resumable(kernel, &ey_glsl, counting);
  uint64_t first_slot = WORKGROUP_HEADER + ey_align_up((uint64_t)kernel->shared_bytes, 16);
  print_declarations(&resumable, first_slot);
  print_transfers(&resumable, "ey_restore");
  print_main_loop(&resumable);
  uint64_t slot_bytes = print_transfers(&resumable, "ey_save");
  record->state_bytes = first_slot + ey_align_up(slot_bytes * (uint64_t)kernel->threads, 16);
  record->iteration_cost = ey_iteration_cost(kernel, hidden_iterations);
  record->safe_size = safe_size;
  return ey_glsl_finish(&resumable.printer, false, record->state_bytes);
}
