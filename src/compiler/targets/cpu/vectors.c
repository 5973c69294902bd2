// The vector operations that have a fast spelling in prelude/cpu.h.
#include <math.h>
#include <string.h>

#include "compiler/print/c_scalar.h"
#include "compiler/targets/cpu/dialect.h"

static bool is_wide(ey_dtype_t dtype) { return ey_dtype_bits(dtype) == 64; }

static const char *reinterpreted(ey_printer_t *printer, ey_dtype_t to, ey_dtype_t from,
                                 const char *x) {
  if (to == from) return x;
  if (!is_wide(to)) return EY_FORMAT(printer, "(v%s)%s", ey_c_value_type(to), x);
  return EY_FORMAT(printer, "EY_REINTERPRET(%s, %s, %s)", ey_c_value_type(to),
                   ey_c_value_type(from), x);
}

static bool is_plain_access(const ey_value_t *access) {
  return ey_k_is_constant(access->operands[3], 1) && !access->operands[2];
}

static const char *contiguous_load(ey_printer_t *printer, const ey_value_t *load) {
  ey_dtype_t dtype = load->dtype;
  const char *address = ey_spell(printer, "$A", load), *storage = ey_c_storage_type(dtype);
  int bits = ey_dtype_bits(dtype);
  if (bits >= 32) return EY_FORMAT(printer, "EY_AT(%s, %s)", storage, address);
  if (bits == 4) storage = dtype == EY_I4 ? "i4" : "u4";
  return EY_FORMAT(printer, "ey_load_v%s(%s)%s", storage, address, dtype == EY_BOOL ? " != 0" : "");
}

static const char *load_form(ey_printer_t *printer, const ey_value_t *load) {
  const ey_value_t *mask = load->operands[2], *step = load->operands[3];
  int bits = ey_dtype_bits(load->dtype);
  if (!step && !mask && load->operands[1]->is_vector && bits > 4 && load->dtype != EY_BOOL)
    return ey_spell(printer,
                    is_wide(load->operands[1]->dtype) ? "EY_GATHER_AT($t, $a, $b)"
                                                      : "EY_GATHER_NEAR($t, $a, $b)",
                    load);
  if (!step && mask && mask->is_vector && load->operands[1]->is_vector && bits == 32)
    return ey_spell(printer,
                    is_wide(load->operands[1]->dtype) ? "($t)ey_gather_far_if($a, $b, $c)"
                                                      : "($t)ey_gather_if($a, $b, $c)",
                    load);
  if (!step || bits == 2 || (bits == 4 && !load->bits)) return NULL;
  if (is_plain_access(load)) return contiguous_load(printer, load);
  const char *type = ey_c_value_type(load->dtype), *address = ey_spell(printer, "$A", load);
  if (bits == 4 || load->dtype == EY_BOOL) return NULL;
  if (mask && bits == 32 && ey_k_is_constant(step, 2))
    return ey_spell(printer, "($t)ey_every_other_if($A, $c)", load);
  if (mask && (bits != 32 || !ey_k_is_constant(step, 1))) return NULL;
  if (mask)
    return EY_FORMAT(printer, "(v%s)ey_load_masked(%s, %s)", type, address, ey_name(printer, mask));
  if (bits == 32 && ey_k_is_constant(step, 2))
    return EY_FORMAT(printer, "EY_EVERY_OTHER(%s, %s)", type, address);
  if (bits == 32 && ey_k_is_constant(step, (uint64_t)-1))
    return EY_FORMAT(printer, "EY_BACKWARDS(%s, %s)", type, address);
  const char *distance = ey_name(printer, step);
  const char *gather =
      EY_FORMAT(printer, bits == 64 ? "EY_GATHER_WIDE(%s, %s, %s)" : "EY_GATHER(v%s, %s, %s)", type,
                address, distance);
  if (step->kind == EY_K_CONSTANT) return gather;
  // A broadcast of unknown size has a step of 0 or 1, and nearly always 1.
  // The cast is for gcc, to which an unaligned vector is of another type.
  return EY_FORMAT(printer, "%s == 1 ? (v%s)%s : %s", distance, type,
                   contiguous_load(printer, load), gather);
}

// The scalar n for which a vector mask is "the lanes up to number n", or NULL.
static const ey_value_t *last_lane(const ey_value_t *mask) {
  if (!ey_k_is_op(mask, EY_OP_le) || mask->operands[0]->kind != EY_K_LANE ||
      mask->operands[1]->kind != EY_K_SPLAT)
    return NULL;
  return mask->operands[1]->operands[0];
}

// The n for which a vector mask is "the first n lanes", or 0.
static int leading_lanes(const ey_value_t *mask, int lanes) {
  const ey_value_t *last = last_lane(mask);
  return last && last->kind == EY_K_CONSTANT && last->bits < (uint64_t)lanes ? (int)last->bits + 1
                                                                             : 0;
}

static const char *masked_store(ey_printer_t *printer, const ey_value_t *store) {
  const ey_value_t *last = last_lane(store->operands[2]);
  if (!last || last->dtype != EY_I32)
    return ey_spell(printer, "ey_store_masked($A, $c, $e)", store);
  return EY_FORMAT(printer, "ey_store_up_to(%s, %s)", ey_name(printer, last),
                   ey_spell(printer, "$A, $c, $e", store));
}

static const char *store_form(ey_printer_t *printer, const ey_value_t *store) {
  const ey_value_t *mask = store->operands[2];
  int bits = ey_dtype_bits(store->dtype);
  if (!ey_k_is_constant(store->operands[3], 1) || bits < 8) return NULL;
  const char *address = ey_spell(printer, "$A", store),
             *value = ey_name(printer, store->operands[4]);
  int leading = mask && bits <= 32 ? leading_lanes(mask, printer->kernel->lanes) : 0;
  if (mask && mask->is_vector && !leading) return bits == 32 ? masked_store(printer, store) : NULL;
  const char *storage = ey_c_storage_type(store->dtype);
  const ey_value_t *source = store->operands[4];
  // Storing drops the high bits by itself.
  if (bits < 32 && ey_dtype_is_integer(store->dtype) && source->kind == EY_K_OP &&
      source->op == EY_OP_cast && source->operands[0]->dtype == EY_I32)
    value = ey_name(printer, source->operands[0]);
  bool is_rounded = store->dtype == EY_F16 && ey_k_is_op(source, EY_OP_cast) &&
                    source->operands[0]->dtype == EY_F32;
  if (is_rounded) value = ey_spell(printer, "ey_packed_halves($a)", source);
  if (bits == 16 && !is_rounded)
    value = EY_FORMAT(printer, "(v%s)ey_low_halves(%s)", storage, value);
  if (bits == 8)
    value = EY_FORMAT(printer, "(v%s)ey_low_bytes(%s%s)", storage,
                      store->dtype == EY_BOOL ? "-" : "", value);
  if (leading) return EY_FORMAT(printer, "EY_STORE_FIRST(%d, %s, %s)", leading, address, value);
  const char *condition = mask ? EY_FORMAT(printer, "if (%s) ", ey_name(printer, mask)) : "";
  return EY_FORMAT(printer, "%sEY_AT(%s, %s) = %s", condition, storage, address, value);
}

// A half as a vector of f32.
static const char *widened_half(ey_printer_t *printer, const ey_value_t *half) {
  if (half->dtype == EY_F16 && half->kind == EY_K_LOAD && is_plain_access(half))
    return EY_FORMAT(printer, "ey_load_f16_as_vf32(%s)", ey_spell(printer, "$A", half));
  return EY_FORMAT(printer, "ey_decode_v%s(%s)", ey_dtype_name(half->dtype),
                   ey_name(printer, half));
}

// `from` is f32 or f64.
static const char *saturated(ey_printer_t *printer, ey_dtype_t to, ey_dtype_t from, const char *x) {
  if (!ey_dtype_is_integer(to)) return NULL;
  bool is_signed = ey_dtype_is_signed(to);
  if (to == EY_U32 || is_wide(to))
    return EY_FORMAT(printer, "ey_saturate_to_%ssigned(%s, %s, %s)", is_signed ? "" : "un",
                     ey_c_value_type(to), ey_c_value_type(from), x);
  if (to == EY_I32 && from == EY_F32)
    return EY_FORMAT(printer, "ey_saturate_vf32(%s, -0x1p31f, 2147483520.0f)", x);
  long long count = 1ll << ey_dtype_bits(to), low = is_signed ? -count / 2 : 0;
  return EY_FORMAT(printer, "ey_saturate_v%s(%s, %lld, %lld)", ey_c_value_type(from), x, low,
                   low + count - 1);
}

static const char *cast_from_f32(ey_printer_t *printer, ey_dtype_t to, const char *x) {
  if (to == EY_F32) return x;
  if (to == EY_BOOL) return EY_FORMAT(printer, "%s != 0.0f", x);
  if (to == EY_F64) return EY_FORMAT(printer, "EY_CONVERT(vf64, %s)", x);
  if (ey_dtype_is_half(to)) return EY_FORMAT(printer, "ey_encode_v%s(%s)", ey_dtype_name(to), x);
  return saturated(printer, to, EY_F32, x);
}

static const char *cast_from_f64(ey_printer_t *printer, ey_dtype_t to, const char *x) {
  if (to == EY_F32) return EY_FORMAT(printer, "EY_CONVERT(vf32, %s)", x);
  if (to == EY_BOOL) return EY_FORMAT(printer, "~ey_eq_vf64(%s, (vf64){0})", x);
  if (to == EY_F16) return EY_FORMAT(printer, "ey_encode_vf16(ey_round_to_odd_vf64(%s))", x);
  return saturated(printer, to, EY_F64, x);
}

// Whether an f32 is sure to have no fraction.
static bool is_whole(const ey_value_t *value) {
  if (value->kind == EY_K_SPLAT) return is_whole(value->operands[0]);
  if (ey_k_is_op(value, EY_OP_add))
    return ey_k_is_op(value->operands[0], EY_OP_round_even) && is_whole(value->operands[1]);
  if (value->kind != EY_K_CONSTANT) return ey_k_is_op(value, EY_OP_round_even);
  float constant;
  memcpy(&constant, &(uint32_t){(uint32_t)value->bits}, sizeof constant);
  return constant == truncf(constant);
}

// A quantised value that is dequantised at once need not leave the floats.
static bool is_requantised(const ey_value_t *byte) {
  return byte->dtype == EY_U8 && ey_k_is_op(byte, EY_OP_cast) &&
         byte->operands[0]->dtype == EY_F32 && is_whole(byte->operands[0]);
}

static const char *cast_form(ey_printer_t *printer, ey_dtype_t to, const ey_value_t *source) {
  ey_dtype_t from = source->dtype;
  const char *x = ey_name(printer, source), *type = ey_c_value_type(to);
  if (ey_dtype_is_half(from)) return cast_from_f32(printer, to, widened_half(printer, source));
  if (from == EY_F32) return cast_from_f32(printer, to, x);
  if (from == EY_F64) return cast_from_f64(printer, to, x);
  if (ey_dtype_is_float(from)) return NULL;
  if (to == EY_F32 && is_requantised(source))
    return EY_FORMAT(printer, "ey_confine_vf32(%s, 0, 255)", ey_name(printer, source->operands[0]));
  if (from == EY_U8 && to == EY_I16) return x;
  if (to == EY_BOOL && is_wide(from))
    return EY_FORMAT(printer, "~ey_eq_vi64(%s, (vi64){0})",
                     reinterpreted(printer, EY_I64, from, x));
  if (to == EY_BOOL) return EY_FORMAT(printer, "%s != 0", x);
  if (to == EY_F64 && is_wide(from))
    return EY_FORMAT(printer, "ey_v%s_to_vf64(%s)", ey_c_value_type(from), x);
  if (from == EY_BOOL) x = EY_FORMAT(printer, "-%s", x);
  // Whatever f32 would round is too large for an f16 anyway.
  if (to == EY_F16 || (to == EY_BF16 && ey_dtype_bits(from) <= 16))
    return cast_from_f32(printer, to, EY_FORMAT(printer, "EY_CONVERT(vf32, %s)", x));
  if (ey_dtype_is_narrow_float(to)) return NULL;
  if (is_wide(from) && !is_wide(to) && to != EY_F32)
    return ey_c_wrap(
        printer->arena, to,
        EY_FORMAT(printer, "(v%s)ey_low_words(%s)", type, reinterpreted(printer, EY_I64, from, x)));
  if (is_wide(from) && is_wide(to)) return reinterpreted(printer, to, from, x);
  return ey_c_wrap(printer->arena, to, EY_FORMAT(printer, "EY_CONVERT(v%s, %s)", type, x));
}

// Choosing the lesser or greater of what was just compared is one instruction.
static const char *select_form(ey_printer_t *printer, const ey_value_t *select) {
  const ey_value_t *mask = select->operands[0], *then = select->operands[1],
                   *other = select->operands[2];
  const char *x = ey_name(printer, then), *y = ey_name(printer, other);
  if (is_wide(select->dtype))
    return EY_FORMAT(printer, "ey_select_v%s(%s, %s, %s)", ey_c_value_type(select->dtype),
                     ey_name(printer, mask), x, y);
  if (then->kind == EY_K_LOAD && then->operands[2] == mask)  // which is zero in the other lanes
    return ey_spell(printer, "($t)((vi32)$b | ((vi32)$c & ~$a))", select);
  if (select->dtype == EY_F32 && mask->kind == EY_K_OP && mask->op == EY_OP_lt) {
    if (mask->operands[0] == then && mask->operands[1] == other)
      return EY_FORMAT(printer, "ey_lesser(%s, %s)", x, y);
    if (mask->operands[0] == other && mask->operands[1] == then)
      return EY_FORMAT(printer, "ey_greater(%s, %s)", x, y);
  }
  return EY_FORMAT(printer, "EY_SELECT(v%s, %s, %s, %s)", ey_c_value_type(select->dtype),
                   ey_name(printer, mask), x, y);
}

static bool has_vector_function(ey_op_t op, ey_dtype_t dtype) {
  bool is_extreme = op == EY_OP_min || op == EY_OP_max;
  if (ey_op_is_dot(op)) return true;
  if (op == EY_OP_shl || op == EY_OP_shr) return !is_wide(dtype);
  if (op == EY_OP_div) return is_wide(dtype);
  if (dtype == EY_F32) return op != EY_OP_erfc && op != EY_OP_tgamma;
  if (dtype == EY_F64)
    return is_extreme || op == EY_OP_abs || op == EY_OP_sqrt || op == EY_OP_round_even ||
           op == EY_OP_floor || op == EY_OP_ceil || op == EY_OP_trunc;
  return is_extreme || (op == EY_OP_abs && ey_dtype_is_signed(dtype));
}

bool ey_c_vector_form_may_give_up(const ey_value_t *value) {
  ey_op_t op = value->op;
  return value->kind == EY_K_OP && value->dtype == EY_F32 &&
         ((op >= EY_OP_sin && op <= EY_OP_tan) || op == EY_OP_pow || op == EY_OP_atan2 ||
          op == EY_OP_rem);
}

// C's operator for an integer shift or division, if the second operand is a constant that it is
// defined for. The C compiler divides by multiplying, except in 64 bits.
static const char *operator_by_constant(const ey_value_t *value) {
  const ey_value_t *second = value->operands[1];
  if (!second || second->kind != EY_K_SPLAT || second->operands[0]->kind != EY_K_CONSTANT)
    return NULL;
  uint64_t bits = second->operands[0]->bits;
  if (value->op == EY_OP_shl && bits < 32) return "<<";
  if (value->op == EY_OP_shr && bits < 32) return ">>";
  if (!ey_dtype_is_integer(value->dtype) || is_wide(value->dtype) || !bits ||
      bits >> (ey_dtype_bits(value->dtype) - 1))
    return NULL;
  return value->op == EY_OP_div ? "/" : value->op == EY_OP_rem ? "%" : NULL;
}

static const char *arithmetic_form(ey_printer_t *printer, const ey_value_t *value) {
  ey_op_t op = value->op;
  ey_dtype_t dtype = value->operands[0]->dtype;
  const char *x = ey_name(printer, value->operands[0]);
  const char *y = value->operands[1] ? ey_name(printer, value->operands[1]) : NULL;
  const char *infix = ey_c_operator(op, dtype);
  // A true lane is -1, which would sort below a false one.
  if (dtype == EY_BOOL && (op == EY_OP_min || op == EY_OP_max)) infix = op == EY_OP_min ? "&" : "|";
  if (ey_op_is_comparison(op) && dtype == EY_BOOL) return NULL;
  if (op == EY_OP_abs && ey_dtype_is_unsigned(dtype)) return x;
  if (ey_op_is_comparison(op) && is_wide(dtype))
    return EY_FORMAT(printer, "ey_%s_v%s(%s, %s)", ey_ops[op].name, ey_c_value_type(dtype), x, y);
  if (infix) return EY_FORMAT(printer, "%s %s %s", x, infix, y);
  if (op == EY_OP_neg || op == EY_OP_not)
    return EY_FORMAT(printer, "%c%s", op == EY_OP_neg ? '-' : '~', x);
  if (op == EY_OP_dot8) y = EY_FORMAT(printer, "%s, %s", y, ey_name(printer, value->operands[2]));
  if ((infix = operator_by_constant(value)))
    return EY_FORMAT(printer, "%s %s %d", x, infix, (int)value->operands[1]->operands[0]->bits);
  if (!has_vector_function(op, dtype)) return NULL;
  return EY_FORMAT(printer, "ey_%s_v%s(%s%s%s)", ey_ops[op].name, ey_c_value_type(dtype), x,
                   y ? ", " : "", y ? y : "");
}

const char *ey_c_vector_form(ey_printer_t *printer, const ey_value_t *value) {
  if (value->kind == EY_K_LOAD) return load_form(printer, value);
  if (value->kind == EY_K_STORE) return store_form(printer, value);
  if (value->op == EY_OP_cast) return cast_form(printer, value->dtype, value->operands[0]);
  if (value->op == EY_OP_select) return select_form(printer, value);
  const char *text = value->op == EY_OP_bitcast
                         ? reinterpreted(printer, value->dtype, value->operands[0]->dtype,
                                         ey_name(printer, value->operands[0]))
                         : arithmetic_form(printer, value);
  return text ? ey_c_wrap(printer->arena, value->dtype, text) : NULL;
}
