// Transcendental functions on vectors of f32. It follows cpu.h.
// The coefficients are minimax fits of relative error on the ranges named. A function may give NaN
// for a rare argument that it cannot handle, if vectors.c then has the C library redo that lane.
#define EY_F(x) EY_SPLAT(vf32, x)
#define EY_HORNER(sum, x, coefficient) sum = ey_fma_vf32(sum, x, EY_F(coefficient))

// A NaN passes through.
EY_INLINE vf32 ey_clamp(vf32 x, f32 low, f32 high) {
  return ey_lesser(EY_F(high), ey_greater(EY_F(low), x));
}

#if defined(__AVX2__) && EY_LANES == 8
#define ey_select_by_sign(x, negative, positive) __builtin_ia32_blendvps256(positive, negative, x)
#else
#define ey_select_by_sign(x, negative, positive) \
  EY_SELECT(vf32, (vi32)(x) >> 31, negative, positive)
#endif

// Adding this leaves a number's whole part in its lowest bits.
#define EY_ROUNDER 12582912.0f

// e^r - 1, where x = n * ln(2) + r and |r| <= ln(2) / 2. Estrin's scheme halves the latency.
EY_INLINE vf32 ey_expm1_of_remainder(vf32 x, vf32 n) {
  vf32 r = ey_fma_vf32(n, EY_F(-0.693359375f), x);
  r = ey_fma_vf32(n, EY_F(2.12194440e-4f), r);
  vf32 square = r * r, low = ey_fma_vf32(r, EY_F(0.166665196f), EY_F(0.49999994f));
  vf32 high = ey_fma_vf32(r, EY_F(0.00836874824f), EY_F(0.0416683815f));
  high = ey_fma_vf32(square, EY_F(0.00138152228f), high);
  return ey_fma_vf32(ey_fma_vf32(high, square, low), square, r);
}

// Masked scores give zero here, and reaching it by underflow is very slow on some processors.
#if EY_LANES == 16
EY_INLINE vf32 ey_exp_vf32(vf32 x) {
  u16 is_kept = __builtin_ia32_cmpps512_mask(x, EY_F(-104.0f), EY_NOT_LESS, (u16)-1, 4);
  x = ey_clamp(x, -104.0f, 89.0f);
  vf32 n = ey_fma_vf32(x, EY_F(1.44269504f), EY_F(EY_ROUNDER)) - EY_ROUNDER;
  return __builtin_ia32_scalefps512_mask(ey_expm1_of_remainder(x, n) + 1, n, (vf32){0}, is_kept, 4);
}

#define ey_one_plus_exp(x) (ey_exp_vf32(x) + 1.0f)
#define ey_small_exp ey_exp_vf32
#else
// e^x * 2^bias, in which `offset` is taken from the bits of the power of two. That power must be
// normal, or have an exponent field of 0, which gives zero.
EY_INLINE vf32 ey_scaled_exp(vf32 x, i32 bias, vi32 offset) {
  vf32 shifted = ey_fma_vf32(x, EY_F(1.44269504f), EY_F(EY_ROUNDER + 127 + bias));
  vf32 power = (vf32)(((vi32)shifted << 23) - offset);
  return ey_fma_vf32(ey_expm1_of_remainder(x, shifted - (EY_ROUNDER + 127 + bias)), power, power);
}

// With a bias of 25, the power of two is zero from here down.
#define EY_LEAST_EXPONENT -105.25f

// The power of two may lie outside the normal range, so a part of it is applied last.
EY_INLINE vf32 ey_exp_vf32(vf32 x) {
  vf32 last = ey_select_by_sign(x, EY_F(0x1p-25f), EY_F(0x1p25f));
  return ey_scaled_exp(ey_clamp(x, EY_LEAST_EXPONENT, 89.0f), 127, (vi32)last) * last;
}

// For an x that is not above 0.
EY_INLINE vf32 ey_small_exp(vf32 x) {
  return ey_scaled_exp(ey_greater(EY_F(EY_LEAST_EXPONENT), x), 25, (vi32){0}) * 0x1p-25f;
}

EY_INLINE vf32 ey_one_plus_exp(vf32 x) {
  vf32 half = ey_scaled_exp(ey_clamp(x, -20.0f, 89.0f), -1, (vi32){0});
  return ey_fma_vf32(half, EY_F(2.0f), EY_F(1.0f));
}
#endif

// log(x) = n * ln(2) + log(1 + r), with 1 + r between sqrt(1/2) and sqrt(2).
EY_INLINE vf32 ey_log_vf32(vf32 x) {
  vi32 is_tiny = x < 0x1p-126f;
  vi32 bits = EY_SELECT(vi32, is_tiny, x * 0x1p24f, x) - 0x3F3504F3;
  vf32 n = EY_CONVERT(vf32, (bits >> 23) - (is_tiny & 24));
  vf32 r = (vf32)((bits & 0x7FFFFF) + 0x3F3504F3) - 1.0f;
  vf32 sum = EY_F(-0.0763227642f);
  EY_HORNER(sum, r, 0.127608627f);
  EY_HORNER(sum, r, -0.13160637f);
  EY_HORNER(sum, r, 0.142018825f);
  EY_HORNER(sum, r, -0.166233271f);
  EY_HORNER(sum, r, 0.200012207f);
  EY_HORNER(sum, r, -0.250008225f);
  EY_HORNER(sum, r, 0.333333313f);
  EY_HORNER(sum, r, -0.5f);
  sum = ey_fma_vf32(sum, r * r, n * -2.12194440e-4f) + r;
  sum = ey_fma_vf32(n, EY_F(0.693359375f), sum);
  sum = EY_SELECT(vf32, x == 0.0f, EY_F(-__builtin_inff()), sum);
  return (vf32)(EY_SELECT(vi32, x < __builtin_inff(), sum, x) | (x < 0.0f));
}

// For |x| = n * ln(2) / 2 + r and u = tanh(r), the addition formula gives t / (t + 1 - u), where
// t = (2^n - 1) / 2 + u * (2^n + 1) / 2. Since t is on both sides, most of its error cancels.
EY_INLINE vf32 ey_tanh_vf32(vf32 x) {
  vf32 size = ey_abs_vf32(x), bounded = ey_lesser(EY_F(10.0f), size);
  // Rounding late keeps n at 0 for results below 1/4, which the formula would round too often.
  vf32 shifted = ey_fma_vf32(bounded, EY_F(2.88539008f), EY_F(-0.25f)) + (EY_ROUNDER + 126);
  vf32 half_power = (vf32)((vi32)shifted << 23), n = shifted - (EY_ROUNDER + 126);
  vf32 r = ey_fma_vf32(n, EY_F(-0.346573591f), bounded), square = r * r;
  vf32 sum = ey_fma_vf32(square, EY_F(-0.0512301996f), EY_F(0.133227289f));
  EY_HORNER(sum, square, -0.333332151f);
  vf32 u = ey_fma_vf32(sum, square * r, r);
  vf32 t = ey_fma_vf32(u, half_power + 0.5f, half_power - 0.5f);
  return (vf32)((vi32)(t / (t + (1.0f - u))) | ((vi32)x ^ (vi32)size));
}

// x * P(x^2) / Q(x^2) below 2.5. Above, its rounding errors would outweigh a GELU's 1 + erf(x), so
// it is 1 - R(x)^4, which has reached 1 by 4.125.
EY_INLINE vf32 ey_erf_vf32(vf32 x) {
  vf32 size = ey_lesser(EY_F(4.125f), ey_abs_vf32(x)), square = size * size;
  vf32 above = EY_F(2.05008632e-06f), below = EY_F(3.80917409e-05f);
  EY_HORNER(above, square, 0.000284883427f);
  EY_HORNER(below, square, 0.00116254133f);
  EY_HORNER(above, square, 0.00376563915f);
  EY_HORNER(below, square, 0.0149692614f);
  EY_HORNER(above, square, 0.0527487919f);
  EY_HORNER(below, square, 0.114109315f);
  EY_HORNER(above, square, 0.190406963f);
  EY_HORNER(below, square, 0.502076507f);
  EY_HORNER(above, square, 1.12837911f);
  EY_HORNER(below, square, 1.0f);
  vf32 tail = ey_fma_vf32(size, EY_F(-0.0175728127f), EY_F(0.227027789f));
  EY_HORNER(tail, size, -0.995853186f);
  EY_HORNER(tail, size, 1.48731816f);
  tail *= tail;
  vf32 result = EY_SELECT(vf32, size < 2.5f, size * above / below, 1.0f - tail * tail);
  return (vf32)((vi32)result | ((vi32)x & (i32)0x80000000));
}

// x - n * pi, for n whole or a half. Pi comes in parts, so that nearly all of x can cancel.
EY_INLINE vf32 ey_less_multiple_of_pi(vf32 x, vf32 n) {
#if defined(__FMA__) || defined(__aarch64__)
  x = ey_fma_vf32(n, EY_F(-0x1.921fb6p+1f), x);
  x = ey_fma_vf32(n, EY_F(0x1.777a5cp-24f), x);
  return ey_fma_vf32(n, EY_F(0x1.ee59dap-49f), x);
#else
  vf64 turns = EY_CONVERT(vf64, n);
  return EY_CONVERT(vf32,
                    EY_CONVERT(vf64, x) - turns * 0x1.921fb5p+1 - turns * 0x1.110b4611a6263p-25);
#endif
}

// sin(r) for |r| <= 1.6, negated where the lowest bit of `is_odd` is set. NaN where `x` is too
// large for r to have been found.
EY_INLINE vf32 ey_sin_of_remainder(vf32 x, vf32 r, vi32 is_odd) {
  vf32 square = r * r, sum = EY_F(2.59946614e-06f);
  EY_HORNER(sum, square, -0.000198068417f);
  EY_HORNER(sum, square, 0.00833303016f);
  EY_HORNER(sum, square, -0.166666582f);
  sum = ey_clamp(ey_fma_vf32(sum * square, r, r), -1.0f, 1.0f);
  return (vf32)(((vi32)sum ^ is_odd << 31) | (ey_abs_vf32(x) > 65536.0f));
}

EY_INLINE vf32 ey_sin_vf32(vf32 x) {
  vf32 size = ey_abs_vf32(x), shifted = ey_fma_vf32(size, EY_F(0.318309886f), EY_F(EY_ROUNDER));
  vf32 r = ey_less_multiple_of_pi(size, shifted - EY_ROUNDER);
  return ey_sin_of_remainder(x, r, (vi32)shifted ^ (vi32)x >> 31);
}

// cos(x) = sin(x + pi/2).
EY_INLINE vf32 ey_cos_vf32(vf32 x) {
  vf32 size = ey_abs_vf32(x);
  vf32 shifted = ey_fma_vf32(size, EY_F(0.318309886f), EY_F(0.5f)) + EY_ROUNDER;
  vf32 r = ey_less_multiple_of_pi(size, shifted - EY_ROUNDER - 0.5f);
  return ey_sin_of_remainder(x, r, (vi32)shifted);
}
