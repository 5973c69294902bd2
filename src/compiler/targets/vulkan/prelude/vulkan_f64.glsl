// The functions that GLSL lacks for f64, after vulkan_scalar.glsl. Each reduces its argument and sums
// a Taylor series. `precise` keeps the steps that carry a rounding error from being simplified away.
#define EY_PI 3.141592653589793lf
// The first part has 32 bits, so its product with an exponent is exact.
#define EY_LN2_HIGH 0.6931471803691238lf
#define EY_LN2_LOW 1.9082149292705877e-10lf

f64 ey_power_of_two(int exponent) { return packDouble2x32(uvec2(0u, uint(exponent + 1023) << 20)); }
// The upper 26 bits, of which two multiply exactly.
f64 ey_upper(f64 x) { return packDouble2x32(unpackDouble2x32(x) & uvec2(0xF8000000u, ~0u)); }

// exp(x + tail) is 2^twos * (1 + the result).
f64 ey_exp_parts(f64 x, f64 tail, out int twos) {
  twos = int(roundEven((x + tail) * 1.4426950408889634lf));
  precise f64 r = (x - f64(twos) * EY_LN2_HIGH) + (tail - f64(twos) * EY_LN2_LOW), sum = 1.0lf;
  for (int n = 14; n > 2; n--) sum = 1.0lf + r / f64(n) * sum;
  return r + 0.5lf * r * r * sum;
}
f64 ey_exp_of_sum(f64 x, f64 tail) {
  if (!(abs(x) < 800.0lf)) return isnan(x) ? x : x > 0.0lf ? f64(EY_INFINITY) : 0.0lf;
  int twos;
  precise f64 y = 1.0lf + ey_exp_parts(x, tail, twos);
  y = y * ey_power_of_two(twos / 2) * ey_power_of_two(twos - twos / 2);
  return y;
}
f64 ey_exp(f64 x) { return ey_exp_of_sum(x, 0.0lf); }
f64 ey_expm1(f64 x) {
  if (!(abs(x) < 40.0lf) || x == 0.0lf) return x == 0.0lf ? x : ey_exp(x) - 1.0lf;
  int twos;
  precise f64 y = ey_exp_parts(x, 0.0lf, twos);
  y = y * ey_power_of_two(twos) + (ey_power_of_two(twos) - 1.0lf);
  return y;
}

// A subnormal's magnitude times 2^1074. A device may flush it as a factor, so its bits are converted.
bool ey_is_subnormal(f64 x) { return (unpackDouble2x32(x).y & 0x7FF00000u) == 0u; }
f64 ey_magnified(f64 x) {
  uvec2 bits = unpackDouble2x32(x);
  return f64(bits.y & 0xFFFFFu) * 4294967296.0lf + f64(bits.x);
}

// For a finite, positive x. The logarithm is the result plus `tail`.
f64 ey_log_parts(f64 x, out f64 tail) {
  bool is_tiny = ey_is_subnormal(x);
  uvec2 bits = unpackDouble2x32(is_tiny ? ey_magnified(x) : x);
  int twos = int(bits.y - 0x3FE6A09Eu) >> 20;  // leaves a factor within sqrt(2) of 1
  precise f64 f = packDouble2x32(uvec2(bits.x, bits.y - (uint(twos) << 20))) - 1.0lf;
  precise f64 s = f / (2.0lf + f), sum = 0.0lf, count = f64(is_tiny ? twos - 1074 : twos);
  for (int n = 23; n > 1; n -= 2) sum = s * s * (2.0lf / f64(n) + sum);
  precise f64 whole = count * EY_LN2_HIGH, head = whole + f, square = 0.5lf * f * f;
  precise f64 rest = ((whole - head) + f) + ((s * (square + sum) + count * EY_LN2_LOW) - square);
  precise f64 total = head + rest, error = (head - total) + rest;
  tail = error;
  return total;
}
f64 ey_log(f64 x) {
  f64 tail;
  if (isnan(x) || isinf(x) || x <= 0.0lf) return x == 0.0lf ? f64(-EY_INFINITY) : x > 0.0lf ? x : f64(EY_NAN);
  return ey_log_parts(x, tail);
}
f64 ey_log1p(f64 x) {
  precise f64 sum = 1.0lf + x, lost = x - (sum - 1.0lf);
  return sum == 1.0lf ? x : sum > 0.0lf && !isinf(sum) ? ey_log(sum) + lost / sum : ey_log(sum);
}

// Small whole powers are products, so that they are exact where they can be.
f64 ey_positive_power(f64 x, f64 y) {
  if (y == floor(y) && y > 0.0lf && y < 64.0lf) {
    f64 product = 1.0lf;
    for (int bit = 5; bit >= 0; bit--) product *= (int(y) >> bit & 1) != 0 ? product * x : product;
    return product;
  }
  f64 tail, rough = y * ey_log(x);
  if (!(abs(rough) < 800.0lf) || x == 1.0lf) return ey_exp(rough);
  f64 head = ey_log_parts(x, tail), high = ey_upper(head), factor = ey_upper(y);
  precise f64 rest = (y - factor) * high + y * ((head - high) + tail);
  return ey_exp_of_sum(factor * high, rest);
}
f64 ey_pow(f64 x, f64 y) {
  if (y == 0.0lf || x == 1.0lf || (x == -1.0lf && isinf(y))) return 1.0lf;
  if (x < 0.0lf && !isinf(x) && y != floor(y)) return f64(EY_NAN);
  f64 size = ey_positive_power(abs(x), y);
  return y == floor(y) && 0.5lf * y != floor(0.5lf * y) ? ey_like(size, x) : size;
}
f64 ey_cbrt(f64 x) {
  if (x == 0.0lf || isinf(x)) return x;
  bool is_tiny = ey_is_subnormal(x);
  f64 size = is_tiny ? ey_magnified(x) : abs(x), root = ey_exp(ey_log(size) / 3.0lf);
  root += (size / (root * root) - root) / 3.0lf;
  return ey_like(is_tiny ? root * ey_power_of_two(-1074 / 3) : root, x);
}

f64 ey_tanh(f64 x) {
  f64 growth = ey_expm1(2.0lf * ey_min(abs(x), 20.0lf));
  return ey_like(growth / (growth + 2.0lf), x);
}
// exp(x) / 2, which is finite a little further than exp(x).
f64 ey_half_exp(f64 x) { return ey_exp_of_sum(x, -0.6931471805599453lf); }
f64 ey_sinh(f64 x) {
  f64 growth = ey_expm1(abs(x));
  return ey_like(abs(x) > 700.0lf ? ey_half_exp(abs(x)) : 0.5lf * (growth + growth / (growth + 1.0lf)), x);
}
f64 ey_cosh(f64 x) {
  f64 growth = ey_exp(abs(x));
  return abs(x) > 700.0lf ? ey_half_exp(abs(x)) : 0.5lf * (growth + 1.0lf / growth);
}
f64 ey_asinh(f64 x) {
  f64 size = abs(x);
  return ey_like(size > 1e9lf ? ey_log(size) + 0.6931471805599453lf : ey_log1p(size + x * x / (1.0lf + sqrt(1.0lf + x * x))), x);
}
f64 ey_acosh(f64 x) {
  if (x < 1.0lf) return f64(EY_NAN);
  return x > 1e9lf ? ey_log(x) + 0.6931471805599453lf : ey_log1p(x - 1.0lf + sqrt((x - 1.0lf) * (x + 1.0lf)));
}
f64 ey_atanh(f64 x) { return ey_like(0.5lf * ey_log1p(2.0lf * abs(x) / (1.0lf - abs(x))), x); }

// The bits of 2 / pi, after two words of zeros.
const uint ey_two_over_pi[40] = uint[](
    0x00000000u, 0x00000000u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u,
    0xFE5163ABu, 0xDEBBC561u, 0xB7246E3Au, 0x424DD2E0u, 0x06492EEAu, 0x09D1921Cu, 0xFE1DEB1Cu, 0xB129A73Eu,
    0xE88235F5u, 0x2EBB4484u, 0xE99C7026u, 0xB45F7E41u, 0x3991D639u, 0x835339F4u, 0x9C845F8Bu, 0xBDF9283Bu,
    0x1FF897FFu, 0xDE05980Fu, 0xEF2F118Bu, 0x5A0A6D1Fu, 0x6D367ECFu, 0x27CB09B7u, 0x4F463F66u, 0x9E5FEA2Du,
    0x7527BAC7u, 0xEBE5F17Bu, 0x3D0739F7u, 0x8A5292EAu, 0x6BFB5FB1u, 0x1F8D5D08u, 0x56033046u, 0xFC7B6BABu);

// For a finite x from 0 up: x = quarters * pi / 2 + the result, modulo whole turns. Earlier bits of
// 2 / pi than the 192 that are used would add only whole turns.
f64 ey_reduce_angle(f64 x, out uint quarters) {
  quarters = 0u;
  if (x < 0.78lf) return x;
  uvec2 bits = unpackDouble2x32(x);
  u64 low = u64(bits.x), high = u64((bits.y & 0xFFFFFu) | 0x100000u), carry = 0ul, upper = 0ul, lower = 0ul;
  int first = min(int(bits.y >> 20), 2046) - 1075 + 62;
  for (int i = 5; i >= 0; i--) {
    uvec2 words = uvec2(ey_two_over_pi[first / 32 + i + 1], ey_two_over_pi[first / 32 + i]);
    u64 digit = packUint2x32(words) << (first % 32) >> 32, sum = digit * low + (carry & 0xFFFFFFFFul);
    carry = (carry >> 32) + (sum >> 32) + digit * high;
    lower = lower >> 32 | upper << 32;
    upper = upper >> 32 | sum << 32;
  }
  quarters = uint((upper + (1ul << 61)) >> 62);
  f64 part = f64(i64(upper << 2 | lower >> 62)) + f64(lower << 2) * ey_power_of_two(-64);
  return part * ey_power_of_two(-65) * EY_PI;
}
// sin(r + quarters * pi / 2), for a reduced r.
f64 ey_sine_at(f64 r, uint quarters) {
  int is_sine = int(~quarters & 1u);
  f64 sum = 1.0lf;
  for (int n = 18; n > 2; n -= 2) sum = 1.0lf - r * r / f64((n + is_sine - 1) * (n + is_sine)) * sum;
  precise f64 y = is_sine != 0 ? r - r * (r * r / 6.0lf * sum) : 1.0lf - 0.5lf * r * r * sum;
  return (quarters & 2u) != 0u ? ey_negate(y) : y;
}
f64 ey_sin(f64 x) {
  uint quarters;
  f64 r = ey_reduce_angle(abs(x), quarters);
  return isnan(x) || isinf(x) ? f64(EY_NAN) : ey_sine_at(r, ey_is_negative(x) ? quarters + 2u : quarters);
}
f64 ey_cos(f64 x) {
  uint quarters;
  f64 r = ey_reduce_angle(abs(x), quarters);
  return isnan(x) || isinf(x) ? f64(EY_NAN) : ey_sine_at(r, quarters + 1u);
}
f64 ey_tan(f64 x) { return ey_sin(x) / ey_cos(x); }

// The angle is measured from that of the nearest quarter below.
const f64 ey_quarter_angles[5] =
    f64[](0.0lf, 0.24497866312686414lf, 0.4636476090008061lf, 0.6435011087932844lf, 0.7853981633974483lf);
f64 ey_atan2(f64 y, f64 x) {
  if (isnan(x) || isnan(y)) return f64(EY_NAN);
  f64 low = min(abs(x), abs(y)), high = max(abs(x), abs(y));
  f64 ratio = high == 0.0lf ? 0.0lf : low == high ? 1.0lf : low / high, near = floor(4.0lf * ratio) / 4.0lf;
  f64 rest = (ratio - near) / (1.0lf + ratio * near), sum = 0.0lf;
  for (int n = 27; n > 1; n -= 2) sum = rest * rest * (1.0lf / f64(n) - sum);
  f64 angle = ey_quarter_angles[clamp(int(4.0lf * near), 0, 4)] + (rest - rest * sum);
  if (abs(y) > abs(x)) angle = 0.5lf * EY_PI - angle;
  return ey_like(ey_is_negative(x) ? EY_PI - angle : angle, y);
}
f64 ey_atan(f64 x) { return ey_atan2(x, 1.0lf); }
f64 ey_asin(f64 x) { return ey_atan2(x, ey_sqrt((1.0lf - x) * (1.0lf + x))); }
f64 ey_acos(f64 x) { return ey_atan2(ey_sqrt((1.0lf - x) * (1.0lf + x)), x); }

// A series up to 1, and a continued fraction from there.
f64 ey_erf_near_zero(f64 x) {
  f64 sum = 0.0lf;
  for (int n = 20; n > 0; n--) sum = x * x / f64(n) * (1.0lf / f64(2 * n + 1) - sum);
  return ey_like(1.1283791670955126lf * (x - x * sum), x);
}
f64 ey_erf_tail(f64 x) {
  if (x > 28.0lf) return 0.0lf;
  f64 fraction = x, high = ey_upper(x);
  for (int n = 200; n > 0; n--) fraction = x + 0.5lf * f64(n) / fraction;
  return ey_exp_of_sum(-high * high, (high - x) * (high + x)) * 0.5641895835477563lf / fraction;
}
f64 ey_erf(f64 x) { return abs(x) < 1.0lf ? ey_erf_near_zero(x) : ey_like(1.0lf - ey_erf_tail(abs(x)), x); }
f64 ey_erfc(f64 x) {
  if (abs(x) < 1.0lf) return 1.0lf - ey_erf_near_zero(x);
  f64 tail = ey_erf_tail(abs(x));
  return x < 0.0lf ? 2.0lf - tail : tail;
}

// Stirling's series, once the argument has been raised past 16. The power is split, or it would
// overflow before the result does.
f64 ey_gamma_above_zero(f64 given) {
  f64 product = 1.0lf, x = given;
  for (int i = 1; i <= 16; i++)
    if (x < 16.0lf) { product *= x; x = given + f64(i); }
  f64 t = 1.0lf / (x * x), root = ey_pow(x, 0.5lf * x - 0.25lf);
  f64 series = 1.0lf / 1260.0lf - t * (1.0lf / 1680.0lf - t * (1.0lf / 1188.0lf - t * 691.0lf / 360360.0lf));
  series = (1.0lf / 12.0lf - t * (1.0lf / 360.0lf - t * series)) / x;
  precise f64 y = root * ey_exp_of_sum(-x, series) * 2.5066282746310007lf / product * root;
  return given > 172.0lf ? f64(EY_INFINITY) : given == floor(given) ? roundEven(y) : y;
}
f64 ey_tgamma(f64 x) {
  if (x == 0.0lf) return ey_like(f64(EY_INFINITY), x);
  f64 size = ey_gamma_above_zero(abs(x)), whole = roundEven(x);
  if (!(x < 0.0lf)) return size;
  f64 side = whole == 2.0lf * floor(0.5lf * whole) ? EY_PI : -EY_PI;
  return x == whole ? f64(EY_NAN) : side / (-x * ey_sin(EY_PI * (x - whole))) / size;
}
