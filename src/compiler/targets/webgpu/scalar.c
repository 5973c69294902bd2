// Types, constants and scalar operations in WGSL, which has no overloading, no implicit conversions
// and no integers but those of 32 bits. Narrow integers and floats are held in an i32, as in C, and
// 64 bits in a vec2u.
#include <math.h>

#include "compiler/print/c_scalar.h"
#include "compiler/targets/webgpu/dialect.h"
#include "interpreter/lanes.h"

#define FORMAT(...) ey_arena_format(arena, __VA_ARGS__)

const char *ey_wgsl_type(ey_dtype_t dtype) {
  return dtype == EY_BOOL ? "bool" : ey_wgsl_is_wide(dtype) ? "vec2u" : ey_c_value_type(dtype);
}

// Brings an i32 back into the range of a narrower type.
static const char *wrap(ey_arena_t *arena, ey_dtype_t dtype, const char *text) {
  int bits = ey_dtype_bits(dtype);
  if (bits >= 32 || dtype == EY_BOOL) return text;
  if (ey_dtype_is_signed(dtype)) return FORMAT("extractBits(%s, 0u, %du)", text, bits);
  return FORMAT("(%s & %d)", text, (1 << bits) - 1);
}

const char *ey_wgsl_from_bits(ey_arena_t *arena, ey_dtype_t dtype, const char *bits) {
  if (dtype == EY_BOOL) return FORMAT("((%s & 255u) != 0u)", bits);
  if (dtype == EY_U32 || ey_wgsl_is_wide(dtype)) return bits;
  return wrap(arena, dtype, FORMAT("bitcast<%s>(%s)", ey_wgsl_type(dtype), bits));
}

const char *ey_wgsl_to_bits(ey_arena_t *arena, ey_dtype_t dtype, const char *value) {
  if (dtype == EY_U32 || ey_wgsl_is_wide(dtype)) return value;
  return FORMAT(dtype == EY_BOOL ? "u32(%s)" : "bitcast<u32>(%s)", value);
}

// Mesa folds x + 0, x * 0 and 0 / x, and a WGSL constant may not be infinite or NaN. So only an
// ordinary float is a literal.
const char *ey_wgsl_constant(ey_arena_t *arena, ey_dtype_t dtype, uint64_t bits) {
  unsigned low = (unsigned)bits;
  if (dtype == EY_BOOL) return bits ? "true" : "false";
  if (ey_wgsl_is_wide(dtype)) return FORMAT("vec2u(%uu, %uu)", low, (unsigned)(bits >> 32));
  if (dtype == EY_U32) return FORMAT("%uu", low);
  if (dtype != EY_F32) return FORMAT(low <= INT32_MAX ? "%di" : "i32(%d)", (int)low);
  if (isnormal((float)ey_lane_as_double(dtype, bits))) return ey_c_constant(arena, dtype, bits);
  return FORMAT("ey_unfoldable(0x%Xu)", low);
}

// ---- Conversions ----

static const char *integer_cast(ey_arena_t *arena, ey_dtype_t to, ey_dtype_t from, const char *x) {
  if (ey_wgsl_is_wide(to) && ey_wgsl_is_wide(from)) return x;
  if (ey_wgsl_is_wide(to) && ey_dtype_is_signed(from)) return FORMAT("ey_extend_sign(%s)", x);
  x = ey_wgsl_is_wide(from) ? FORMAT("%s.x", x) : ey_wgsl_to_bits(arena, from, x);
  return ey_wgsl_is_wide(to) ? FORMAT("vec2u(%s, 0u)", x) : ey_wgsl_from_bits(arena, to, x);
}

static const char *to_f32(ey_arena_t *arena, ey_dtype_t from, const char *x) {
  if (from == EY_F16) return FORMAT("unpack2x16float(bitcast<u32>(%s)).x", x);
  if (from == EY_F8E8M0FNU) return FORMAT("ey_decode_exponent(%s)", x);
  if (ey_dtype_is_narrow_float(from)) return FORMAT("ey_decode(%s, ey_%s)", x, ey_dtype_name(from));
  if (ey_wgsl_is_wide(from)) return FORMAT("ey_f32_from_%s(%s)", ey_c_value_type(from), x);
  return from == EY_F32 ? x : FORMAT("f32(%s)", x);
}

// WGSL's own conversion to f16 may round either way.
static const char *from_f32(ey_arena_t *arena, ey_dtype_t to, const char *x) {
  if (to == EY_F32) return x;
  if (to == EY_BOOL) return FORMAT("((bitcast<u32>(%s) << 1u) != 0u)", x);
  if (to == EY_F8E8M0FNU) return FORMAT("ey_encode_exponent(%s)", x);
  if (ey_dtype_is_float(to)) return FORMAT("ey_encode(%s, ey_%s)", x, ey_dtype_name(to));
  if (ey_wgsl_is_wide(to)) return FORMAT("ey_saturate_%s(%s)", ey_c_value_type(to), x);
  if (ey_dtype_is_signed(to)) return FORMAT("ey_saturate_i32(%s, %du)", x, ey_dtype_bits(to));
  return FORMAT("%s(ey_saturate_u32(%s, %du))", ey_wgsl_type(to), x, ey_dtype_bits(to));
}

static const char *to_f64(ey_arena_t *arena, ey_dtype_t from, const char *x) {
  if (ey_dtype_is_float(from)) return FORMAT("ey_f64_from_f32(%s)", to_f32(arena, from, x));
  return FORMAT("ey_f64_from_%s(%s)", from == EY_U64 ? "u64" : "i64",
                integer_cast(arena, EY_I64, from, x));
}

static const char *from_f64(ey_arena_t *arena, ey_dtype_t to, const char *x) {
  if (to == EY_BOOL) return FORMAT("!ey_is_zero_f64(%s)", x);
  if (to == EY_F32) return FORMAT("ey_f32_from_f64(%s)", x);
  if (ey_dtype_is_float(to)) return from_f32(arena, to, FORMAT("ey_odd_f32_from_f64(%s)", x));
  return integer_cast(arena, to, EY_I64,
                      FORMAT("ey_saturate_%s_f64(%s, %di)",
                             ey_dtype_is_signed(to) ? "signed" : "unsigned", x, ey_dtype_bits(to)));
}

const char *ey_wgsl_cast(ey_arena_t *arena, ey_dtype_t to, ey_dtype_t from, const char *value) {
  if (to == from) return value;
  if (to == EY_F64) return to_f64(arena, from, value);
  if (from == EY_F64) return from_f64(arena, to, value);
  if (ey_dtype_is_float(to) || ey_dtype_is_float(from))
    return from_f32(arena, to, to_f32(arena, from, value));
  if (to == EY_BOOL) return FORMAT("any(%s != %s())", value, ey_wgsl_type(from));
  return integer_cast(arena, to, from, value);
}

// ---- Operations ----

static const char *logic(ey_arena_t *arena, ey_op_t op, const char *x, const char *y) {
  static const char *const forms[EY_OP_COUNT] = {
      [EY_OP_eq] = "%s == %s", [EY_OP_lt] = "!%s & %s", [EY_OP_le] = "!%s | %s",
      [EY_OP_min] = "%s & %s", [EY_OP_max] = "%s | %s", [EY_OP_and] = "%s & %s",
      [EY_OP_or] = "%s | %s",  [EY_OP_xor] = "%s != %s"};
  return op == EY_OP_not ? FORMAT("!%s", x) : FORMAT(forms[op], x, y);
}

static const char *call(ey_arena_t *arena, ey_op_t op, const char *type, const char *x,
                        const char *y) {
  return FORMAT("ey_%s_%s(%s%s%s)", ey_ops[op].name, type, x, y ? ", " : "", y ? y : "");
}

static const char *wide_arithmetic(ey_arena_t *arena, ey_op_t op, ey_dtype_t dtype, const char *x,
                                   const char *y) {
  switch (op) {
    case EY_OP_not: return FORMAT("~%s", x);
    case EY_OP_and:
    case EY_OP_or:
    case EY_OP_xor: return FORMAT("%s %s %s", x, ey_c_operator(op, dtype), y);
    case EY_OP_eq: return FORMAT("all(%s == %s)", x, y);
    case EY_OP_add:
    case EY_OP_sub:
    case EY_OP_mul:
    case EY_OP_neg:
    case EY_OP_shl:
    case EY_OP_popcount:
    case EY_OP_clz: return call(arena, op, "64", x, y);
    default: return call(arena, op, ey_c_value_type(dtype), x, y);
  }
}

// An integer operation that is a plain operator, given that its second operand is `y`; else NULL.
static const char *with_constant(ey_arena_t *arena, ey_op_t op, const char *x,
                                 const ey_value_t *y) {
  if (!y || y->kind != EY_K_CONSTANT || ey_dtype_is_float(y->dtype)) return NULL;
  int32_t number = (int32_t)y->bits;
  if ((op == EY_OP_shl || op == EY_OP_shr) && number >= 0 && number < 32)
    return FORMAT("(%s %s %du)", x, op == EY_OP_shl ? "<<" : ">>", number);
  return op == EY_OP_div && number > 0 ? FORMAT("(%s / %d)", x, number) : NULL;
}

static const char *arithmetic(ey_arena_t *arena, const ey_value_t *value, const char *x,
                              const char *y) {
  ey_op_t op = value->op;
  ey_dtype_t dtype = value->operands[0]->dtype;
  if (dtype == EY_F64) return call(arena, op, "f64", x, y);
  if (ey_wgsl_is_wide(dtype)) return wide_arithmetic(arena, op, dtype, x, y);
  const char *infix = ey_c_operator(op, dtype), *type = ey_wgsl_type(dtype);
  const char *plain = with_constant(arena, op, x, value->operands[1]);
  if (plain) return plain;
  if (infix && op != EY_OP_div) return FORMAT("(%s %s %s)", x, infix, y);
  if (op == EY_OP_not) return FORMAT("~%s", x);
  if ((op == EY_OP_min || op == EY_OP_max) && dtype != EY_F32)
    return FORMAT("%s(%s, %s)", ey_ops[op].name, x, y);
  if (op != EY_OP_popcount && op != EY_OP_clz) return call(arena, op, type, x, y);
  return FORMAT("%s(ey_%s_32(%s, %du))", type, ey_ops[op].name, ey_wgsl_to_bits(arena, dtype, x),
                ey_dtype_bits(dtype));
}

// WGSL works out an operation on literals as it compiles, and then refuses an overflow.
static const char *first_operand(ey_printer_t *printer, const ey_value_t *value) {
  const ey_value_t *x = value->operands[0], *y = value->operands[1];
  if (x->kind != EY_K_CONSTANT || (y && y->kind != EY_K_CONSTANT)) return ey_name(printer, x);
  ey_print_line(printer, "%s", ey_spell(printer, "let $v_operand = $a;", value));
  return ey_spell(printer, "$v_operand", value);
}

const char *ey_wgsl_multiply_add(ey_printer_t *printer, const ey_value_t *value) {
  if (value->dtype == EY_F64) return ey_spell(printer, "ey_add_f64(ey_mul_f64($a, $b), $c)", value);
  return EY_FORMAT(printer, "fma(%s, %s)", first_operand(printer, value),
                   ey_spell(printer, "$b, $c", value));
}

static bool is_f32_sum(const ey_value_t *value) {
  return value->dtype == EY_F32 && (ey_k_is_op(value, EY_OP_add) || ey_k_is_op(value, EY_OP_sub));
}

// WGSL lets a compiler turn x - x into 0, and (x + y) - y into x. So an operand that would allow
// either is hidden from it.
static const char *term(ey_printer_t *printer, const ey_value_t *sum, int side, const char *name) {
  const ey_value_t *own = sum->operands[side];
  bool cancels = side && sum->op == EY_OP_sub && own == sum->operands[0];
  if (!cancels && !is_f32_sum(own) && !ey_k_is_op(own, EY_OP_neg)) return name;
  return EY_FORMAT(printer, "ey_unfoldable(bitcast<u32>(%s))", name);
}

const char *ey_wgsl_operation(ey_printer_t *printer, const ey_value_t *value) {
  if (value->op == EY_OP_select) return ey_spell(printer, "select($c, $b, $a)", value);
  ey_arena_t *arena = printer->arena;
  ey_dtype_t from = value->operands[0]->dtype;
  if (ey_op_is_dot(value->op) || (value->op == EY_OP_tgamma && from != EY_F64))
    ey_fail(printer->kernel->graph, EY_UNIMPLEMENTED, "WebGPU has no %s for %s",
            ey_ops[value->op].name, ey_dtype_name(from));
  const char *x = first_operand(printer, value), *y = ey_name(printer, value->operands[1]);
  if (value->op == EY_OP_cast) return ey_wgsl_cast(arena, value->dtype, from, x);
  if (value->op == EY_OP_bitcast)
    return ey_wgsl_from_bits(arena, value->dtype, ey_wgsl_to_bits(arena, from, x));
  if (from == EY_BOOL) return logic(arena, value->op, x, y);
  if (is_f32_sum(value)) x = term(printer, value, 0, x), y = term(printer, value, 1, y);
  return wrap(arena, value->dtype, arithmetic(arena, value, x, y));
}
