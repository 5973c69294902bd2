// The less common functions on vectors of f32. It follows cpu_math.h.
//
// Each is worked out in f64, half a vector at a time. The spare bits absorb the cancellation in the
// textbook formulas, and let short Taylor series give nearly every result correctly rounded.
typedef half_vf64 wide_t;
typedef half_vi64 wide_mask_t;
typedef half_vu64 wide_bits_t;
typedef f32 half_vf32 __attribute__((vector_size(EY_LANES * 2)));

#define EY_D(x) ((x) - (wide_t){0})
#define EY_CHOOSE(mask, x, y) ((wide_t)(((wide_mask_t)(x) & (mask)) | ((wide_mask_t)(y) & ~(mask))))
#define EY_NAN_WHERE(mask, x) ((wide_t)((wide_mask_t)(x) | (mask)))
#define EY_SIGN_OF(x) ((wide_bits_t)(x)&1ull << 63)
#define EY_FLIP(x, sign) ((wide_t)((wide_bits_t)(x) ^ (sign)))
#define EY_ABS(x) EY_FLIP(x, EY_SIGN_OF(x))
// Adding this leaves a number's whole part in its lowest bits.
#define EY_WIDE_ROUNDER 0x1.8p52
#define EY_LN2 0.6931471805599453
#define EY_PI 3.141592653589793

// clang-format off
// gcc 12 would take each half through memory.
#if defined(__AVX2__) && EY_LANES == 8
EY_INLINE wide_t ey_widen_half(vf32 x, int is_high) {
  wide_t result;
  if (is_high) x = EY_SWAP(x, 4);
  __asm__("vcvtps2pd %x1, %0" : "=x"(result) : "x"(x));
  return result;
}
EY_INLINE vf32 ey_narrow_both(wide_t low, wide_t high) {
  __asm__("vcvtpd2ps %0, %x0\n\tvcvtpd2ps %1, %x1\n\tvinsertf128 $1, %x1, %0, %0" : "+x"(low), "+x"(high));
  return (vf32)low;
}
#else
EY_INLINE wide_t ey_widen_half(vf32 x, int is_high) {
  EY_HALVES(f32) xs = {x};
  return EY_CONVERT(wide_t, xs.halves[is_high]);
}
EY_INLINE vf32 ey_narrow_both(wide_t low, wide_t high) {
  EY_HALVES(f32) xs = {.halves = {EY_CONVERT(half_vf32, low), EY_CONVERT(half_vf32, high)}};
  return xs.whole;
}
#endif

// Begins the definition of a function of x and y in f64, and defines ey_NAME_vf32 by it.
#define EY_VIA_F64(name, parameters, second)                                                \
  EY_INLINE wide_t ey_wide_##name(wide_t x, wide_t y);                                      \
  EY_INLINE vf32 ey_##name##_vf32 parameters {                                              \
    wide_t low = ey_wide_##name(ey_widen_half(x, 0), ey_widen_half(second, 0));             \
    return ey_narrow_both(low, ey_wide_##name(ey_widen_half(x, 1), ey_widen_half(second, 1))); \
  }                                                                                         \
  EY_INLINE wide_t ey_wide_##name(wide_t x, wide_t y)
// clang-format on
#define EY_UNARY(name) EY_VIA_F64(name, (vf32 x), x)
#define EY_BINARY(name) EY_VIA_F64(name, (vf32 x, vf32 y), y)

EY_INLINE wide_t ey_wide_sqrt(wide_t x) {
#if defined(__AVX2__)
  __asm__("vsqrtpd %0, %0" : "+v"(x));
#else
  for (int i = 0; i < EY_LANES / 2; i++) x[i] = __builtin_sqrt(x[i]);
#endif
  return x;
}

EY_INLINE wide_t ey_wide_fma(wide_t x, wide_t y, wide_t z) {
#if defined(__AVX2__) && defined(__FMA__)
  __asm__("vfmadd213pd %2, %1, %0" : "+v"(x) : "v"(y), "v"(z));
  return x;
#else
  return x * y + z;
#endif
}

// a + b x + c x^2 + d x^3.
#define EY_CUBIC(x, a, b, c, d) \
  ey_wide_fma(ey_wide_fma(ey_wide_fma(EY_D(d), x, EY_D(c)), x, EY_D(b)), x, EY_D(a))

// e^x = *power * (1 + result), where the power is one of 2. Beyond 200 an f32 cannot tell.
EY_INLINE wide_t ey_split_exp(wide_t x, wide_t *power) {
  x = EY_CHOOSE(EY_ABS(x) > 200, EY_FLIP(EY_D(200.0), EY_SIGN_OF(x)), x);
  wide_t shifted = x * (1 / EY_LN2) + EY_WIDE_ROUNDER;
  wide_t r = x - (shifted - EY_WIDE_ROUNDER) * EY_LN2, s = r * r;
  *power = (wide_t)(((wide_bits_t)shifted + 1023) << 52);
  wide_t low = EY_CUBIC(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120);
  wide_t high = EY_CUBIC(r, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880);
  return ey_wide_fma(ey_wide_fma(high, s * s, low), s, r);
}

EY_INLINE wide_t ey_wide_exp(wide_t x) {
  wide_t power, rest = ey_split_exp(x, &power);
  return power + power * rest;
}

// x = 2^n * m, and log(m) = 2 atanh(t) for t = (m - 1) / (m + 1), which lies within 0.172 of 0.
EY_INLINE wide_t ey_wide_log(wide_t x) {
  const u64 root_of_half = 0x3FE6A09E667F3BCDull, one = 0x3FF0000000000000ull;
  wide_bits_t bits = (wide_bits_t)x + (one - root_of_half);
  wide_t n = (wide_t)(bits >> 52 | 0x4330000000000000ull) - (0x1p52 + 1023);
  wide_t m = (wide_t)((bits & 0xFFFFFFFFFFFFFull) + root_of_half);
  wide_t t = (m - 1) / (m + 1), s = t * t, q = s * s;
  wide_t sum =
      (2.0 / 3 + s * (2.0 / 5)) + q * ((2.0 / 7 + s * (2.0 / 9)) + q * (2.0 / 11 + s * (2.0 / 13)));
  wide_t result = n * EY_LN2 + t * (2 + s * sum);
  result = EY_CHOOSE(x == 0, EY_D(-__builtin_inf()), EY_CHOOSE(x < __builtin_inf(), result, x));
  return EY_NAN_WHERE(x < 0, result);
}

// An odd function from its value at |x|. Near 0, where that value has cancelled, it is x itself.
EY_INLINE wide_t ey_odd(wide_t x, wide_t at_size) {
  return EY_CHOOSE(EY_ABS(x) < 0x1p-13, x, EY_FLIP(at_size, EY_SIGN_OF(x)));
}

EY_UNARY(expm1) {
  wide_t power, rest = ey_split_exp(x, &power);
  return EY_CHOOSE(x == 0, x, power * rest + (power - 1));
}

EY_UNARY(log1p) { return EY_CHOOSE(EY_ABS(x) < 0x1p-26, x, ey_wide_log(1 + x)); }

EY_UNARY(sinh) {
  wide_t less_one = ey_wide_expm1(EY_ABS(x), x);
  return ey_odd(x, 0.5 * (less_one + less_one / (less_one + 1)));
}

EY_UNARY(cosh) {
  wide_t growth = ey_wide_exp(x);
  return 0.5 * growth + 0.5 / growth;
}

EY_UNARY(asinh) { return ey_odd(x, ey_wide_log(EY_ABS(x) + ey_wide_sqrt(x * x + 1))); }
EY_UNARY(acosh) { return EY_NAN_WHERE(x < 1, ey_wide_log(x + ey_wide_sqrt(x * x - 1))); }
EY_UNARY(atanh) { return ey_odd(x, 0.5 * ey_wide_log((1 + EY_ABS(x)) / (1 - EY_ABS(x)))); }

EY_UNARY(cbrt) { return EY_FLIP(ey_wide_exp(ey_wide_log(EY_ABS(x)) * (1.0 / 3)), EY_SIGN_OF(x)); }

// NaN for 0^0, 1^inf and the like, and for a negative x and a large y.
EY_BINARY(pow) {
  wide_t shifted = y + EY_WIDE_ROUNDER, size = ey_wide_exp(y * ey_wide_log(EY_ABS(x)));
  wide_mask_t is_whole = (shifted - EY_WIDE_ROUNDER == y) & (EY_ABS(y) < 0x1p30);
  wide_bits_t sign = EY_SIGN_OF(x) & (wide_bits_t)shifted << 63 & (wide_bits_t)is_whole;
  return EY_NAN_WHERE((x < 0) & ~is_whole, EY_FLIP(size, sign));
}

// The angle of the point (y, x), as in C's atan2(x, y), from the atan of a ratio between 0 and 1.
// That is a minimax rational function. NaN if both are infinite.
EY_BINARY(atan2) {
  wide_t rise = EY_ABS(x), run = EY_ABS(y);
  wide_mask_t is_steep = rise > run;
  wide_t t = EY_CHOOSE(is_steep, run, rise) / EY_CHOOSE(is_steep, rise, run + 0x1p-1000), s = t * t;
  wide_t angle = t * EY_CUBIC(s, 1.0, 1.131022564663, 0.2874002009165, 0.008968831001976) /
                 EY_CUBIC(s, 1.0, 1.464355813131, 0.5755210945916, 0.05077406063431);
  angle = EY_CHOOSE(is_steep, EY_PI / 2 - angle, angle);
  wide_mask_t is_left = EY_FLIP(EY_D(1.0), EY_SIGN_OF(y)) < 0;
  return EY_FLIP(EY_CHOOSE(is_left, EY_PI - angle, angle), EY_SIGN_OF(x));
}

// A minimax polynomial, about the nearest of the angles 0, pi/4 and pi/2.
EY_UNARY(atan) {
  wide_t size = EY_ABS(x), zero = {0}, one = EY_D(1.0);
  wide_mask_t is_flat = size<0.41421356, is_steep = size> 2.41421356;
  wide_t sine = EY_CHOOSE(is_flat, zero, one), cosine = EY_CHOOSE(is_steep, zero, one);
  wide_t t = (EY_CHOOSE(is_steep, zero, size) - sine) / (cosine + EY_CHOOSE(is_flat, zero, size));
  wide_t s = t * t,
         high = EY_CUBIC(s, 0.1999847040654, -0.1424351101299, 0.105936393071, -0.06077757662732);
  wide_t rest = ey_wide_fma(ey_wide_fma(high, s, EY_D(-0.3333331517185)), s * t, t);
  return EY_FLIP(ey_wide_fma(sine - cosine + 1, EY_D(EY_PI / 4), rest), EY_SIGN_OF(x));
}

// A minimax polynomial up to 1/2. Beyond, asin(x) = pi/2 - 2 asin(sqrt((1 - x) / 2)).
EY_UNARY(asin) {
  wide_t size = EY_ABS(x);
  wide_mask_t is_large = size > 0.5;
  wide_t s = EY_CHOOSE(is_large, 0.5 - 0.5 * size, x * x);
  wide_t low = EY_CUBIC(s, 1.0, 0.1666665999125, 0.07500504187834, 0.04451695436227);
  wide_t high = EY_CUBIC(s, 0.0, 0.03180772618681, 0.01443857310995, 0.0375164970887);
  wide_t angle = ey_wide_sqrt(s) * ey_wide_fma(high, s * s * s, low);
  return EY_FLIP(EY_CHOOSE(is_large, EY_PI / 2 - 2 * angle, angle), EY_SIGN_OF(x));
}

EY_UNARY(acos) { return EY_PI / 2 - ey_wide_asin(x, x); }

// Lambert's continued fraction, at x less a multiple of pi/2. NaN for a very large x.
EY_UNARY(tan) {
  wide_t size = EY_ABS(x), shifted = size * (2 / EY_PI) + EY_WIDE_ROUNDER;
  wide_t n = shifted - EY_WIDE_ROUNDER, r = size - n * 0x1.921fb5p0 - n * 0x1.110b4611a6263p-26;
  wide_t s = r * r, above = r * (10395 + s * (s * 21 - 1260));
  wide_t below = 10395 + s * (s * (210 - s) - 4725);
  wide_mask_t is_odd = -((wide_mask_t)shifted & 1);
  wide_t result = EY_CHOOSE(is_odd, -below, above) / EY_CHOOSE(is_odd, above, below);
  return EY_NAN_WHERE(size > 0x1p20, EY_FLIP(result, EY_SIGN_OF(x)));
}

// Exact, since y times a quotient of 27 bits fits in an f64. NaN for a larger quotient.
EY_BINARY(rem) {
  wide_t size = EY_ABS(x), step = EY_ABS(y), quotient = size / step;
  wide_t rest = size - (quotient + EY_WIDE_ROUNDER - EY_WIDE_ROUNDER) * step;
  rest = EY_CHOOSE(rest < 0, rest + step, rest);
  return EY_NAN_WHERE(quotient > 0x1p27, EY_FLIP(rest, EY_SIGN_OF(x)));
}
