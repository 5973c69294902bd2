// The main function of the kernel that faults unless lanes hold what vulkan_fragments.glsl assumes.
// Every element of A and B is a different small whole number, so their product is exact.
f32 ey_a(uint row, uint k) { return f32(row * 16u + k); }
f32 ey_b(uint column, uint k) { return f32((column * 16u + k) * 37u % 131u); }
u32 ey_a_word(uint row, uint k) { return ey_pair(ey_a(row, k), ey_a(row, k + 1u)); }
u32 ey_b_word(uint column, uint k) { return ey_pair(ey_b(column, k), ey_b(column, k + 1u)); }

f32 ey_product(uint row, uint column) {
  f32 sum = 0.0;
  for (uint k = 0u; k < 16u; k++) sum += ey_a(row, k) * ey_b(column, k);
  return sum;
}

void main() {
  uint thread = gl_LocalInvocationID.x, row = thread % 32u / 4u, k = thread % 4u * 2u;
  // A's lines, and beside them those of its transpose.
  uint line = thread / 8u, first = thread % 8u * 2u;
  ey_put32(line * 144u + first * 2u, ey_a_word(line, first));
  ey_put32(line * 144u + first * 2u + 32u, ey_pair(ey_a(first, line), ey_a(first + 1u, line)));
  barrier();
  uvec4 a = uvec4(ey_a_word(row, k), ey_a_word(row + 8u, k), ey_a_word(row, k + 8u), ey_a_word(row + 8u, k + 8u));
  uvec4 loaded = ey_load_matrices(0u), transposed = ey_load_transposed(32u);
  vec4 c = vec4(1.0, 2.0, 3.0, 4.0);
  vec4 expected = c + vec4(ey_product(row, k), ey_product(row, k + 1u), ey_product(row + 8u, k), ey_product(row + 8u, k + 1u));
  ey_mma(c.x, c.y, c.z, c.w, a.x, a.y, a.z, a.w, ey_b_word(row, k), ey_b_word(row, k + 8u));
  uint neighbour = ey_shuffle(thread, 21u);
  if (loaded != a || transposed != a || c != expected || neighbour != (thread ^ 21u)) ey_fault(0u);
}
