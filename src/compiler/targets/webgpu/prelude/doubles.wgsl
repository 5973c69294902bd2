// f64 in integers, since WGSL has none and importers use it where an operator asks for exactness.
// Arithmetic rounds to nearest, as IEEE 754 says. A value is its bits, as in integers.wgsl.

const ey_nan_f64 = vec2u(0u, 0x7FF80000u);
const ey_infinity_f64 = vec2u(0u, 0x7FF00000u);
const ey_half = vec2u(0x0u, 0x3FE00000u);
const ey_one = vec2u(0x0u, 0x3FF00000u);
const ey_two = vec2u(0x0u, 0x40000000u);
const ey_two_to_52 = vec2u(0x0u, 0x43300000u);

fn ey_abs_f64(x: vec2u) -> vec2u { return vec2u(x.x, x.y & 0x7FFFFFFFu); }
fn ey_neg_f64(x: vec2u) -> vec2u { return vec2u(x.x, x.y ^ 0x80000000u); }
fn ey_like_f64(x: vec2u, model: vec2u) -> vec2u { return ey_abs_f64(x) | vec2u(0u, model.y & 0x80000000u); }
fn ey_is_negative_f64(x: vec2u) -> bool { return x.y >= 0x80000000u; }
fn ey_is_zero_f64(x: vec2u) -> bool { return all(ey_abs_f64(x) == vec2u()); }
fn ey_is_finite_f64(x: vec2u) -> bool { return ey_abs_f64(x).y < ey_infinity_f64.y; }
fn ey_is_nan_f64(x: vec2u) -> bool { return ey_lt_u64(ey_infinity_f64, ey_abs_f64(x)); }
fn ey_are_numbers(x: vec2u, y: vec2u) -> bool { return !ey_is_nan_f64(x) & !ey_is_nan_f64(y); }

// An integer that rises with x, and is 0 for both zeros.
fn ey_rank(x: vec2u) -> vec2u { return ey_with_sign(ey_abs_f64(x), ey_sign_64(x)); }
fn ey_eq_f64(x: vec2u, y: vec2u) -> bool { return ey_are_numbers(x, y) & all(ey_rank(x) == ey_rank(y)); }
fn ey_lt_f64(x: vec2u, y: vec2u) -> bool { return ey_are_numbers(x, y) & ey_lt_i64(ey_rank(x), ey_rank(y)); }
fn ey_le_f64(x: vec2u, y: vec2u) -> bool { return ey_are_numbers(x, y) & ey_le_i64(ey_rank(x), ey_rank(y)); }
fn ey_min_f64(x: vec2u, y: vec2u) -> vec2u { return select(y, x, ey_is_nan_f64(x) | ey_lt_f64(x, y) | (ey_eq_f64(x, y) & ey_is_negative_f64(x))); }
fn ey_max_f64(x: vec2u, y: vec2u) -> vec2u { return select(y, x, ey_is_nan_f64(x) | ey_lt_f64(y, x) | (ey_eq_f64(x, y) & ey_is_negative_f64(y))); }

// ---- Taking apart and rounding ----

// The size `digits` * 2^exponent. If digits were dropped, the last one that is kept is set.
struct ey_parts { digits: vec2u, exponent: i32 }
fn ey_count(count: i32) -> vec2u { return vec2u(bitcast<u32>(count), 0u); }
fn ey_drop_digits(digits: vec2u, count: i32) -> vec2u {
  let kept = ey_shr_u64(digits, ey_count(count));
  return kept | vec2u(u32(any(ey_shl_64(kept, ey_count(count)) != digits)), 0u);
}
// Moves the first digit to bit 62.
fn ey_normalise(digits: vec2u, exponent: i32) -> ey_parts {
  let shift = i32(ey_clz_64(digits).x) - 1i;
  return ey_parts(ey_shl_64(digits, ey_count(shift)), exponent - shift);
}
fn ey_take_apart(x: vec2u) -> ey_parts {
  let field = i32(ey_abs_f64(x).y >> 20u);
  return ey_normalise(vec2u(x.x, (x.y & 0xFFFFFu) | select(0u, 0x100000u, field > 0i)), max(field, 1i) - 1075i);
}
// The bits of the nearest positive float of a format.
fn ey_round(parts: ey_parts, fraction: i32, bias: i32) -> vec2u {
  let zeros = ey_clz_64(parts.digits);
  let field = min(parts.exponent + 63i - i32(zeros.x) + bias, 2i * bias + 1i);
  let guarded = ey_drop_digits(ey_shl_64(parts.digits, zeros), 61i - fraction + max(1i - field, 0i));
  let rounded = ey_shr_u64(ey_add_64(guarded, vec2u(1u + ((guarded.x >> 2u) & 1u), 0u)), ey_count(2i));
  let bits = ey_add_64(ey_shl_64(ey_count(max(field - 1i, 0i)), ey_count(fraction)), rounded);
  return select(ey_min_u64(bits, ey_shl_64(ey_count(2i * bias + 1i), ey_count(fraction))), vec2u(), zeros.x == 64u);
}
fn ey_put_together(digits: vec2u, exponent: i32, sign: vec2u) -> vec2u { return ey_like_f64(ey_round(ey_parts(digits, exponent), 52i, 1023i), sign); }

// ---- Conversions ----

fn ey_f64_from_u64(x: vec2u) -> vec2u { return ey_put_together(x, 0i, vec2u()); }
fn ey_f64_from_i64(x: vec2u) -> vec2u { return ey_put_together(ey_abs_i64(x), 0i, x); }
fn ey_f64_from_i32(x: i32) -> vec2u { return ey_f64_from_i64(ey_extend_sign(x)); }
fn ey_f64_from_f32(x: f32) -> vec2u {
  let sign = vec2u(0u, bitcast<u32>(x));
  let field = i32(ey_size_bits(x) >> 23u);
  let digits = vec2u((sign.y & 0x7FFFFFu) | select(0u, 0x800000u, field > 0i), 0u);
  let special = ey_like_f64(select(ey_infinity_f64, ey_nan_f64, ey_is_nan(x)), sign);
  return select(special, ey_put_together(digits, max(field, 1i) - 150i, sign), ey_is_finite(x));
}
fn ey_f32_from_f64(x: vec2u) -> f32 {
  return bitcast<f32>(select(ey_round(ey_take_apart(x), 23i, 127i).x, 0x7FC00000u, ey_is_nan_f64(x)) | (x.y & 0x80000000u));
}
// Of the two nearest f32 values the odd one, so that rounding again to a narrow float is harmless.
fn ey_odd_f32_from_f64(x: vec2u) -> f32 {
  let nearest = ey_f32_from_f64(x);
  let size = ey_abs_f64(ey_f64_from_f32(nearest));
  let below = bitcast<u32>(nearest) - u32(ey_lt_f64(ey_abs_f64(x), size));
  return bitcast<f32>(below | u32(!ey_eq_f64(size, ey_abs_f64(x))));
}
// The whole part of |x|, or `most` if that is less. A NaN gives 0.
fn ey_whole_part_f64(x: vec2u, most: vec2u) -> vec2u {
  let parts = ey_take_apart(x);
  let whole = ey_shl_64(parts.digits, ey_count(parts.exponent)) | ey_shr_u64(parts.digits, ey_count(-parts.exponent));
  return select(select(ey_min_u64(whole, most), most, parts.exponent > 1i), vec2u(), ey_is_nan_f64(x));
}
fn ey_saturate_unsigned_f64(x: vec2u, width: i32) -> vec2u {
  return select(ey_whole_part_f64(x, ey_shr_u64(~vec2u(), ey_count(64i - width))), vec2u(), ey_is_negative_f64(x));
}
fn ey_saturate_signed_f64(x: vec2u, width: i32) -> vec2u {
  let most = ey_sub_64(ey_shr_u64(~vec2u(), ey_count(65i - width)), ey_sign_64(x));
  return ey_with_sign(ey_whole_part_f64(x, most), ey_sign_64(x));
}

// ---- Arithmetic ----

fn ey_add_f64(x: vec2u, y: vec2u) -> vec2u {
  let is_swapped = ey_lt_u64(ey_abs_f64(x), ey_abs_f64(y));
  let larger = select(x, y, is_swapped);
  let big = ey_take_apart(larger);
  let small = ey_take_apart(select(y, x, is_swapped));
  let aligned = ey_drop_digits(small.digits, big.exponent - small.exponent);
  let digits = ey_add_64(big.digits, ey_with_sign(aligned, ey_sign_64(x ^ y)));
  let cancels = all(x == ey_neg_f64(y));
  let sum = select(ey_put_together(digits, big.exponent, larger), vec2u(), cancels);
  return select(select(larger, ey_nan_f64, cancels), sum, ey_is_finite_f64(larger));
}
fn ey_sub_f64(x: vec2u, y: vec2u) -> vec2u { return ey_add_f64(x, ey_neg_f64(y)); }

fn ey_mul_wide(x: u32, y: u32) -> vec2u { return vec2u(x * y, ey_mul_high(x, y)); }
fn ey_mul_f64(x: vec2u, y: vec2u) -> vec2u {
  let a = ey_take_apart(x);
  let b = ey_take_apart(y);
  let low = ey_mul_wide(a.digits.x, b.digits.x);
  let middle = ey_add_64(ey_add_64(ey_mul_wide(a.digits.x, b.digits.y), ey_mul_wide(a.digits.y, b.digits.x)), vec2u(low.y, 0u));
  let high = ey_add_64(ey_mul_wide(a.digits.y, b.digits.y), vec2u(middle.y, 0u));
  let product = ey_put_together(high | vec2u(u32((low.x | middle.x) != 0u), 0u), a.exponent + b.exponent + 64i, x ^ y);
  let is_infinite = ey_are_numbers(x, y) & !ey_is_zero_f64(x) & !ey_is_zero_f64(y);
  return select(select(ey_nan_f64, ey_like_f64(ey_infinity_f64, x ^ y), is_infinite), product, ey_is_finite_f64(x) & ey_is_finite_f64(y));
}

fn ey_twice(x: vec2u) -> vec2u { return ey_add_64(x, x); }
// Long division. Gives the last 64 bits of the quotient, and twice the remainder.
fn ey_divide_digits(x: vec2u, y: vec2u, steps: i32) -> vec4u {
  var quotient = vec2u();
  var rest = x;
  for (var i = 0i; i < steps; i++) {
    let fits = ey_le_u64(y, rest);
    quotient = ey_twice(quotient) | vec2u(u32(fits), 0u);
    rest = ey_twice(select(rest, ey_sub_64(rest, y), fits));
  }
  return vec4u(quotient, rest);
}
fn ey_div_f64(x: vec2u, y: vec2u) -> vec2u {
  let a = ey_take_apart(x);
  let b = ey_take_apart(y);
  let both = ey_divide_digits(a.digits, b.digits, 58i);
  var size = ey_put_together(both.xy | vec2u(u32(any(both.zw != vec2u())), 0u), a.exponent - b.exponent - 57i, x);
  let is_huge = !ey_is_finite_f64(x) | ey_is_zero_f64(y);
  let is_tiny = !ey_is_finite_f64(y) | ey_is_zero_f64(x);
  size = select(select(size, vec2u(), is_tiny), ey_infinity_f64, is_huge);
  return select(ey_like_f64(size, x ^ y), ey_nan_f64, (is_huge & is_tiny) | !ey_are_numbers(x, y));
}
fn ey_rem_f64(x: vec2u, y: vec2u) -> vec2u {
  if (!ey_is_finite_f64(x) || ey_is_nan_f64(y) || ey_is_zero_f64(y)) { return ey_nan_f64; }
  if (ey_lt_u64(ey_abs_f64(x), ey_abs_f64(y))) { return x; }
  let a = ey_take_apart(x);
  let b = ey_take_apart(y);
  return ey_put_together(ey_divide_digits(a.digits, b.digits, a.exponent - b.exponent + 1i).zw, b.exponent - 1i, x);
}

// Each step brings down two digits of x, and finds one of the root.
fn ey_sqrt_f64(x: vec2u) -> vec2u {
  let parts = ey_take_apart(x);
  var digits = ey_shl_64(parts.digits, ey_count(parts.exponent & 1i));
  var root = vec2u();
  var rest = vec2u();
  for (var i = 0i; i < 58i; i++) {
    rest = ey_twice(ey_twice(rest)) | vec2u(digits.y >> 30u, 0u);
    digits = ey_twice(ey_twice(digits));
    let trial = ey_twice(ey_twice(root)) | vec2u(1u, 0u);
    let fits = ey_le_u64(trial, rest);
    rest = select(rest, ey_sub_64(rest, trial), fits);
    root = ey_twice(root) | vec2u(u32(fits), 0u);
  }
  let size = ey_put_together(root | vec2u(u32(any(rest != vec2u())), 0u), (parts.exponent >> 1u) - 26i, x);
  return select(select(x, size, ey_is_finite_f64(x)), ey_nan_f64, ey_lt_f64(x, vec2u()));
}

fn ey_trunc_f64(x: vec2u) -> vec2u {
  let fraction = ey_count(max(1075i - i32(ey_abs_f64(x).y >> 20u), 0i));
  return ey_like_f64(select(ey_shl_64(ey_shr_u64(x, fraction), fraction), vec2u(), fraction.x > 52u), x);
}
fn ey_floor_f64(x: vec2u) -> vec2u { let whole = ey_trunc_f64(x); return select(whole, ey_sub_f64(whole, ey_one), ey_lt_f64(x, whole)); }
fn ey_ceil_f64(x: vec2u) -> vec2u { return ey_neg_f64(ey_floor_f64(ey_neg_f64(x))); }
fn ey_round_even_f64(x: vec2u) -> vec2u {
  let rounded = ey_sub_f64(ey_add_f64(ey_abs_f64(x), ey_two_to_52), ey_two_to_52);
  return select(x, ey_like_f64(rounded, x), ey_lt_f64(ey_abs_f64(x), ey_two_to_52));
}
