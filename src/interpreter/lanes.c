// One switch for each class of type picks the operation, and a plain loop applies it to the lanes.
#include "interpreter/lanes.h"

#include <math.h>

#include "format/kernel_abi.h"

// Reinterprets a value's bits as another type of the same size.
#define BIT_CAST(to, from, value) \
  (((union {                      \
     from given;                  \
     to wanted;                   \
   }){value})                     \
       .wanted)

static inline float f32_of(uint64_t lane) { return BIT_CAST(float, uint32_t, (uint32_t)lane); }
static inline double f64_of(uint64_t lane) { return BIT_CAST(double, uint64_t, lane); }
static inline uint64_t f32_lane(float value) { return BIT_CAST(uint32_t, float, value); }
static inline uint64_t f64_lane(double value) { return BIT_CAST(uint64_t, double, value); }

static inline uint64_t extend(uint64_t bits, int spare, bool is_signed) {
  return is_signed ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
}

static int spare_bits(ey_dtype_t dtype) {
  return dtype == EY_BOOL ? 63 : 64 - ey_dtype_bits(dtype);
}

uint64_t ey_lane_extend(ey_dtype_t dtype, uint64_t bits) {
  return extend(bits, spare_bits(dtype), ey_dtype_is_signed(dtype));
}

double ey_lane_as_double(ey_dtype_t dtype, uint64_t lane) {
  if (dtype == EY_F32) return f32_of(lane);
  if (dtype == EY_F64) return f64_of(lane);
  if (ey_dtype_is_float(dtype)) return ey_narrow_float_decode(dtype, (uint32_t)lane);
  return dtype == EY_U64 ? (double)lane : (double)(int64_t)lane;
}

uint64_t ey_lane_load(ey_dtype_t dtype, const void *array, uint64_t offset) {
  const uint8_t *bytes = array;
  if (dtype == EY_BOOL) return bytes[offset] != 0;
  uint64_t lane = 0;
  size_t bits = (size_t)ey_dtype_bits(dtype), size = bits / 8;
  if (size)
    memcpy(&lane, bytes + offset * size, size);
  else
    lane = bytes[offset * bits / 8] >> (offset * bits % 8);
  return ey_lane_extend(dtype, lane);
}

void ey_lane_store(ey_dtype_t dtype, void *array, uint64_t offset, uint64_t lane) {
  uint8_t *bytes = array;
  size_t bits = (size_t)ey_dtype_bits(dtype), size = bits / 8;
  if (size) {
    memcpy(bytes + offset * size, &lane, size);
    return;
  }
  uint8_t *byte = bytes + offset * bits / 8;
  unsigned shift = offset * bits % 8, mask = ((1u << bits) - 1) << shift;
  *byte = (uint8_t)((*byte & ~mask) | (lane << shift & mask));
}

static uint64_t saturating_integer(ey_dtype_t dtype, double value) {
  bool is_signed = ey_dtype_is_signed(dtype);
  int magnitude_bits = ey_dtype_bits(dtype) - is_signed;
  uint64_t highest = UINT64_MAX >> (64 - magnitude_bits);
  double limit = ldexp(1, magnitude_bits);
  if (isnan(value)) return 0;
  if (value >= limit) return highest;
  if (!is_signed) return value <= 0 ? 0 : (uint64_t)value;
  return value <= -limit ? ~highest : (uint64_t)(int64_t)value;
}

static uint64_t cast(ey_dtype_t to, ey_dtype_t from, uint64_t lane) {
  if (!ey_dtype_is_float(from)) {
    if (to == EY_BOOL) return lane != 0;
    if (ey_dtype_is_integer(to)) return ey_lane_extend(to, lane);
    // By way of a double, a wide integer would be rounded twice.
    if (to == EY_F32) return f32_lane(from == EY_U64 ? (float)lane : (float)(int64_t)lane);
  }
  double value = ey_lane_as_double(from, lane);
  if (to == EY_F32) return f32_lane((float)value);
  if (to == EY_F64) return f64_lane(value);
  if (to == EY_BOOL) return value != 0;
  return ey_dtype_is_float(to) ? ey_narrow_float_encode(to, value) : saturating_integer(to, value);
}

static inline double float_min(double x, double y) {
  return isnan(x) || x < y || (x == y && signbit(x)) ? x : y;
}
static inline double float_max(double x, double y) {
  return isnan(x) || x > y || (x == y && signbit(y)) ? x : y;
}

// One case of a switch: `formula`, in terms of x and y, for every lane.
#define ROW(name, type, decode, formula)                \
  case EY_OP_##name:                                    \
    for (int i = 0; i < count; i++) {                   \
      type x = decode(first[i]), y = decode(second[i]); \
      result[i] = ((void)y, formula);                   \
    }                                                   \
    break;

// clang-format off
#define FLOAT_ROWS(type, decode, encode)                   \
  ROW(eq, type, decode, x == y)                            \
  ROW(lt, type, decode, x < y)                             \
  ROW(le, type, decode, x <= y)                            \
  ROW(add, type, decode, encode(x + y))                    \
  ROW(sub, type, decode, encode(x - y))                    \
  ROW(mul, type, decode, encode(x * y))                    \
  ROW(div, type, decode, encode(x / y))                    \
  ROW(neg, type, decode, encode(-x))                       \
  ROW(min, type, decode, encode((type)float_min(x, y)))    \
  ROW(max, type, decode, encode((type)float_max(x, y)))

static double rare_float(ey_op_t op, double x, double y) {
  switch (op) {
#define UNARY(name) \
  case EY_OP_##name: return name(x);
    EY_UNARY_MATH(UNARY)
    UNARY(floor)
    UNARY(ceil)
    UNARY(trunc)
    UNARY(sqrt)
#undef UNARY
    case EY_OP_abs: return fabs(x);
    case EY_OP_round_even: return nearbyint(x);
    case EY_OP_pow: return pow(x, y);
    case EY_OP_atan2: return atan2(x, y);
    default: return fmod(x, y);
  }
}
// clang-format on

static void apply_f32(ey_op_t op, uint64_t *result, const uint64_t *first, const uint64_t *second,
                      int count) {
  switch (op) {
    FLOAT_ROWS(float, f32_of, f32_lane)
    default:
      for (int i = 0; i < count; i++)
        result[i] = f32_lane((float)rare_float(op, f32_of(first[i]), f32_of(second[i])));
  }
}

static void apply_f64(ey_op_t op, uint64_t *result, const uint64_t *first, const uint64_t *second,
                      int count) {
  switch (op) {
    FLOAT_ROWS(double, f64_of, f64_lane)
    default:
      for (int i = 0; i < count; i++)
        result[i] = f64_lane(rare_float(op, f64_of(first[i]), f64_of(second[i])));
  }
}

static inline uint64_t quotient(uint64_t x, uint64_t y, bool is_signed) {
  if (y == 0) return UINT64_MAX;
  if (!is_signed) return x / y;
  return y == UINT64_MAX ? 0 - x : (uint64_t)((int64_t)x / (int64_t)y);
}

static inline uint64_t shift_right(uint64_t x, uint64_t y, bool is_signed) {
  if (is_signed) return (uint64_t)((int64_t)x >> (y < 64 ? y : 63));
  return y < 64 ? x >> y : 0;
}

static uint64_t dot_of_halves(uint64_t x, uint64_t y) {
  return (uint64_t)((int64_t)(int16_t)x * (int16_t)y +
                    (int64_t)(int16_t)(x >> 16) * (int16_t)(y >> 16));
}

static uint64_t dot_of_bytes(uint64_t x, uint64_t y) {
  int64_t sum = 0;
  for (int at = 0; at < 32; at += 8) sum += (int64_t)(uint8_t)(x >> at) * (int8_t)(y >> at);
  return (uint64_t)sum;
}

static uint64_t dot_of_nibbles(uint64_t x, uint64_t y, uint64_t z) {
  int64_t sum = 0;
  for (int at = 0; at < 32; at += 8)
    sum += (int64_t)(x >> at & 15) * (int8_t)(y >> at) +
           (int64_t)(x >> (at + 4) & 15) * (int8_t)(z >> at);
  return (uint64_t)sum;
}

static void apply_integer(ey_op_t op, ey_dtype_t dtype, uint64_t *result, const uint64_t *first,
                          const uint64_t *second, int count) {
  bool is_signed = ey_dtype_is_signed(dtype);
  int spare = spare_bits(dtype);
  uint64_t bias = is_signed ? UINT64_C(1) << 63 : 0;  // makes signed values compare as unsigned
#define INTEGER_ROW(name, formula) ROW(name, uint64_t, , formula)
  // clang-format off
  switch (op) {
    INTEGER_ROW(eq, x == y)
    INTEGER_ROW(lt, (x ^ bias) < (y ^ bias))
    INTEGER_ROW(le, (x ^ bias) <= (y ^ bias))
    INTEGER_ROW(min, (x ^ bias) < (y ^ bias) ? x : y)
    INTEGER_ROW(max, (x ^ bias) < (y ^ bias) ? y : x)
    INTEGER_ROW(neg, 0 - x)
    INTEGER_ROW(abs, x & bias ? 0 - x : x)
    INTEGER_ROW(add, x + y)
    INTEGER_ROW(sub, x - y)
    INTEGER_ROW(mul, x * y)
    INTEGER_ROW(div, quotient(x, y, is_signed))
    INTEGER_ROW(rem, x - quotient(x, y, is_signed) * y)
    INTEGER_ROW(dot2, dot_of_halves(x, y))
    INTEGER_ROW(dot4, dot_of_bytes(x, y))
    INTEGER_ROW(dot4_small, dot_of_bytes(x, y))
    INTEGER_ROW(dot4_signed, dot_of_bytes(x ^ 0x80808080, y) - dot_of_bytes(0x80808080, y))
    INTEGER_ROW(not, ~x)
    INTEGER_ROW(and, x & y)
    INTEGER_ROW(or, x | y)
    INTEGER_ROW(xor, x ^ y)
    INTEGER_ROW(shl, y < 64 ? x << y : 0)
    INTEGER_ROW(shr, shift_right(x, y, is_signed))
    INTEGER_ROW(popcount, (uint64_t)__builtin_popcountll(x << spare))
    INTEGER_ROW(clz, (uint64_t)(x << spare ? __builtin_clzll(x << spare) : 64 - spare))
    default: break;
  }
    // clang-format on
#undef INTEGER_ROW
  if (!spare || ey_op_is_comparison(op)) return;
  for (int i = 0; i < count; i++) result[i] = extend(result[i], spare, is_signed);
}

void ey_lanes_apply(ey_op_t op, ey_dtype_t result_type, ey_dtype_t operand_type, uint64_t *result,
                    const uint64_t *const operands[3], int count) {
  const uint64_t *first = operands[0], *second = ey_ops[op].arity > 1 ? operands[1] : first;
  if (op == EY_OP_select) {
    for (int i = 0; i < count; i++) result[i] = first[i] ? second[i] : operands[2][i];
  } else if (op == EY_OP_dot8) {
    for (int i = 0; i < count; i++) result[i] = dot_of_nibbles(first[i], second[i], operands[2][i]);
  } else if (op == EY_OP_dot2_bf16) {
    for (int i = 0; i < count; i++)
      result[i] = f32_lane(f32_of(first[i] << 16) * f32_of(second[i] << 16) +
                           f32_of(first[i] & 0xFFFF0000) * f32_of(second[i] & 0xFFFF0000));
  } else if (op == EY_OP_cast) {
    for (int i = 0; i < count; i++) result[i] = cast(result_type, operand_type, first[i]);
  } else if (op == EY_OP_bitcast) {
    int spare = spare_bits(result_type);
    for (int i = 0; i < count; i++)
      result[i] = extend(first[i], spare, ey_dtype_is_signed(result_type));
  } else if (operand_type == EY_F32) {
    apply_f32(op, result, first, second, count);
  } else if (operand_type == EY_F64) {
    apply_f64(op, result, first, second, count);
  } else {
    apply_integer(op, operand_type, result, first, second, count);
  }
}
