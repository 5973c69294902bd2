// The float operations of format/scalar_ops.def, by the same methods as in Vulkan's prelude.
//
// WGSL lets a compiler assume that no value is NaN or infinite, so those are told by their bits.

fn ey_nan() -> f32 { return ey_unfoldable(0x7FC00000u); }
fn ey_infinity() -> f32 { return ey_unfoldable(0x7F800000u); }
fn ey_size_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7FFFFFFFu; }
fn ey_is_nan(x: f32) -> bool { return ey_size_bits(x) > 0x7F800000u; }
fn ey_is_infinite(x: f32) -> bool { return ey_size_bits(x) == 0x7F800000u; }
fn ey_is_finite(x: f32) -> bool { return ey_size_bits(x) < 0x7F800000u; }
fn ey_is_negative(x: f32) -> bool { return bitcast<i32>(x) < 0i; }
// x with the sign of `model`.
fn ey_like(x: f32, model: f32) -> f32 { return bitcast<f32>(ey_size_bits(x) | (bitcast<u32>(model) & 0x80000000u)); }

fn ey_neg_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u); }
fn ey_abs_f32(x: f32) -> f32 { return bitcast<f32>(ey_size_bits(x)); }
fn ey_min_f32(x: f32, y: f32) -> f32 { return select(y, x, ey_is_nan(x) | (x < y) | ((x == y) & ey_is_negative(x))); }
fn ey_max_f32(x: f32, y: f32) -> f32 { return select(y, x, ey_is_nan(x) | (y < x) | ((x == y) & ey_is_negative(y))); }
fn ey_floor_f32(x: f32) -> f32 { return ey_like(floor(x), x); }
fn ey_ceil_f32(x: f32) -> f32 { return ey_like(ceil(x), x); }
fn ey_trunc_f32(x: f32) -> f32 { return ey_like(trunc(x), x); }
fn ey_round_even_f32(x: f32) -> f32 { return ey_like(round(x), x); }
fn ey_sqrt_f32(x: f32) -> f32 { return select(sqrt(x), ey_nan(), x < 0.0); }

// A device's quotient may be a few units off, which shows once it is rounded to a whole number.
// The remainder corrects it, and is exact because each product is of two halves of 12 bits. WGSL has
// no `precise`, so each step is hidden from the compiler, which would otherwise regroup them.
fn ey_upper_half(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0xFFFFF000u); }
fn ey_less_product(sum: f32, x: f32, y: f32) -> f32 { return ey_unfoldable(bitcast<u32>(sum - x * y)); }
fn ey_div_f32(dividend: f32, divisor: f32) -> f32 {
  // A huge divisor's reciprocal would be subnormal, and so might be flushed.
  let scale = select(1.0, 0x1p-32f, abs(divisor) > 1e30);
  let x = dividend * scale;
  let y = divisor * scale;
  let rough = x / y;
  let high = vec2f(ey_upper_half(rough), ey_upper_half(y));
  let low = vec2f(rough, y) - high;
  let most = ey_less_product(ey_less_product(x, high.x, high.y), high.x, low.y);
  let corrected = rough + ey_less_product(ey_less_product(most, low.x, high.y), low.x, low.y) / y;
  return select(rough, corrected, (min(min(abs(x), abs(y)), abs(rough)) > 1e-30) & ey_is_finite(corrected));
}

fn ey_rem_f32(x: f32, y: f32) -> f32 {
  if (!ey_is_finite(x) || ey_is_nan(y) || y == 0.0) { return ey_nan(); }
  var rest = abs(x);
  var step = abs(y);
  if (rest < step) { return x; }
  while (step + step <= rest) { step += step; }
  for (; step >= abs(y); step *= 0.5) { rest = select(rest, rest - step, rest >= step); }
  return ey_like(rest, x);
}

// ---- Between floats and integers ----

fn ey_power_of_two(exponent: u32) -> f32 { return bitcast<f32>((127u + exponent) << 23u); }
fn ey_saturate_u32(x: f32, width: u32) -> u32 {
  let bounded = select(u32(x), ~0u >> (32u - width), x >= ey_power_of_two(width));
  return select(bounded, 0u, ey_is_nan(x) | ey_is_negative(x));
}
fn ey_saturate_i32(x: f32, width: u32) -> i32 {
  let greatest = bitcast<i32>(0x7FFFFFFFu >> (32u - width));
  let bounded = select(i32(x), select(greatest, ~greatest, ey_is_negative(x)), abs(x) >= ey_power_of_two(width - 1u));
  return select(bounded, 0i, ey_is_nan(x));
}
// The whole part of |x|, which is below 2^64.
fn ey_whole_part(x: f32) -> vec2u {
  let exponent = ey_size_bits(x) >> 23u;
  let significand = vec2u((ey_size_bits(x) & 0x7FFFFFu) | 0x800000u, 0u);
  return ey_shl_64(significand, vec2u(exponent - 150u, 0u)) | ey_shr_u64(significand, vec2u(150u - exponent, 0u));
}
fn ey_saturate_u64(x: f32) -> vec2u {
  return select(select(ey_whole_part(x), ~vec2u(), x >= 0x1p64f), vec2u(), ey_is_nan(x) | ey_is_negative(x));
}
fn ey_saturate_i64(x: f32) -> vec2u {
  let sign = ey_sign_64(vec2u(bitcast<u32>(x)));
  let bounded = select(ey_with_sign(ey_whole_part(x), sign), vec2u(~0u, 0x7FFFFFFFu) ^ sign, abs(x) >= 0x1p63f);
  return select(bounded, vec2u(), ey_is_nan(x));
}
// The top 31 bits are converted, with the last of them set if any below is, so it rounds only once.
fn ey_f32_from_u64(x: vec2u) -> f32 {
  let dropped = vec2u(33u - min(ey_clz_64(x).x, 33u), 0u);
  let top = ey_shr_u64(x, dropped);
  return f32(bitcast<i32>(top.x | u32(any(ey_shl_64(top, dropped) != x)))) * ey_power_of_two(dropped.x);
}
fn ey_f32_from_i64(x: vec2u) -> f32 { return ey_like(ey_f32_from_u64(ey_abs_i64(x)), bitcast<f32>(x.y)); }

// ---- Functions, which WGSL leaves undefined at the edges and inexact near zero ----

fn ey_exp_f32(x: f32) -> f32 { return select(select(select(exp(x), 0.0, x < -104.0), ey_infinity(), x > 88.73), x, ey_is_nan(x)); }
fn ey_atanh_series(s: f32) -> f32 {
  let t = s * s;
  return s + s * t * (1.0 / 3.0 + t * (0.2 + t * (1.0 / 7.0 + t * (1.0 / 9.0 + t / 11.0))));
}
fn ey_log_f32(x: f32) -> f32 {
  if (x == 0.0) { return ey_neg_f32(ey_infinity()); }
  if (!ey_is_finite(x) || ey_is_negative(x)) { return select(x, ey_nan(), ey_is_negative(x)); }
  return select(log(x), 2.0 * ey_atanh_series((x - 1.0) / (x + 1.0)), abs(x - 1.1) < 0.4);
}
fn ey_log1p_f32(x: f32) -> f32 { return select(ey_log_f32(1.0 + x), 2.0 * ey_atanh_series(x / (2.0 + x)), abs(x - 0.1) < 0.4); }
fn ey_expm1_f32(x: f32) -> f32 {
  let tail = 1.0 + x / 5.0 * (1.0 + x / 6.0 * (1.0 + x / 7.0 * (1.0 + x / 8.0)));
  return select(ey_exp_f32(x) - 1.0, x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * tail))), abs(x) < 0.5);
}
fn ey_tanh_f32(x: f32) -> f32 {
  let growth = ey_expm1_f32(2.0 * select(abs(x), 10.0, abs(x) > 10.0));
  return ey_like(growth / (growth + 2.0), x);
}
// Half of exp(|x|), which is still finite where the whole is not.
fn ey_half_exp(x: f32) -> f32 { return ey_exp_f32(abs(x) - 1.0) * 1.35914091; }
fn ey_sinh_f32(x: f32) -> f32 { return ey_like(select(0.5 * (ey_expm1_f32(x) - ey_expm1_f32(-x)), ey_half_exp(x), abs(x) > 16.0), x); }
fn ey_cosh_f32(x: f32) -> f32 { return select(0.5 * (ey_exp_f32(x) + ey_exp_f32(-x)), ey_half_exp(x), abs(x) > 16.0); }
fn ey_asinh_f32(x: f32) -> f32 {
  if (abs(x) > 4096.0) { return ey_like(ey_log_f32(abs(x)) + 0.693147181, x); }
  return ey_like(ey_log1p_f32(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x))), x);
}
fn ey_acosh_f32(x: f32) -> f32 {
  if (x > 4096.0) { return ey_log_f32(x) + 0.693147181; }
  return select(ey_log1p_f32(x - 1.0 + sqrt((x - 1.0) * (x + 1.0))), ey_nan(), x < 1.0);
}
fn ey_atanh_f32(x: f32) -> f32 { return ey_like(0.5 * ey_log1p_f32(2.0 * abs(x) / (1.0 - abs(x))), x); }

// WGSL promises only 11 bits of sin and cos, and only between -pi and pi. So x is reduced by a whole
// number of quarter turns, given in parts whose products with that number are exact up to 2^15.
fn ey_sine(x: f32, added_quarters: i32) -> f32 {
  if (!ey_is_finite(x)) { return ey_nan(); }
  if (abs(x) > 50000.0) { return select(sin(x), cos(x), added_quarters != 0i); }
  let quarters = round(x * 0.636619772);
  let near = ey_less_product(ey_less_product(x, quarters, 0x1.92p0f), quarters, 0x1.fbp-12f);
  let r = ey_less_product(ey_less_product(near, quarters, 0x1.51p-22f), quarters, 0x1.0b4612p-34f);
  let t = r * r;
  let sine = r + r * t * (-1.0 / 6.0 + t * (1.0 / 120.0 + t * (-1.0 / 5040.0 + t / 362880.0)));
  let cosine = 1.0 + t * (-0.5 + t * (1.0 / 24.0 + t * (-1.0 / 720.0 + t * (1.0 / 40320.0 - t / 3628800.0))));
  let quadrant = i32(quarters) + added_quarters;
  let size = select(sine, cosine, (quadrant & 1i) != 0i);
  return select(size, -size, (quadrant & 2i) != 0i);
}
fn ey_sin_f32(x: f32) -> f32 { return select(ey_sine(x, 0i), x, x == 0.0); }
fn ey_cos_f32(x: f32) -> f32 { return ey_sine(x, 1i); }
fn ey_tan_f32(x: f32) -> f32 { return ey_sin_f32(x) / ey_cos_f32(x); }

// The tangent of half an angle. Two halvings bring it within reach of a short series.
fn ey_halve_angle(tangent: f32) -> f32 { return tangent / (1.0 + sqrt(1.0 + tangent * tangent)); }
fn ey_atan2_f32(y: f32, x: f32) -> f32 {
  let low = min(abs(x), abs(y));
  let high = max(abs(x), abs(y));
  let r = ey_halve_angle(ey_halve_angle(select(select(low / high, 1.0, low == high), 0.0, high == 0.0)));
  let t = r * r;
  var angle = 4.0 * (r - r * t * (1.0 / 3.0 - t * (0.2 - t * (1.0 / 7.0 - t / 9.0))));
  if (abs(y) > abs(x)) { angle = 1.57079633 - angle; }
  if (ey_is_negative(x)) { angle = 3.14159265 - angle; }
  return select(ey_like(angle, y), ey_nan(), ey_is_nan(x) | ey_is_nan(y));
}
fn ey_atan_f32(x: f32) -> f32 { return ey_atan2_f32(x, 1.0); }
fn ey_asin_f32(x: f32) -> f32 { return ey_atan2_f32(x, ey_sqrt_f32((1.0 - x) * (1.0 + x))); }
fn ey_acos_f32(x: f32) -> f32 { return ey_atan2_f32(ey_sqrt_f32((1.0 - x) * (1.0 + x)), x); }

fn ey_pow_f32(x: f32, y: f32) -> f32 {
  if (y == 0.0 || x == 1.0 || (x == -1.0 && ey_is_infinite(y))) { return 1.0; }
  let is_whole = y == floor(y);
  if (x < 0.0 && ey_is_finite(x) && !is_whole) { return ey_nan(); }
  let size = ey_exp_f32(y * ey_log_f32(ey_abs_f32(x)));
  return select(size, ey_like(size, x), is_whole & (0.5 * y != floor(0.5 * y)));
}
fn ey_cbrt_f32(x: f32) -> f32 { return ey_like(ey_pow_f32(ey_abs_f32(x), 1.0 / 3.0), x); }

// The same fit as on CPUs.
fn ey_erf_f32(x: f32) -> f32 {
  let t = x * x;
  let above = 1.12837911 + t * (0.190406963 + t * (0.0527487919 + t * (0.00376563915 + t * (0.000284883427 + t * 2.05008632e-06))));
  let below = 1.0 + t * (0.502076507 + t * (0.114109315 + t * (0.0149692614 + t * (0.00116254133 + t * 3.80917409e-05))));
  return select(x * above / below, ey_like(1.0, x), abs(x) > 3.92);
}
// In the tail, by its continued fraction.
fn ey_erfc_f32(x: f32) -> f32 {
  if (ey_is_nan(x) || x <= 1.0) { return 1.0 - ey_erf_f32(x); }
  var fraction = x;
  for (var i = 48i; i > 0i; i--) { fraction = x + 0.5 * f32(i) / fraction; }
  return ey_exp_f32(-x * x) * 0.564189584 / fraction;
}

// ---- Narrow floats, whose formats are as in print/prelude/scalar.h ----

struct ey_format { fraction: u32, bias: i32, sign: i32, largest: i32, infinity: i32, nan: i32 }
const ey_f16 = ey_format(10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00);
const ey_bf16 = ey_format(7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0);
const ey_f8E5M2 = ey_format(2, 15, 0x80, 0x7B, 0x7C, 0x7E);
const ey_f8E4M3FN = ey_format(3, 7, 0x80, 0x7E, 0, 0x7F);
const ey_f8E5M2FNUZ = ey_format(2, 16, 0x80, 0x7F, 0, 0x80);
const ey_f8E4M3FNUZ = ey_format(3, 8, 0x80, 0x7F, 0, 0x80);
const ey_f8E4M3B11FNUZ = ey_format(3, 11, 0x80, 0x7F, 0, 0x80);
const ey_f8E4M3 = ey_format(3, 7, 0x80, 0x77, 0x78, 0x7C);
const ey_f8E3M4 = ey_format(4, 3, 0x80, 0x6F, 0x70, 0x78);
const ey_f6E2M3FN = ey_format(3, 1, 0x20, 0x1F, 0, 0);
const ey_f6E3M2FN = ey_format(2, 3, 0x20, 0x1F, 0, 0);
const ey_f4E2M1FN = ey_format(1, 1, 0x8, 0x7, 0, 0);

fn ey_decode(bits: i32, format: ey_format) -> f32 {
  if (format.bias == 127i) { return bitcast<f32>(bits << 16u); }
  let size = bits & (format.sign - 1i);
  var value = bitcast<f32>((size << (23u - format.fraction)) + ((127i - format.bias) << 23u));
  if ((size >> format.fraction) == 0i) { value = f32(size) * bitcast<f32>((128i - format.bias - i32(format.fraction)) << 23u); }
  if (size > format.largest || (format.nan != 0i && bits == format.nan)) {
    value = select(ey_nan(), ey_infinity(), (format.infinity != 0i) & (size == format.infinity));
  }
  return select(value, ey_neg_f32(value), (bits & format.sign) != 0i);
}

fn ey_encode(x: f32, format: ey_format) -> i32 {
  let sign = select(0i, format.sign, ey_is_negative(x));
  let bits = bitcast<i32>(ey_size_bits(x));
  let exponent = max(bits >> 23u, 1i) - 127i + format.bias;
  let significand = (bits & 0x7FFFFFi) | select(0i, 0x800000i, bits >= 0x800000i);
  let dropped = min(23u - format.fraction + u32(max(1i - exponent, 0i)), 30u);
  let rounded = (significand + (1i << (dropped - 1u)) - 1i + ((significand >> dropped) & 1i)) >> dropped;
  let size = (max(exponent - 1i, 0i) << format.fraction) + rounded;
  let overflowed = select(select(format.largest, format.nan, format.nan != 0i), format.infinity, format.infinity != 0i);
  let number = select(sign | select(size, overflowed, size > format.largest), 0i, (size == 0i) & (format.nan == format.sign));
  return select(number, select(sign ^ format.sign, sign | format.nan, format.nan != 0i), ey_is_nan(x));
}

fn ey_decode_exponent(bits: i32) -> f32 { return select(bitcast<f32>(select(0x400000i, bits << 23u, bits > 0i)), ey_nan(), bits == 0xFFi); }
fn ey_encode_exponent(x: f32) -> i32 { return select(0xFFi, min((bitcast<i32>(x) + 0x400000i) >> 23u, 0xFFi), (bitcast<i32>(x) > 0i) & !ey_is_nan(x)); }
