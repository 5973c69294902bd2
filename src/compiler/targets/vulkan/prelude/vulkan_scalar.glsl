// The scalar operations of format/scalar_ops.def in GLSL, after vulkan.glsl. Narrow integers and
// floats are held in an i32.
#define EY_NAN uintBitsToFloat(0x7FC00000u)
#define EY_INFINITY uintBitsToFloat(0x7F800000u)

#define EY_INTEGER_OPS(type, bits_type, width, is_signed)                                        \
  type ey_min(type x, type y) { return x < y ? x : y; }                                          \
  type ey_max(type x, type y) { return x < y ? y : x; }                                          \
  type ey_abs(type x) { return is_signed && x < type(1) ? type(0) - x : x; }                     \
  type ey_div(type x, type y) {                                                                  \
    return y == type(0) ? ~type(0) : is_signed && y == ~type(0) ? type(0) - x : x / y;           \
  }                                                                                              \
  type ey_rem(type x, type y) { return x - ey_div(x, y) * y; }                                   \
  type ey_shl(type x, type y) { return bits_type(y) < bits_type(width) ? x << int(y) : type(0); } \
  type ey_shr(type x, type y) {                                                                  \
    return bits_type(y) < bits_type(width) ? x >> int(y) : is_signed ? x >> (width - 1) : type(0); \
  }
EY_INTEGER_OPS(i32, u32, 32, true)
EY_INTEGER_OPS(u32, u32, 32, false)
EY_INTEGER_OPS(i64, u64, 64, true)
EY_INTEGER_OPS(u64, u64, 64, false)

// These two take the value's own bits, moved to the top.
int ey_popcount(u64 x, int width) { return bitCount(uint(x)) + bitCount(uint(x >> 32)); }
int ey_clz(u64 x, int width) {
  return min(uint(x >> 32) != 0u ? 31 - findMSB(uint(x >> 32)) : 63 - findMSB(uint(x)), width);
}

bool ey_is_negative(f32 x) { return floatBitsToInt(x) < 0; }
f32 ey_negate(f32 x) { return uintBitsToFloat(floatBitsToUint(x) ^ 0x80000000u); }

// A device's quotient may be a few units off, which shows once it is rounded to a whole number.
// The remainder corrects it, and is exact because each product is of two halves of 12 bits.
f32 ey_upper_half(f32 x) { return uintBitsToFloat(floatBitsToUint(x) & 0xFFFFF000u); }
f32 ey_div(f32 dividend, f32 divisor) {
  // Extreme operands are scaled by 2^-32 or 2^64, or a reciprocal or a remainder would be subnormal.
  bool are_tiny = min(abs(dividend), abs(divisor)) < 1e-25 && max(abs(dividend), abs(divisor)) < 1e15;
  f32 scale = uintBitsToFloat(abs(divisor) > 1e30 ? 0x2F800000u : are_tiny ? 0x5F800000u : 0x3F800000u);
  precise f32 x = dividend * scale, y = divisor * scale;
  precise f32 rough = x / y, rough_high = ey_upper_half(rough), y_high = ey_upper_half(y);
  precise f32 rough_low = rough - rough_high, y_low = y - y_high;
  precise f32 rest = x - rough_high * y_high - rough_high * y_low - rough_low * y_high - rough_low * y_low;
  precise f32 corrected = rough + rest / y;
  bool is_ordinary = min(min(abs(x), abs(y)), abs(rough)) > 1e-30 && !isnan(corrected) && !isinf(corrected);
  return is_ordinary ? corrected : rough;
}

#define EY_FLOAT_OPS(type)                                                                       \
  type ey_like(type x, type model) { return ey_is_negative(model) ? ey_negate(abs(x)) : abs(x); } \
  type ey_min(type x, type y) { return isnan(x) || x < y || (x == y && ey_is_negative(x)) ? x : y; } \
  type ey_max(type x, type y) { return isnan(x) || x > y || (x == y && ey_is_negative(y)) ? x : y; } \
  type ey_abs(type x) { return abs(x); }                                                         \
  type ey_floor(type x) { return ey_like(floor(x), x); }                                         \
  type ey_ceil(type x) { return ey_like(ceil(x), x); }                                           \
  type ey_trunc(type x) { return ey_like(trunc(x), x); }                                         \
  type ey_round_even(type x) { return ey_like(roundEven(x), x); }                                \
  type ey_sqrt(type x) { return x < type(0) ? type(EY_NAN) : sqrt(x); }                          \
  type ey_rem(type x, type y) {                                                                  \
    if (isnan(x) || isnan(y) || isinf(x) || y == type(0)) return type(EY_NAN);                   \
    precise type rest = abs(x), step = abs(y);                                                   \
    if (rest < step) return x;                                                                   \
    while (step + step <= rest) step += step;                                                    \
    for (; step >= abs(y); step *= type(0.5)) rest -= rest >= step ? step : type(0);             \
    return ey_like(rest, x);                                                                     \
  }                                                                                              \
  i64 ey_saturate_signed(type x, int width) {                                                    \
    u64 limit = 1ul << (width - 1);                                                              \
    type bound = ldexp(type(1), width - 1);                                                      \
    if (isnan(x) || abs(x) >= bound) return isnan(x) ? 0l : i64(x > type(0) ? limit - 1ul : 0ul - limit); \
    return width <= 32 ? i64(i32(x)) : i64(x);                                                   \
  }                                                                                              \
  u64 ey_saturate_unsigned(type x, int width) {                                                  \
    if (isnan(x) || x <= type(0)) return 0ul;                                                    \
    return x >= ldexp(type(1), width) ? ~0ul >> (64 - width) : width <= 32 ? u64(u32(x)) : u64(x); \
  }
EY_FLOAT_OPS(f32)

#if EY_HAS_F64
bool ey_is_negative(f64 x) { return int(unpackDouble2x32(x).y) < 0; }
f64 ey_negate(f64 x) { return packDouble2x32(unpackDouble2x32(x) ^ uvec2(0u, 0x80000000u)); }
EY_FLOAT_OPS(f64)
#endif

// GLSL leaves its functions undefined at the edges, and inexact near zero.
f32 ey_exp(f32 x) { return isnan(x) ? x : x > 88.73 ? EY_INFINITY : x < -104.0 ? 0.0 : exp(x); }
f32 ey_atanh_series(f32 s) {
  f32 t = s * s;
  return s + s * t * (1.0 / 3.0 + t * (0.2 + t * (1.0 / 7.0 + t * (1.0 / 9.0 + t / 11.0))));
}
f32 ey_log(f32 x) {
  if (isnan(x) || isinf(x) || x <= 0.0) return x == 0.0 ? -EY_INFINITY : x > 0.0 ? x : EY_NAN;
  return abs(x - 1.1) < 0.4 ? 2.0 * ey_atanh_series((x - 1.0) / (x + 1.0)) : log(x);
}
f32 ey_log1p(f32 x) { return abs(x - 0.1) < 0.4 ? 2.0 * ey_atanh_series(x / (2.0 + x)) : ey_log(1.0 + x); }
f32 ey_expm1(f32 x) {
  if (!(abs(x) < 0.5)) return ey_exp(x) - 1.0;
  f32 sum = 1.0 + x / 6.0 * (1.0 + x / 7.0 * (1.0 + x / 8.0));
  return x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0 * sum))));
}
f32 ey_tanh(f32 x) {
  f32 growth = ey_expm1(2.0 * ey_min(abs(x), 10.0));
  return ey_like(growth / (growth + 2.0), x);
}
// Half of exp(|x|), which is still finite where the whole is not.
f32 ey_half_exp(f32 x) { return ey_exp(abs(x) - 1.0) * 1.35914091; }
f32 ey_sinh(f32 x) { return ey_like(abs(x) > 16.0 ? ey_half_exp(x) : 0.5 * (ey_expm1(x) - ey_expm1(-x)), x); }
f32 ey_cosh(f32 x) { return abs(x) > 16.0 ? ey_half_exp(x) : 0.5 * (ey_exp(x) + ey_exp(-x)); }
f32 ey_asinh(f32 x) {
  f32 size = abs(x);
  return ey_like(size > 4096.0 ? ey_log(size) + 0.693147181 : ey_log1p(size + x * x / (1.0 + sqrt(1.0 + x * x))), x);
}
f32 ey_acosh(f32 x) {
  if (x < 1.0) return EY_NAN;
  return x > 4096.0 ? ey_log(x) + 0.693147181 : ey_log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)));
}
f32 ey_atanh(f32 x) { return ey_like(0.5 * ey_log1p(2.0 * abs(x) / (1.0 - abs(x))), x); }
f32 ey_sin(f32 x) { return isinf(x) ? EY_NAN : sin(x); }
f32 ey_cos(f32 x) { return isinf(x) ? EY_NAN : cos(x); }
f32 ey_tan(f32 x) { return ey_sin(x) / ey_cos(x); }
f32 ey_atan2(f32 y, f32 x) {
  if (isnan(x) || isnan(y)) return EY_NAN;
  f32 low = min(abs(x), abs(y)), high = max(abs(x), abs(y));
  f32 ratio = high == 0.0 ? 0.0 : low == high ? 1.0 : low / high;
  // Two halvings of the angle bring it within reach of a short series.
  for (int i = 0; i < 2; i++) ratio /= 1.0 + sqrt(1.0 + ratio * ratio);
  f32 t = ratio * ratio, angle = 4.0 * (ratio - ratio * t * (1.0 / 3.0 - t * (0.2 - t * (1.0 / 7.0 - t / 9.0))));
  if (abs(y) > abs(x)) angle = 1.57079633 - angle;
  return ey_like(ey_is_negative(x) ? 3.14159265 - angle : angle, y);
}
f32 ey_atan(f32 x) { return ey_atan2(x, 1.0); }
f32 ey_asin(f32 x) { return ey_atan2(x, ey_sqrt((1.0 - x) * (1.0 + x))); }
f32 ey_acos(f32 x) { return ey_atan2(ey_sqrt((1.0 - x) * (1.0 + x)), x); }
f32 ey_pow(f32 x, f32 y) {
  if (y == 0.0 || x == 1.0 || (x == -1.0 && isinf(y))) return 1.0;
  if (x < 0.0 && !isinf(x) && y != floor(y)) return EY_NAN;
  f32 size = ey_exp(y * ey_log(abs(x)));
  return y == floor(y) && 0.5 * y != floor(0.5 * y) ? ey_like(size, x) : size;
}
f32 ey_cbrt(f32 x) { return ey_like(ey_pow(abs(x), 1.0 / 3.0), x); }
// The same fit as on CPUs.
f32 ey_erf(f32 x) {
  if (abs(x) > 3.92) return ey_like(1.0, x);
  f32 t = x * x;
  f32 above = 1.12837911 + t * (0.190406963 + t * (0.0527487919 + t * (0.00376563915 + t * (0.000284883427 + t * 2.05008632e-06))));
  f32 below = 1.0 + t * (0.502076507 + t * (0.114109315 + t * (0.0149692614 + t * (0.00116254133 + t * 3.80917409e-05))));
  return x * above / below;
}
// In the tail, by its continued fraction.
f32 ey_erfc(f32 x) {
  if (!(x > 1.0)) return 1.0 - ey_erf(x);
  f32 fraction = x;
  for (int i = 48; i > 0; i--) fraction = x + 0.5 * f32(i) / fraction;
  return ey_exp(-x * x) * 0.564189584 / fraction;
}

// The formats are as in scalar.h.
f32 ey_decode(int bits, int fraction, int bias, int sign, int largest, int infinity, int nan) {
  int magnitude = bits & (sign - 1), exponent = magnitude >> fraction, unit = 1 << fraction;
  f32 value = exponent > 0 ? intBitsToFloat((magnitude << (23 - fraction)) + ((127 - bias) << 23))
                           : ldexp(f32(magnitude), max(1 - bias - fraction, -126));
  if (bias == 127) value = intBitsToFloat(magnitude << 16);
  if (magnitude > largest || (nan != 0 && bits == nan)) value = infinity != 0 && magnitude == infinity ? EY_INFINITY : EY_NAN;
  return (bits & sign) != 0 ? ey_negate(value) : value;
}

int ey_encode(f32 x, int fraction, int bias, int sign, int largest, int infinity, int nan) {
  int own_sign = ey_is_negative(x) ? sign : 0, bits = floatBitsToInt(x) & 0x7FFFFFFF;
  if (bits > 0x7F800000) return nan != 0 ? own_sign | nan : own_sign ^ sign;
  int exponent = max(bits >> 23, 1) - 127 + bias, significand = (bits & 0x7FFFFF) | (bits >> 23 > 0 ? 0x800000 : 0);
  int dropped = min(23 - fraction + max(1 - exponent, 0), 30);
  int rounded = (significand + (1 << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  int magnitude = (max(exponent - 1, 0) << fraction) + rounded;
  if (magnitude > largest) return own_sign | (infinity != 0 ? infinity : nan != 0 ? nan : largest);
  return magnitude == 0 && nan == sign ? 0 : own_sign | magnitude;
}

#define EY_FORMAT_f16(function, x) function(x, 10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00)
#define EY_FORMAT_bf16(function, x) function(x, 7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0)
#define EY_FORMAT_f8E5M2(function, x) function(x, 2, 15, 0x80, 0x7B, 0x7C, 0x7E)
#define EY_FORMAT_f8E4M3FN(function, x) function(x, 3, 7, 0x80, 0x7E, 0, 0x7F)
#define EY_FORMAT_f8E5M2FNUZ(function, x) function(x, 2, 16, 0x80, 0x7F, 0, 0x80)
#define EY_FORMAT_f8E4M3FNUZ(function, x) function(x, 3, 8, 0x80, 0x7F, 0, 0x80)
#define EY_FORMAT_f8E4M3B11FNUZ(function, x) function(x, 3, 11, 0x80, 0x7F, 0, 0x80)
#define EY_FORMAT_f8E4M3(function, x) function(x, 3, 7, 0x80, 0x77, 0x78, 0x7C)
#define EY_FORMAT_f8E3M4(function, x) function(x, 4, 3, 0x80, 0x6F, 0x70, 0x78)
#define EY_FORMAT_f6E2M3FN(function, x) function(x, 3, 1, 0x20, 0x1F, 0, 0)
#define EY_FORMAT_f6E3M2FN(function, x) function(x, 2, 3, 0x20, 0x1F, 0, 0)
#define EY_FORMAT_f4E2M1FN(function, x) function(x, 1, 1, 0x8, 0x7, 0, 0)
#define EY_FORMAT_f8E8M0FNU(function, x) function(x)
f32 ey_decode(int bits) { return bits == 0xFF ? EY_NAN : intBitsToFloat(bits > 0 ? bits << 23 : 0x400000); }
int ey_encode(f32 x) { return x > 0.0 ? min((floatBitsToInt(x) + 0x400000) >> 23, 0xFF) : 0xFF; }
