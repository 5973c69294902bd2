// The functions of f64, over doubles.wgsl. Most reduce their argument and sum a Taylor series.

const ey_pi = vec2u(0x54442D18u, 0x400921FBu);
const ey_two_over_root_pi = vec2u(0x50429B6Du, 0x3FF20DD7u);
const ey_root_two_pi = vec2u(0x1FF62705u, 0x40040D93u);
const ey_log2_e = vec2u(0x652B82FEu, 0x3FF71547u);
// The first part has 32 bits, so its product with an exponent is exact.
const ey_ln2_high = vec2u(0xFEE00000u, 0x3FE62E42u);
const ey_ln2_low = vec2u(0x35793C76u, 0x3DEA39EFu);

fn ey_halved(x: vec2u) -> vec2u { return ey_mul_f64(x, ey_half); }
fn ey_squared(x: vec2u) -> vec2u { return ey_mul_f64(x, x); }
fn ey_plus_one(x: vec2u) -> vec2u { return ey_add_f64(x, ey_one); }
fn ey_from_one(x: vec2u) -> vec2u { return ey_sub_f64(ey_one, x); }
fn ey_over(x: vec2u, divisor: i32) -> vec2u { return ey_div_f64(x, ey_f64_from_i32(divisor)); }
// Whether |x| is at least 2^exponent, or x is NaN.
fn ey_reaches(x: vec2u, exponent: i32) -> bool { return i32(ey_abs_f64(x).y >> 20u) >= 1023i + exponent; }

// (exp(r) - 1) / r, for |r| up to 1/2.
fn ey_exp_series(r: vec2u) -> vec2u {
  var sum = ey_one;
  for (var n = 16i; n > 1i; n--) { sum = ey_plus_one(ey_mul_f64(ey_over(r, n), sum)); }
  return sum;
}
// exp(x) * 2^scale.
fn ey_scaled_exp(x: vec2u, scale: i32) -> vec2u {
  let twos = ey_round_even_f64(ey_mul_f64(x, ey_log2_e));
  let r = ey_sub_f64(ey_sub_f64(x, ey_mul_f64(twos, ey_ln2_high)), ey_mul_f64(twos, ey_ln2_low));
  let parts = ey_take_apart(ey_plus_one(ey_mul_f64(r, ey_exp_series(r))));
  let y = ey_put_together(parts.digits, parts.exponent + bitcast<i32>(ey_saturate_signed_f64(twos, 16i).x) + scale, ey_one);
  return select(y, select(select(ey_infinity_f64, vec2u(), ey_is_negative_f64(x)), x, ey_is_nan_f64(x)), ey_reaches(x, 10i));
}
fn ey_exp_f64(x: vec2u) -> vec2u { return ey_scaled_exp(x, 0i); }
fn ey_expm1_f64(x: vec2u) -> vec2u { return select(ey_mul_f64(x, ey_exp_series(x)), ey_sub_f64(ey_exp_f64(x), ey_one), ey_reaches(x, -1i)); }

fn ey_log_f64(x: vec2u) -> vec2u {
  if (ey_is_zero_f64(x)) { return ey_neg_f64(ey_infinity_f64); }
  if (!ey_is_finite_f64(x) || ey_is_negative_f64(x)) { return select(x, ey_nan_f64, ey_is_negative_f64(x)); }
  let parts = ey_take_apart(x);
  let shift = 62i + i32(parts.digits.y > 0x5A827999u);  // leaves a factor within sqrt(2) of 1
  let f = ey_sub_f64(ey_put_together(parts.digits, -shift, x), ey_one);
  let s = ey_div_f64(f, ey_add_f64(ey_two, f));
  let square = ey_squared(s);
  var sum = vec2u();
  for (var n = 23i; n > 1i; n -= 2i) { sum = ey_mul_f64(square, ey_add_f64(ey_over(ey_two, n), sum)); }
  let twos = ey_f64_from_i32(parts.exponent + shift);
  let rest = ey_sub_f64(ey_mul_f64(twos, ey_ln2_low), ey_mul_f64(s, ey_sub_f64(f, sum)));
  return ey_add_f64(ey_mul_f64(twos, ey_ln2_high), ey_add_f64(f, rest));
}
// The quotient makes up for what the sum lost.
fn ey_log1p_f64(x: vec2u) -> vec2u {
  let sum = ey_plus_one(x);
  let rough = ey_log_f64(sum);
  let corrected = ey_mul_f64(rough, ey_div_f64(x, ey_sub_f64(sum, ey_one)));
  return select(select(rough, corrected, ey_is_finite_f64(rough)), x, all(sum == ey_one));
}

// Small whole powers are products, so that they are exact where they can be.
fn ey_pow_f64(x: vec2u, y: vec2u) -> vec2u {
  let size = ey_abs_f64(x);
  if (ey_is_zero_f64(y) || all(x == ey_one) || (all(size == ey_one) && all(ey_abs_f64(y) == ey_infinity_f64))) { return ey_one; }
  let is_whole = ey_eq_f64(y, ey_trunc_f64(y));
  if (ey_lt_f64(x, vec2u()) && ey_is_finite_f64(x) && !is_whole) { return ey_nan_f64; }
  let count = ey_saturate_unsigned_f64(y, 7i).x;
  var power = ey_one;
  if (is_whole && count > 0u && count < 64u) {
    for (var bit = 32u; bit > 0u; bit /= 2u) { power = ey_mul_f64(power, select(power, ey_mul_f64(power, size), (count & bit) != 0u)); }
  } else {
    power = ey_exp_f64(ey_mul_f64(y, ey_log_f64(size)));
  }
  let half = ey_halved(y);
  return select(power, ey_like_f64(power, x), is_whole & !ey_eq_f64(half, ey_trunc_f64(half)));
}
fn ey_cbrt_f64(x: vec2u) -> vec2u {
  let root = ey_like_f64(ey_exp_f64(ey_over(ey_log_f64(ey_abs_f64(x)), 3i)), x);
  let refined = ey_add_f64(root, ey_over(ey_sub_f64(ey_div_f64(x, ey_squared(root)), root), 3i));
  return select(refined, x, ey_is_zero_f64(x) | !ey_is_finite_f64(x));
}

fn ey_tanh_f64(x: vec2u) -> vec2u {
  let decay = ey_expm1_f64(ey_neg_f64(ey_abs_f64(ey_add_f64(x, x))));
  return ey_like_f64(ey_div_f64(decay, ey_add_f64(decay, ey_two)), x);
}
fn ey_cosh_f64(x: vec2u) -> vec2u { return ey_add_f64(ey_scaled_exp(x, -1i), ey_scaled_exp(ey_neg_f64(x), -1i)); }
fn ey_sinh_f64(x: vec2u) -> vec2u { return ey_mul_f64(ey_tanh_f64(x), ey_cosh_f64(x)); }
// log(2 x) where x is so large that squaring it could overflow, and otherwise log(1 + near).
fn ey_inverse_hyperbolic(x: vec2u, near: vec2u) -> vec2u {
  let y = ey_log1p_f64(select(near, ey_sub_f64(x, ey_one), ey_reaches(x, 30i)));
  return select(y, ey_add_f64(ey_add_f64(y, ey_ln2_low), ey_ln2_high), ey_reaches(x, 30i));
}
fn ey_asinh_f64(x: vec2u) -> vec2u {
  let excess = ey_div_f64(ey_squared(x), ey_plus_one(ey_sqrt_f64(ey_plus_one(ey_squared(x)))));
  return ey_like_f64(ey_inverse_hyperbolic(ey_abs_f64(x), ey_add_f64(ey_abs_f64(x), excess)), x);
}
fn ey_acosh_f64(x: vec2u) -> vec2u {
  let above = ey_sub_f64(x, ey_one);
  let y = ey_inverse_hyperbolic(x, ey_add_f64(above, ey_sqrt_f64(ey_mul_f64(above, ey_plus_one(x)))));
  return select(y, ey_nan_f64, ey_lt_f64(x, ey_one));
}
fn ey_atanh_f64(x: vec2u) -> vec2u {
  let size = ey_abs_f64(x);
  return ey_like_f64(ey_halved(ey_log1p_f64(ey_div_f64(ey_add_f64(size, size), ey_from_one(size)))), x);
}

// The bits of 2 / pi, after two words of zeros.
const ey_two_over_pi = array<u32, 40>(
  0x00000000u, 0x00000000u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu, 0xDEBBC561u,
  0xB7246E3Au, 0x424DD2E0u, 0x06492EEAu, 0x09D1921Cu, 0xFE1DEB1Cu, 0xB129A73Eu, 0xE88235F5u, 0x2EBB4484u, 0xE99C7026u, 0xB45F7E41u,
  0x3991D639u, 0x835339F4u, 0x9C845F8Bu, 0xBDF9283Bu, 0x1FF897FFu, 0xDE05980Fu, 0xEF2F118Bu, 0x5A0A6D1Fu, 0x6D367ECFu, 0x27CB09B7u,
  0x4F463F66u, 0x9E5FEA2Du, 0x7527BAC7u, 0xEBE5F17Bu, 0x3D0739F7u, 0x8A5292EAu, 0x6BFB5FB1u, 0x1F8D5D08u, 0x56033046u, 0xFC7B6BABu);
// sin(|x| + added_quarters * pi / 2). x times 192 bits of 2 / pi gives the quadrant and the place
// within it, since earlier bits would add only whole turns.
fn ey_sine_f64(x: vec2u, added_quarters: u32) -> vec2u {
  let first = u32(clamp(i32(ey_abs_f64(x).y >> 20u), 1022i, 2046i) - 1013i);
  var product = vec4u();
  var carry = vec2u();
  for (var i = first / 32u + 6u; i > first / 32u; i--) {
    let digit = ey_shl_64(vec2u(ey_two_over_pi[i], ey_two_over_pi[i - 1u]), vec2u(first % 32u, 0u)).y;
    let sum = ey_add_64(ey_mul_wide(digit, x.x), vec2u(carry.x, 0u));
    carry = ey_add_64(ey_add_64(vec2u(carry.y, 0u), vec2u(sum.y, 0u)), ey_mul_wide(digit, (x.y & 0xFFFFFu) | 0x100000u));
    product = vec4u(product.yzw, sum.x);
  }
  let place = (product << vec4u(2u)) | (vec4u(0u, product.xyz) >> vec4u(30u));
  let turns = ey_add_f64(ey_put_together(ey_abs_i64(place.zw), -65i, place.zw), ey_put_together(place.xy, -129i, ey_one));
  let r = select(ey_abs_f64(x), ey_mul_f64(turns, ey_pi), ey_reaches(x, -1i));
  let quarters = added_quarters + select(0u, (product.w + 0x20000000u) >> 30u, ey_reaches(x, -1i));
  let is_sine = i32(~quarters & 1u);
  var y = ey_one;
  for (var n = 18i + is_sine; n > 1i; n -= 2i) { y = ey_from_one(ey_mul_f64(ey_over(ey_squared(r), n * (n - 1i)), y)); }
  y = select(y, ey_mul_f64(r, y), is_sine != 0i);
  return select(ey_nan_f64, select(y, ey_neg_f64(y), (quarters & 2u) != 0u), ey_is_finite_f64(x));
}
fn ey_sin_f64(x: vec2u) -> vec2u { return ey_sine_f64(x, 2u * (x.y >> 31u)); }
fn ey_cos_f64(x: vec2u) -> vec2u { return ey_sine_f64(x, 1u); }
fn ey_tan_f64(x: vec2u) -> vec2u { return ey_div_f64(ey_sin_f64(x), ey_cos_f64(x)); }

// Euler's series, whose terms shrink by at least half for a ratio up to 1.
fn ey_atan2_f64(y: vec2u, x: vec2u) -> vec2u {
  let low = ey_min_u64(ey_abs_f64(x), ey_abs_f64(y));
  let high = ey_max_u64(ey_abs_f64(x), ey_abs_f64(y));
  let ratio = select(select(ey_div_f64(low, high), ey_one, all(low == high)), vec2u(), ey_is_zero_f64(high));
  let first = ey_div_f64(ratio, ey_plus_one(ey_squared(ratio)));
  let factor = ey_mul_f64(ratio, first);
  var sum = ey_one;
  for (var n = 109i; n > 1i; n -= 2i) { let term = ey_mul_f64(factor, sum); sum = ey_plus_one(ey_sub_f64(term, ey_over(term, n))); }
  var angle = ey_mul_f64(first, sum);
  angle = select(angle, ey_sub_f64(ey_halved(ey_pi), angle), ey_lt_u64(ey_abs_f64(x), ey_abs_f64(y)));
  angle = select(angle, ey_sub_f64(ey_pi, angle), ey_is_negative_f64(x));
  return select(ey_nan_f64, ey_like_f64(angle, y), ey_are_numbers(x, y));
}
fn ey_other_side(x: vec2u) -> vec2u { return ey_sqrt_f64(ey_mul_f64(ey_from_one(x), ey_plus_one(x))); }
fn ey_atan_f64(x: vec2u) -> vec2u { return ey_atan2_f64(x, ey_one); }
fn ey_asin_f64(x: vec2u) -> vec2u { return ey_atan2_f64(x, ey_other_side(x)); }
fn ey_acos_f64(x: vec2u) -> vec2u { return ey_atan2_f64(ey_other_side(x), x); }

// erf(|x|) by a series if |x| is below 1, and otherwise erfc(|x|) by its continued fraction.
fn ey_error_function(x: vec2u) -> vec2u {
  let size = ey_abs_f64(x);
  let square = ey_squared(x);
  var y = size;
  if (ey_reaches(x, 0i)) {
    for (var n = 200i; n > 0i; n--) { y = ey_add_f64(size, ey_div_f64(ey_halved(ey_f64_from_i32(n)), y)); }
    y = ey_div_f64(ey_half, y);
  } else {
    for (var n = 41i; n > 1i; n -= 2i) { y = ey_add_f64(size, ey_over(ey_mul_f64(ey_add_f64(square, square), y), n)); }
  }
  return ey_mul_f64(ey_mul_f64(y, ey_two_over_root_pi), ey_exp_f64(ey_neg_f64(square)));
}
fn ey_erf_f64(x: vec2u) -> vec2u { let y = ey_error_function(x); return ey_like_f64(select(y, ey_from_one(y), ey_reaches(x, 0i)), x); }
fn ey_erfc_f64(x: vec2u) -> vec2u {
  let y = ey_error_function(x);
  return select(ey_from_one(ey_like_f64(y, x)), select(y, ey_sub_f64(ey_two, y), ey_is_negative_f64(x)), ey_reaches(x, 0i));
}

// The coefficients of Stirling's series, as fractions.
const ey_stirling = array(vec2i(1, 12), vec2i(-1, 360), vec2i(1, 1260), vec2i(-1, 1680), vec2i(1, 1188), vec2i(-691, 360360));
// The argument is first raised past 16. The power is split, or it would overflow before the result.
fn ey_gamma_above_zero(given: vec2u) -> vec2u {
  var product = ey_one;
  var x = given;
  for (var n = 1i; !ey_reaches(x, 4i); n++) { product = ey_mul_f64(product, x); x = ey_add_f64(given, ey_f64_from_i32(n)); }
  var series = vec2u();
  for (var n = 5i; n >= 0i; n--) { series = ey_add_f64(ey_over(ey_f64_from_i32(ey_stirling[n].x), ey_stirling[n].y), ey_div_f64(series, ey_squared(x))); }
  let root = ey_exp_f64(ey_halved(ey_sub_f64(ey_mul_f64(ey_sub_f64(x, ey_half), ey_log_f64(x)), ey_sub_f64(x, ey_div_f64(series, x)))));
  let y = ey_mul_f64(ey_div_f64(ey_mul_f64(root, ey_root_two_pi), product), root);
  return select(select(y, ey_round_even_f64(y), all(given == ey_trunc_f64(given))), given, !ey_is_finite_f64(given));
}
fn ey_tgamma_f64(x: vec2u) -> vec2u {
  let size = ey_gamma_above_zero(ey_abs_f64(x));
  if (!ey_lt_f64(x, vec2u())) { return ey_like_f64(size, x); }
  let whole = ey_round_even_f64(x);
  let side = select(ey_pi, ey_neg_f64(ey_pi), all(ey_halved(whole) == ey_trunc_f64(ey_halved(whole))));
  let sine = ey_sin_f64(ey_mul_f64(ey_pi, ey_sub_f64(x, whole)));
  return select(ey_div_f64(ey_div_f64(side, ey_mul_f64(x, sine)), size), ey_nan_f64, all(x == whole));
}
