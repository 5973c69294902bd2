// Cooperative matrices as the fragments of `mma.m16n8k16`, which lanes fill and read themselves.
// Vulkan does not say which lane holds which element, so vulkan_fragment_test.glsl checks that.
#define EY_A coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define EY_B coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define EY_C coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>
layout(constant_id = 4) const uint EY_SWAPS_WORDS = 0u;
#define EY_SET_WORD(matrix, number, word) \
  matrix[2 * number] = unpackFloat2x16(word).x; matrix[2 * number + 1] = unpackFloat2x16(word).y
#define EY_WORD(matrix, number) packFloat2x16(f16vec2(matrix[2 * number], matrix[2 * number + 1]))

void ey_mma(inout f32 c0, inout f32 c1, inout f32 c2, inout f32 c3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  EY_A a;
  EY_B b;
  EY_C c;
  EY_SET_WORD(a, 0, a0); EY_SET_WORD(a, 3, a3);
  EY_SET_WORD(a, 1, EY_SWAPS_WORDS != 0u ? a2 : a1); EY_SET_WORD(a, 2, EY_SWAPS_WORDS != 0u ? a1 : a2);
  EY_SET_WORD(b, 0, b0); EY_SET_WORD(b, 1, b1);
  c[0] = c0; c[1] = c1; c[2] = c2; c[3] = c3;
  c = coopMatMulAdd(a, b, c);
  c0 = c[0]; c1 = c[1]; c2 = c[2]; c3 = c[3];
}

// 16 lines of two chunks, from the byte `at` of a tile whose lines are padded to nine chunks.
#define EY_LOAD_MATRICES(name, order) uvec4 name(uint at) { \
  EY_A a; \
  coopMatLoad(a, ey_shared, at / 16u, 9u, order); \
  uvec4 words = uvec4(EY_WORD(a, 0), EY_WORD(a, 1), EY_WORD(a, 2), EY_WORD(a, 3)); \
  return EY_SWAPS_WORDS != 0u ? words.xzyw : words; \
}
EY_LOAD_MATRICES(ey_load_matrices, gl_CooperativeMatrixLayoutRowMajor)
EY_LOAD_MATRICES(ey_load_transposed, gl_CooperativeMatrixLayoutColumnMajor)
