// What generated GLSL needs first: the arguments of format/vulkan_executable.h, and memory access.
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_spirv_intrinsics : require
#if EY_HAS_F16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if EY_SHUFFLES
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if EY_ROWS > 0 || EY_HAS_FRAGMENTS
#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_control_flow_attributes : require
#endif

#define i32 int
#define u32 uint
#define i64 int64_t
#define u64 uint64_t
#define f32 float
#define f64 double
// SignedZeroInfNanPreserve, for floats of this width.
#define EY_PRESERVE(width) spirv_execution_mode(capabilities = [4466], 4461, width)

#define EY_REFERENCE(name, type, size) \
  layout(buffer_reference, std430, buffer_reference_align = size) buffer name { type value; }
EY_REFERENCE(at8, uint8_t, 1);
EY_REFERENCE(at16, uint16_t, 2);
EY_REFERENCE(at32, uint, 4);
EY_REFERENCE(at64, uvec2, 8);
EY_REFERENCE(at128, uvec4, 16);
layout(buffer_reference, std430) readonly buffer arguments_t { u64 words[]; };
layout(push_constant) uniform push_t { arguments_t arguments; uint first_workgroup, ey_iteration_limit; u64 state; };

// The word is in the host's memory, where not every bus has atomics. Any racing code will do.
#define EY_LOOP_CUT_SHORT 0x80000000u
void ey_fault(uint kind) {
  at32 fault = at32(arguments.words[0]);
  if (fault.value == 0u) fault.value = uint(arguments.words[1]) | kind;
}

// Memory of either kind is read and written by byte address, as unsigned bits.
uint ey_get8(u64 at) { return uint(at8(at).value); }
uint ey_get16(u64 at) { return uint(at16(at).value); }
uint ey_get32(u64 at) { return at32(at).value; }
uvec2 ey_get64(u64 at) { return at64(at).value; }
uvec4 ey_get128(u64 at) { return at128(at).value; }
void ey_put8(u64 at, uint x) { at8(at).value = uint8_t(x); }
void ey_put16(u64 at, uint x) { at16(at).value = uint16_t(x); }
void ey_put32(u64 at, uint x) { at32(at).value = x; }
void ey_put64(u64 at, uvec2 x) { at64(at).value = x; }
void ey_put128(u64 at, uvec4 x) { at128(at).value = x; }
void ey_put2(u64 at, int shift, uint x) { ey_put8(at, bitfieldInsert(ey_get8(at), x, shift, 2)); }
void ey_put4(u64 at, int shift, uint x) { ey_put8(at, bitfieldInsert(ey_get8(at), x, shift, 4)); }

// A resumable shader's shared memory has to outlast a dispatch, and so is part of its state.
#if EY_STATE_BYTES > 0
layout(buffer_reference, std430) coherent buffer ey_state_t { uint arrivals; uvec4 chunks[]; };
#define EY_OWN_STATE ey_state_t(state + 16ul + u64(gl_WorkGroupID.x) * u64(EY_STATE_BYTES))
#define ey_shared EY_OWN_STATE.chunks
#elif EY_SHARED_CHUNKS > 0
shared uvec4 ey_shared[EY_SHARED_CHUNKS];
#endif

#if EY_SHARED_CHUNKS > 0
#define EY_SHARED_WORD(at) ey_shared[(at) >> 4][(at) >> 2 & 3u]
uint ey_get32(uint at) { return EY_SHARED_WORD(at); }
uint ey_get8(uint at) { return bitfieldExtract(ey_get32(at), int(at & 3u) * 8, 8); }
uint ey_get16(uint at) { return bitfieldExtract(ey_get32(at), int(at & 3u) * 8, 16); }
uvec2 ey_get64(uint at) { return uvec2(ey_get32(at), ey_get32(at + 4u)); }
uvec4 ey_get128(uint at) { return ey_shared[at >> 4]; }
// Other threads may be writing the rest of the word.
void ey_put_field(uint at, int shift, int width, uint x) {
  shift += int(at & 3u) * 8;
  atomicAnd(EY_SHARED_WORD(at), bitfieldInsert(~0u, 0u, shift, width));
  atomicOr(EY_SHARED_WORD(at), bitfieldInsert(0u, x, shift, width));
}
void ey_put2(uint at, int shift, uint x) { ey_put_field(at, shift, 2, x); }
void ey_put4(uint at, int shift, uint x) { ey_put_field(at, shift, 4, x); }
void ey_put8(uint at, uint x) { ey_put_field(at, 0, 8, x); }
void ey_put16(uint at, uint x) { ey_put_field(at, 0, 16, x); }
void ey_put32(uint at, uint x) { EY_SHARED_WORD(at) = x; }
void ey_put64(uint at, uvec2 x) { ey_put32(at, x.x); ey_put32(at + 4u, x.y); }
void ey_put128(uint at, uvec4 x) { ey_shared[at >> 4] = x; }
#endif

#if EY_SHUFFLES
#define EY_SHUFFLE(type) type ey_shuffle(type x, uint mask) { return subgroupShuffleXor(x, mask); }
EY_SHUFFLE(bool) EY_SHUFFLE(i32) EY_SHUFFLE(u32) EY_SHUFFLE(f32) EY_SHUFFLE(uvec2)
u64 ey_shuffle(u64 x, uint mask) { return packUint2x32(ey_shuffle(unpackUint2x32(x), mask)); }
i64 ey_shuffle(i64 x, uint mask) { return i64(ey_shuffle(u64(x), mask)); }
#if EY_HAS_F64
EY_SHUFFLE(f64)
#endif
#endif

f32 ey_unbias(uint bits, f32 bias) { precise f32 x = uintBitsToFloat(bits) - bias; return x; }

#if EY_HAS_F16
// RoundingModeRTE, without which a conversion may as well truncate.
spirv_execution_mode(capabilities = [4467], 4462, 16);
uint ey_pair(f32 x, f32 y) { return packFloat2x16(f16vec2(x, y)); }
uint ey_pair_sub(uint x, uint y) { precise f16vec2 z = unpackFloat2x16(x) - unpackFloat2x16(y); return packFloat2x16(z); }
uint ey_pair_mul(uint x, uint y) { precise f16vec2 z = unpackFloat2x16(x) * unpackFloat2x16(y); return packFloat2x16(z); }
uint ey_pick_bytes(uint x, uint y, int choices) {
  uint word = 0u;
  for (int i = 0; i < 4; i++) {
    int choice = choices >> 4 * i & 7;
    word |= bitfieldExtract(choice < 4 ? x : y, choice % 4 * 8, 8) << 8 * i;
  }
  return word;
}
#define EY_TO_F16(x) ey_pair(x, 0.0)
#else
#define EY_TO_F16(x) EY_FORMAT_f16(ey_encode, x)
#endif
