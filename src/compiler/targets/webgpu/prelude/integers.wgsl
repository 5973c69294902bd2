// The integer operations of format/scalar_ops.def that are no plain operator in WGSL.

fn ey_neg_i32(x: i32) -> i32 { return 0i - x; }
fn ey_neg_u32(x: u32) -> u32 { return 0u - x; }
fn ey_abs_i32(x: i32) -> i32 { return abs(x); }
fn ey_abs_u32(x: u32) -> u32 { return x; }
// WGSL itself gives x where a quotient is undefined, which is right for the least i32 over -1.
fn ey_div_i32(x: i32, y: i32) -> i32 { return select(x / y, -1i, y == 0i); }
fn ey_div_u32(x: u32, y: u32) -> u32 { return select(x / y, ~0u, y == 0u); }
fn ey_rem_i32(x: i32, y: i32) -> i32 { return x - x / y * y; }
fn ey_rem_u32(x: u32, y: u32) -> u32 { return x - x / y * y; }
fn ey_shl_u32(x: u32, y: u32) -> u32 { return select(0u, x << (y & 31u), y < 32u); }
fn ey_shr_u32(x: u32, y: u32) -> u32 { return select(0u, x >> (y & 31u), y < 32u); }
fn ey_shl_i32(x: i32, y: i32) -> i32 { return bitcast<i32>(ey_shl_u32(bitcast<u32>(x), bitcast<u32>(y))); }
fn ey_shr_i32(x: i32, y: i32) -> i32 { return x >> min(bitcast<u32>(y), 31u); }
fn ey_popcount_32(x: u32, width: u32) -> u32 { return countOneBits(x << (32u - width)); }
fn ey_clz_32(x: u32, width: u32) -> u32 { return min(countLeadingZeros(x << (32u - width)), width); }

// ---- 64 bits, as two words with the low one first ----
//
// An address needs only the low word, so the device's compiler drops most work on the high one.

fn ey_extend_sign(x: i32) -> vec2u { return vec2u(bitcast<u32>(x), bitcast<u32>(x >> 31u)); }
fn ey_sign_64(x: vec2u) -> vec2u { return vec2u(0u - (x.y >> 31u)); }
// The word that holds an element, where 2^shift of them fill one.
fn ey_word_of(element: vec2u, shift: u32) -> u32 { return (element.x >> shift) | (element.y << (32u - shift)); }

fn ey_lt_u64(x: vec2u, y: vec2u) -> bool { return select(x.y < y.y, x.x < y.x, x.y == y.y); }
fn ey_lt_i64(x: vec2u, y: vec2u) -> bool { return select(bitcast<i32>(x.y) < bitcast<i32>(y.y), x.x < y.x, x.y == y.y); }
fn ey_le_u64(x: vec2u, y: vec2u) -> bool { return !ey_lt_u64(y, x); }
fn ey_le_i64(x: vec2u, y: vec2u) -> bool { return !ey_lt_i64(y, x); }
fn ey_min_u64(x: vec2u, y: vec2u) -> vec2u { return select(y, x, ey_lt_u64(x, y)); }
fn ey_min_i64(x: vec2u, y: vec2u) -> vec2u { return select(y, x, ey_lt_i64(x, y)); }
fn ey_max_u64(x: vec2u, y: vec2u) -> vec2u { return select(x, y, ey_lt_u64(x, y)); }
fn ey_max_i64(x: vec2u, y: vec2u) -> vec2u { return select(x, y, ey_lt_i64(x, y)); }

fn ey_add_64(x: vec2u, y: vec2u) -> vec2u { let low = x.x + y.x; return vec2u(low, x.y + y.y + u32(low < y.x)); }
fn ey_sub_64(x: vec2u, y: vec2u) -> vec2u { return vec2u(x.x - y.x, x.y - y.y - u32(x.x < y.x)); }
fn ey_neg_64(x: vec2u) -> vec2u { return ey_sub_64(vec2u(), x); }
// Negates x if `sign` is all ones.
fn ey_with_sign(x: vec2u, sign: vec2u) -> vec2u { return ey_sub_64(x ^ sign, sign); }
fn ey_abs_i64(x: vec2u) -> vec2u { return ey_with_sign(x, ey_sign_64(x)); }
fn ey_abs_u64(x: vec2u) -> vec2u { return x; }

// The high word of a product, from halves of 16 bits. No partial sum overflows.
fn ey_mul_high(x: u32, y: u32) -> u32 {
  let first = (x >> 16u) * (y & 0xFFFFu) + (((x & 0xFFFFu) * (y & 0xFFFFu)) >> 16u);
  let second = (x & 0xFFFFu) * (y >> 16u) + (first & 0xFFFFu);
  return (x >> 16u) * (y >> 16u) + (first >> 16u) + (second >> 16u);
}
fn ey_mul_64(x: vec2u, y: vec2u) -> vec2u { return vec2u(x.x * y.x, ey_mul_high(x.x, y.x) + x.x * y.y + x.y * y.x); }

// A count of 32 or more gives zero, and so does one that has wrapped below zero.
fn ey_shl_64(x: vec2u, count: vec2u) -> vec2u {
  let n = select(64u, min(count.x, 64u), count.y == 0u);
  return vec2u(ey_shl_u32(x.x, n), ey_shl_u32(x.y, n) | ey_shr_u32(x.x, 32u - n) | ey_shl_u32(x.x, n - 32u));
}
fn ey_shr_u64(x: vec2u, count: vec2u) -> vec2u {
  let n = select(64u, min(count.x, 64u), count.y == 0u);
  return vec2u(ey_shr_u32(x.x, n) | ey_shl_u32(x.y, 32u - n) | ey_shr_u32(x.y, n - 32u), ey_shr_u32(x.y, n));
}
fn ey_shr_i64(x: vec2u, count: vec2u) -> vec2u { return ey_shr_u64(x ^ ey_sign_64(x), count) ^ ey_sign_64(x); }

fn ey_popcount_64(x: vec2u) -> vec2u { return vec2u(countOneBits(x.x) + countOneBits(x.y), 0u); }
fn ey_clz_64(x: vec2u) -> vec2u { return vec2u(select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u), 0u); }

// Indices nearly always fit in a word. Otherwise it is long division, in which x shifts into the
// remainder as the quotient shifts into x. Dividing by zero sets every bit.
fn ey_div_u64(x: vec2u, y: vec2u) -> vec2u {
  if ((x.y | y.y) == 0u && y.x != 0u) { return vec2u(x.x / y.x, 0u); }
  var quotient = x;
  var rest = vec2u();
  for (var i = 0u; i < 64u; i++) {
    let overflows = (rest.y >> 31u) != 0u;
    rest = (rest << vec2u(1u)) | (vec2u(quotient.y, rest.x) >> vec2u(31u));
    let fits = overflows | !ey_lt_u64(rest, y);
    rest = select(rest, ey_sub_64(rest, y), fits);
    quotient = (quotient << vec2u(1u)) | vec2u(u32(fits), quotient.x >> 31u);
  }
  return quotient;
}
fn ey_div_i64(x: vec2u, y: vec2u) -> vec2u {
  let size = ey_div_u64(ey_abs_i64(x), ey_abs_i64(y));
  return select(ey_with_sign(size, ey_sign_64(x ^ y)), size, all(y == vec2u()));
}
fn ey_rem_u64(x: vec2u, y: vec2u) -> vec2u { return ey_sub_64(x, ey_mul_64(ey_div_u64(x, y), y)); }
fn ey_rem_i64(x: vec2u, y: vec2u) -> vec2u { return ey_sub_64(x, ey_mul_64(ey_div_i64(x, y), y)); }
