// Kernel IR as C with gcc's vector extensions, over prelude/cpu.h.
//
// A vector operation that has a fast form (vectors.c) is printed whole. Any other becomes a loop
// over the lanes, so every operation works for every type.
#include "compiler/targets/cpu/dialect.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/print/c_scalar.h"
#include "compiler/targets/cpu/induction.h"
#include "compiler/targets/cpu/polling.h"

EY_EMBED(ey_prelude_gcc_passes, "targets/cpu/prelude/gcc_passes.h");
EY_EMBED(ey_prelude_cpu_types, "targets/cpu/prelude/cpu_types.h");
EY_EMBED(ey_prelude_cpu, "targets/cpu/prelude/cpu.h");
EY_EMBED(ey_prelude_arm, "targets/cpu/prelude/arm.h");
EY_EMBED(ey_prelude_riscv, "targets/cpu/prelude/riscv.h");
EY_EMBED(ey_prelude_wasm, "targets/cpu/prelude/wasm.h");
EY_EMBED(ey_prelude_cpu_wide, "targets/cpu/prelude/cpu_wide.h");
EY_EMBED(ey_prelude_cpu_casts, "targets/cpu/prelude/cpu_casts.h");
EY_EMBED(ey_prelude_cpu_rare_types, "targets/cpu/prelude/cpu_rare_types.h");
EY_EMBED(ey_prelude_cpu_math, "targets/cpu/prelude/cpu_math.h");
EY_EMBED(ey_prelude_cpu_math_wide, "targets/cpu/prelude/cpu_math_wide.h");

static const char *type_of(ey_printer_t *printer, const ey_value_t *value) {
  const char *type = ey_c_value_type(value->dtype);
  if (ey_k_is_pointer(value)) return EY_FORMAT(printer, "%s *", ey_c_storage_type(value->dtype));
  if (value->is_split) return value->dtype == EY_F16 ? "vu16" : "ey_split_t";
  if (ey_k_stays_in_memory(value)) return EY_FORMAT(printer, "const %s *", type);
  return value->is_vector ? EY_FORMAT(printer, "v%s", type) : type;
}

// A value as a scalar, within a loop over the lanes if it is a vector.
static const char *in_lane(ey_printer_t *printer, const ey_value_t *value) {
  if (!value || !value->is_vector) return ey_name(printer, value);
  return ey_spell(printer, value->dtype == EY_BOOL ? "($v[lane] & 1)" : "$v[lane]", value);
}

static const char *scalar_access(ey_printer_t *printer, const ey_value_t *access) {
  ey_value_t *const *operands = access->operands;
  const char *pointer = ey_name(printer, operands[0]), *offset = in_lane(printer, operands[1]);
  const char *mask = access->is_vector ? in_lane(printer, operands[2]) : NULL;
  if (operands[3])
    offset = EY_FORMAT(printer, "%s + lane * %s", offset, ey_name(printer, operands[3]));
  if (access->kind == EY_K_LOAD) {
    const char *load = ey_c_load(printer->arena, access->dtype, pointer, offset);
    return mask ? EY_FORMAT(printer, "%s ? %s : 0", mask, load) : load;
  }
  const char *store =
      ey_c_store(printer->arena, access->dtype, pointer, offset, in_lane(printer, operands[4]));
  return mask ? EY_FORMAT(printer, "if (%s) %s", mask, store) : store;
}

static const char *scalar_form(ey_printer_t *printer, const ey_value_t *value) {
  if (value->kind != EY_K_OP) return scalar_access(printer, value);
  const char *operands[3];
  for (int i = 0; i < 3; i++) operands[i] = in_lane(printer, value->operands[i]);
  return ey_c_scalar_op(printer->arena, value->op, value->dtype,
                        value->operands[ey_ops[value->op].arity - 1]->dtype, operands);
}

// Only 32-bit lanes have masked instructions. Most masks are true in every lane, and can be
// dropped.
static bool print_unmasked_or_by_lane(ey_printer_t *printer, const ey_value_t *access) {
  if (access->kind == EY_K_OP || !access->operands[2] || !access->operands[2]->is_vector)
    return false;
  ey_value_t unmasked = *access;
  unmasked.operands[2] = NULL;
  const char *whole = ey_c_vector_form(printer, &unmasked), *lane = scalar_access(printer, access);
  if (!whole) return false;
  if (access->kind == EY_K_LOAD) {
    const char *name = ey_name(printer, access);
    ey_print_line(printer, "%s;", ey_spell(printer, "$t $v", access));
    whole = EY_FORMAT(printer, "%s = %s", name, whole);
    lane = EY_FORMAT(printer, "%s[lane] = %s(%s)", name, access->dtype == EY_BOOL ? "-" : "", lane);
  }
  ey_print_line(printer, "if (!ey_any(~%s)) %s;\nelse EY_FOR_LANES %s;",
                ey_name(printer, access->operands[2]), whole, lane);
  return true;
}

// A load, a store or an operation. A true lane of a vector is -1.
static const char *whole_or_by_lane(ey_printer_t *printer, const ey_value_t *value) {
  if (!value->is_vector) return scalar_form(printer, value);
  if (value->kind == EY_K_OP && value->bits)
    return ey_spell(printer, "ey_accumulate_vi32($a, $b)", value);
  const char *text = ey_c_vector_form(printer, value);
  if (text && !ey_c_vector_form_may_give_up(value)) return text;
  if (!text && print_unmasked_or_by_lane(printer, value)) return NULL;
  if (text) {
    ey_print_line(printer, "%s = %s;", ey_spell(printer, "$t $v", value), text);
    ey_print_line(printer, "%s = %s;", ey_spell(printer, "EY_FOR_NAN_LANES($v) $v[lane]", value),
                  scalar_form(printer, value));
    return NULL;
  }
  text = scalar_form(printer, value);
  if (value->kind == EY_K_STORE) return EY_FORMAT(printer, "EY_FOR_LANES %s", text);
  ey_print_line(printer, "%s = %s(%s);", ey_spell(printer, "$t $v;\nEY_FOR_LANES $v[lane]", value),
                value->dtype == EY_BOOL ? "-" : "", text);
  return NULL;
}

static const char *horizontal(ey_printer_t *printer, const ey_value_t *value) {
  ey_op_t op = value->op;
  if ((value->dtype == EY_F32 || value->dtype == EY_I32) &&
      (op == EY_OP_add || op == EY_OP_min || op == EY_OP_max || op == EY_OP_or))
    return ey_spell(printer, "ey_horizontal_$o_$t($a)", value);
  if (value->dtype == EY_BOOL && value->op == EY_OP_or)
    return ey_spell(printer, "ey_any($a) != 0", value);
  const char *operands[3] = {ey_name(printer, value), in_lane(printer, value->operands[0])};
  ey_print_line(
      printer, "%s = lane ? (%s) : %s;", ey_spell(printer, "$t $v = 0;\nEY_FOR_LANES $v", value),
      ey_c_scalar_op(printer->arena, value->op, value->dtype, value->dtype, operands), operands[1]);
  return NULL;
}

static const char *fma_template(const ey_value_t *value) {
  if (value->is_split) return "ey_accumulate_split($a, $b, $c)";
  if (value->operands[0]->dtype == EY_F16) return "ey_accumulate_halves($a, $b, $c)";
  if (ey_k_stays_in_memory(value->operands[1])) return "ey_$o_broadcast($a, $b, $c)";
  if (ey_op_is_dot(value->op))
    return value->is_vector ? "ey_accumulate_$o($a, $b, $c)" : "ey_$o_i32($a, $b) + $c";
  if (!value->is_vector) return "ey_fma_f32($a, $b, $c)";
  return value->bits ? "ey_accumulate($a, $b, $c)" : "ey_fma_vf32($a, $b, $c)";
}

static const char *multiply_add(ey_printer_t *printer, const ey_value_t *value) {
  return ey_spell(printer, fma_template(value), value);
}

// A word that was just loaded is broadcast straight from memory.
static const char *splat(ey_printer_t *printer, const ey_value_t *value) {
  const ey_value_t *source = value->operands[0];
  if (ey_k_stays_in_memory(value)) return ey_spell(printer, "$a + $b", source);
  if (source->kind == EY_K_LOAD && ey_dtype_bits(source->dtype) == 32 && !source->operands[2] &&
      source->scope == value->scope)
    return ey_spell(printer, "(v$t)ey_broadcast($a + $b)", source);
  if (ey_dtype_bits(value->dtype) == 64) return ey_spell(printer, "EY_SPLAT_WIDE($t, $a)", value);
  return ey_spell(printer, value->dtype == EY_BOOL ? "EY_SPLAT($t, -$a)" : "EY_SPLAT($t, $a)",
                  value);
}

// A scalar, or a vector that was just loaded, goes straight into its registers.
static const char *split(ey_printer_t *printer, const ey_value_t *value) {
  const ey_value_t *source = value->operands[0];
  bool is_f16 = value->dtype == EY_F16;
  if (source->kind == EY_K_SPLAT)
    return ey_spell(printer, is_f16 ? "EY_SPLAT(vu16, $a)" : "ey_split_splat($a)", source);
  if (source->kind == EY_K_LOAD && source->scope == value->scope && !source->operands[2] &&
      ey_k_is_constant(source->operands[3], 1))
    return ey_spell(printer, is_f16 ? "EY_AT(u16, $a + $b)" : "ey_split_at($a + $b)", source);
  return ey_spell(printer, is_f16 ? "ey_low_halves($a)" : "ey_split_at(&$a)", value);
}

static const char *exchange(ey_printer_t *printer, const ey_value_t *value) {
  return EY_FORMAT(printer, "EY_EXCHANGE(%s, %d, %d)", ey_spell(printer, "$a, $b", value),
                   (int)value->bits / 2, (int)value->bits % 2);
}

static const char *fault(ey_printer_t *printer, const ey_value_t *value) {
  return ey_spell(printer, value->is_vector ? "if (ey_any($a)) return 1" : "if ($a) return 1",
                  value);
}

static const char *advance(ey_printer_t *printer, const ey_value_t *pointer) {
  return ey_is_stepped_pointer(printer, pointer) ? NULL : ey_spell(printer, "$a + $b", pointer);
}

static const char *loop_head(ey_printer_t *printer, const ey_value_t *loop) {
  const char *steps = ey_declare_stepped_pointers(printer, loop);
  const char *head = EY_FORMAT(printer, "for (%s%s) {",
                               ey_spell(printer, "i64 $v = 0; $v < $a; $v++", loop), steps);
  ey_polling_t polling = ey_polling_of(printer->arena, loop);
  if (polling.kind != EY_POLL_INSIDE) return head;
  return EY_FORMAT(printer, "%s\n  EY_POLL(%" PRId64 ")", head, polling.steps);
}

static const char *charge_for_loop(ey_printer_t *printer, const ey_value_t *loop) {
  ey_polling_t polling = ey_polling_of(printer->arena, loop);
  if (polling.kind != EY_CHARGE_AFTER) return NULL;
  return EY_FORMAT(printer, "budget -= %s * %" PRId64 ";", ey_name(printer, loop->operands[0]),
                   polling.steps);
}

static const ey_dialect_t dialect = {
    .language = "C",
    .type = type_of,
    .constant = ey_c_constant,
    .address = ey_c_address,
    .zero = "0",
    .loop = {.hook = loop_head},
    .after_loop = {.hook = charge_for_loop},
    .values =
        {
            [EY_K_SIZE] = {"call->sizes[$n]"},
            [EY_K_WORKGROUP] = {"workgroup"},
            [EY_K_LANE] = {"EY_COUNTING($t)"},
            [EY_K_SPLAT] = {.hook = splat},
            [EY_K_OP] = {.hook = whole_or_by_lane},
            [EY_K_FMA] = {.hook = multiply_add},
            [EY_K_HORIZONTAL] = {.hook = horizontal},
            [EY_K_EXCHANGE] = {.hook = exchange},
            [EY_K_SPLIT] = {.hook = split},
            [EY_K_JOIN] = {"ey_join($a)"},
            [EY_K_ONE_PLUS_EXP] = {"ey_one_plus_exp($a)"},
            [EY_K_SMALL_EXP] = {"ey_small_exp($a)"},
            [EY_K_POSITION] = {"ey_position($a, $b)"},
            [EY_K_BINDING] = {"call->bindings[$n]"},
            [EY_K_SCRATCH] = {"(void *)(scratch + $a)"},
            [EY_K_ADVANCE] = {.hook = advance},
            [EY_K_EITHER] = {"$c ? $a : $b"},
            [EY_K_ZEROS] = {"ey_or_zeros($a, $b)"},
            [EY_K_LOAD] = {.hook = whole_or_by_lane},
            [EY_K_STORE] = {.hook = whole_or_by_lane},
            [EY_K_PREFETCH] = {"EY_PREFETCH($a + $b)"},
            [EY_K_FREE_REGISTERS] = {"EY_FREE_REGISTERS()"},
            [EY_K_RETURN] = {"if ($a) return 0"},
            [EY_K_COPY_BYTES] = {"ey_copy_bytes($a, $b, $c)"},
            [EY_K_FAULT] = {.hook = fault},
        },
};

// Those of f64 are left out, since they are structures, which the C compiler has to take apart.
static bool has_vector_products(const ey_scope_t *scope) {
  for (int i = 0; scope && i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    bool is_product =
        value->kind == EY_K_FMA || (value->kind == EY_K_OP && ey_op_is_dot(value->op));
    if ((is_product && value->is_vector && !value->is_split) ||
        has_vector_products(value->bodies[0]) || has_vector_products(value->bodies[1]))
      return true;
  }
  return false;
}

ey_text_t ey_print_c(const ey_kernel_t *kernel) {
  ey_printer_t printer = ey_printer(kernel, &dialect);
  if (has_vector_products(kernel->root)) ey_print_line(&printer, "EY_ALREADY_OPTIMISED");
  ey_print_line(&printer, "(const ey_call_t *call, i64 workgroup, char *scratch) {");
  if (ey_has_long_loop(kernel->root)) ey_print_line(&printer, "  i64 budget = EY_POLL_STEPS;");
  ey_print_scope(&printer, kernel->root);
  ey_print_line(&printer, "  return 0;\n}");
  return printer.text;
}

// The functions that go by way of f64, which are the costliest, are a quarter of the prelude's
// time.
static bool calls_wide_math(ey_text_t kernel) {
  for (size_t i = 0; i < EY_OP_COUNT; i++) {
    if (ey_ops[i].cost < ey_ops[EY_OP_rem].cost) continue;
    const char *name = ey_arena_format(kernel.arena, "ey_%s_vf32", ey_ops[i].name);
    if (memmem(kernel.data, kernel.length, name, strlen(name))) return true;
  }
  return false;
}

void ey_print_c_prelude(ey_text_t *unit, int lanes, const ey_text_t *kernels, int count) {
  static const char *const parts[] = {
      ey_prelude_scalar,         ey_prelude_cpu_types, ey_prelude_arm,      ey_prelude_riscv,
      ey_prelude_wasm,           ey_prelude_cpu,       ey_prelude_cpu_wide, ey_prelude_cpu_casts,
      ey_prelude_cpu_rare_types, ey_prelude_cpu_math};
  ey_text_printf(unit, "#define EY_LANES %d\n#define EY_ZERO_ELEMENTS %d\n", lanes,
                 EY_ZERO_ELEMENTS);
  for (size_t i = 0; i < EY_COUNT_OF(parts); i++) ey_text_printf(unit, "%s", parts[i]);
  bool is_wanted = false;
  for (int i = 0; i < count && !is_wanted; i++) is_wanted = calls_wide_math(kernels[i]);
  if (is_wanted) ey_text_printf(unit, "%s", ey_prelude_cpu_math_wide);
  ey_text_printf(unit, "%s", ey_prelude_gcc_passes);
}

void ey_print_c_function(ey_text_t *unit, const char *name, ey_text_t printed) {
  const char *parameters = memchr(printed.data, '(', printed.length);
  int attributes = (int)(parameters - printed.data);
  ey_text_printf(unit, "\n%.*sint %s", attributes, printed.data, name);
  ey_text_append(unit, parameters, printed.length - (size_t)attributes);
}
