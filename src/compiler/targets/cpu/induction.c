#include "compiler/targets/cpu/induction.h"

static bool is_invariant(const ey_value_t *value, const ey_value_t *loop) {
  return value != loop && value->scope != loop->bodies[0];
}

// What `offset` is the loop's counter times, or NULL.
static const char *step_of(ey_printer_t *printer, const ey_value_t *offset,
                           const ey_value_t *loop) {
  if (offset == loop) return "1";
  for (int i = 0; ey_k_is_op(offset, EY_OP_mul) && i < 2; i++)
    if (offset->operands[i] == loop && is_invariant(offset->operands[1 - i], loop))
      return ey_name(printer, offset->operands[1 - i]);
  return NULL;
}

const char *ey_declare_stepped_pointers(ey_printer_t *printer, const ey_value_t *loop) {
  const ey_scope_t *body = loop->bodies[0];
  ey_text_t steps = {printer->arena};
  for (int i = 0; i < body->values.count; i++) {
    ey_value_t *pointer = body->values.items[i];
    if (pointer->kind != EY_K_ADVANCE || !is_invariant(pointer->operands[0], loop)) continue;
    const ey_value_t *offset = pointer->operands[1];
    bool has_start = ey_k_is_op(offset, EY_OP_add) && is_invariant(offset->operands[0], loop);
    const char *step = step_of(printer, has_start ? offset->operands[1] : offset, loop);
    if (!step) continue;
    ey_print_line(printer, "%s%s;", ey_spell(printer, "$t$v = $a", pointer),
                  has_start ? ey_spell(printer, " + $a", offset) : "");
    ey_map_put(&printer->declared, pointer, pointer);
    ey_text_printf(&steps, ", %s += %s", ey_name(printer, pointer), step);
  }
  return ey_text_string(&steps);
}

bool ey_is_stepped_pointer(const ey_printer_t *printer, const ey_value_t *value) {
  return ey_map_get(&printer->declared, value) != NULL;
}
