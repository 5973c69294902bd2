// Kernel IR as a GLSL compute shader, over prelude/vulkan.glsl.
//
// GLSL has no pointers, so the kernel's accesses have been lowered to offsets in bytes. A binding
// is a u64 device address and a place in shared memory is a uint. The prelude's ey_get and ey_put
// are overloaded on that.
#include "compiler/targets/vulkan/dialect.h"

#include <inttypes.h>

EY_EMBED(ey_prelude_vulkan, "targets/vulkan/prelude/vulkan.glsl");
EY_EMBED(ey_prelude_vulkan_scalar, "targets/vulkan/prelude/vulkan_scalar.glsl");
EY_EMBED(ey_prelude_vulkan_f64, "targets/vulkan/prelude/vulkan_f64.glsl");
EY_EMBED(ey_prelude_vulkan_matrices, "targets/vulkan/prelude/vulkan_matrices.glsl");
EY_EMBED(ey_prelude_vulkan_fragments, "targets/vulkan/prelude/vulkan_fragments.glsl");
EY_EMBED(ey_prelude_vulkan_fragment_test, "targets/vulkan/prelude/vulkan_fragment_test.glsl");
EY_EMBED(ey_prelude_vulkan_resumable, "targets/vulkan/prelude/vulkan_resumable.glsl");

// A loop known to be this short is not worth checking for having been cut short.
#define SHORT_LOOP 16

static const char *words_type(int count) {
  return count == 1 ? "u32" : count == 2 ? "uvec2" : "uvec4";
}

static const char *type_of(ey_printer_t *printer, const ey_value_t *value) {
  (void)printer;
  if (value->kind == EY_K_LOAD_WORDS) return words_type((int)value->bits);
  if (value->kind == EY_K_LOAD_MATRICES) return words_type(4);
  if (ey_k_is_pointer(value)) return value->kind == EY_K_SHARED ? "u32" : "u64";
  return ey_glsl_type(value->dtype);
}

static const char *address(ey_printer_t *printer, const ey_value_t *base,
                           const ey_value_t *offset) {
  return EY_FORMAT(printer, "%s(%s)", ey_spell(printer, "$v + $t", base), ey_name(printer, offset));
}

static const char *operation(ey_printer_t *printer, const ey_value_t *value) {
  ey_dtype_t type = value->operands[ey_ops[value->op].arity - 1]->dtype;
  if (value->op == EY_OP_cast && value->is_narrowed) return ey_name(printer, value->operands[0]);
  if (value->op == EY_OP_cast && type == EY_F16 && value->dtype == EY_F32)
    return ey_spell(printer, "unpackHalf2x16(u32($a)).x", value);
  if (value->op == EY_OP_cast && type == EY_F32 && value->dtype == EY_F16)
    return ey_spell(printer, "EY_TO_F16($a)", value);
  const char *operands[3];
  for (int i = 0; i < 3; i++) operands[i] = ey_name(printer, value->operands[i]);
  return ey_glsl_op(printer->kernel->graph, value->op, value->dtype, type, operands);
}

// The arguments are the bindings' addresses, and then the sizes.
static const char *argument(ey_printer_t *printer, const ey_value_t *value) {
  int before = value->kind == EY_K_SIZE ? printer->kernel->bindings.count : 0;
  return EY_FORMAT(printer, "arguments.words[%d]",
                   EY_VULKAN_FIRST_BINDING + before + (int)value->bits);
}

static const char *word(ey_printer_t *printer, const ey_value_t *value) {
  return EY_FORMAT(printer, "%s.%c", ey_name(printer, value->operands[0]), "xyzw"[value->bits]);
}

static const char *load(ey_printer_t *printer, const ey_value_t *value) {
  int bits = value->kind == EY_K_LOAD ? ey_dtype_bits(value->dtype) : 32 * (int)value->bits;
  const char *text = ey_spell(
      printer, bits < 8 ? "ey_get8($A) >> $d" : EY_FORMAT(printer, "ey_get%d($A)", bits), value);
  return value->kind == EY_K_LOAD ? ey_glsl_from_bits(printer->arena, value->dtype, text) : text;
}

static const char *store(ey_printer_t *printer, const ey_value_t *value) {
  int count = value->part_count, bits = count ? 32 * count : ey_dtype_bits(value->dtype);
  const char *stored = count ? EY_FORMAT(printer, "%s($p)", words_type(count))
                             : ey_glsl_to_bits(printer->arena, value->dtype, "$e");
  return ey_spell(printer,
                  EY_FORMAT(printer, "ey_put%d($A, %s%s)", bits, bits < 8 ? "$d, " : "", stored),
                  value);
}

static const char *load_matrices(ey_printer_t *printer, const ey_value_t *value) {
  return EY_FORMAT(printer, "ey_load_%s(%s)", value->bits ? "transposed" : "matrices",
                   ey_spell(printer, "$a + 2u * u32($b)", value));
}

static const char *cooperative_store(ey_printer_t *printer, const ey_value_t *value) {
  ey_matrix_sizes_t sizes = ey_unpack_matrix_sizes(value->bits);
  return ey_spell(
      printer,
      EY_FORMAT(printer, "ey_store_accumulators($a, %du, u32($b), %du)", sizes.columns, sizes.rows),
      value);
}

// Should a device end a loop early that was thought safe, the result is a fault and not wrong.
static const char *check_loop(ey_printer_t *printer, const ey_value_t *loop) {
  const ey_value_t *count = loop->operands[0];
  if (count->kind == EY_K_CONSTANT && count->bits <= SHORT_LOOP) return NULL;
  return ey_spell(printer, "if ($v < $a) ey_fault(EY_LOOP_CUT_SHORT);", loop);
}

const ey_dialect_t ey_glsl = {
    .language = "GLSL",
    .type = type_of,
    .constant = ey_glsl_constant,
    .address = address,
    .zero = "$t(0)",
    .converts_explicitly = true,
    .loop = {"$t $v;\nfor ($v = 0; $v < $a; $v++) {"},
    .after_loop = {.hook = check_loop},
    .values =
        {
            [EY_K_SIZE] = {.hook = argument},
            [EY_K_WORKGROUP] = {"gl_WorkGroupID.x + first_workgroup"},
            [EY_K_THREAD] = {"gl_LocalInvocationID.x"},
            [EY_K_OP] = {.hook = operation},
            [EY_K_FMA] = {"fma($a, $b, $c)"},
            [EY_K_WORD] = {.hook = word},
            [EY_K_PAIR] = {"ey_pair($a, $b)"},
            [EY_K_PAIR_OP] = {"ey_pair_$o($a, $b)"},
            [EY_K_MASK_XOR] = {"($a & $b) ^ $c"},
            [EY_K_PICK_BYTES] = {"ey_pick_bytes($a, $b, $n)"},
            [EY_K_FAST_EXP2] = {"exp2($a)"},
            [EY_K_UNBIAS] = {"ey_unbias($a, $b)"},
            [EY_K_FAST_RECIPROCAL] = {"1.0 / $a"},
            [EY_K_BINDING] = {.hook = argument},
            [EY_K_SHARED] = {"$n"},
            [EY_K_LOAD] = {.hook = load},
            [EY_K_STORE] = {.hook = store},
            [EY_K_FAULT] = {"if ($a) ey_fault(0u)"},
            [EY_K_LOAD_WORDS] = {.hook = load},
            [EY_K_STORE_WORDS] = {.hook = store},
            [EY_K_BARRIER] = {"barrier()"},
            [EY_K_SHUFFLE] = {"ey_shuffle($a, $nu)"},
            [EY_K_AWAIT_PREVIOUS_KERNEL] = {""},
            [EY_K_MMA] = {"ey_mma($p)"},
            [EY_K_LOAD_MATRICES] = {.hook = load_matrices},
            [EY_K_COOPERATIVE_MULTIPLY] =
                {"ey_multiply_tiles($a + 2u * u32($b), $d + 2u * u32($e))"},
            [EY_K_COOPERATIVE_STORE] = {.hook = cooperative_store},
        },
};

static bool has_f64(const ey_scope_t *scope) {
  for (int i = 0; scope && i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    if ((value->dtype == EY_F64 && !ey_k_is_pointer(value) && value->kind < EY_K_LOAD_WORDS) ||
        has_f64(value->bodies[0]) || has_f64(value->bodies[1]))
      return true;
  }
  return false;
}

bool ey_glsl_uses_f64(const ey_kernel_t *kernel) { return has_f64(kernel->root); }

static void define(ey_text_t *shader, const char *name, uint64_t value) {
  ey_text_printf(shader, "#define EY_%s %" PRIu64 "\n", name, value);
}

// What decides a shader's prelude.
typedef struct {
  uint64_t threads, shared_bytes, state_bytes;
  bool has_f16, has_f64, has_fragments, shuffles;
  ey_matrix_sizes_t matrices;  // zeros for none
} needs_t;

static ey_text_t begin_shader(ey_arena_t *arena, needs_t needs) {
  ey_text_t shader = {arena};
  ey_text_printf(&shader, "#version 460\n");
  define(&shader, "THREADS", needs.threads);
  define(&shader, "SHARED_CHUNKS", ey_align_up(needs.shared_bytes, 16) / 16);
  define(&shader, "STATE_BYTES", needs.state_bytes);
  define(&shader, "HAS_F16", needs.has_f16);
  define(&shader, "HAS_F64", needs.has_f64);
  define(&shader, "HAS_FRAGMENTS", needs.has_fragments);
  define(&shader, "SHUFFLES", needs.shuffles);
  define(&shader, "ROWS", needs.matrices.rows);
  define(&shader, "COLUMNS", needs.matrices.columns);
  define(&shader, "TILE_K", needs.matrices.k);
  define(&shader, "TRANSPOSES_LHS", !!(needs.matrices.flags & EY_WGMMA_TRANSPOSED_LHS));
  define(&shader, "TRANSPOSES_RHS", !!(needs.matrices.flags & EY_WGMMA_TRANSPOSED_RHS));
  ey_text_printf(&shader, "%s%s%s%s%s%s", ey_prelude_vulkan, ey_prelude_vulkan_scalar,
                 needs.has_f64 ? ey_prelude_vulkan_f64 : "",
                 needs.state_bytes ? ey_prelude_vulkan_resumable : "",
                 needs.matrices.rows ? ey_prelude_vulkan_matrices : "",
                 needs.has_fragments ? ey_prelude_vulkan_fragments : "");
  ey_text_printf(&shader, "layout(local_size_x = EY_THREADS) in;\nEY_PRESERVE(%d);\n",
                 needs.has_f64 ? 64 : 32);
  return shader;
}

ey_text_t ey_glsl_finish(const ey_printer_t *printer, bool has_f16, uint64_t state_bytes) {
  const ey_kernel_t *kernel = printer->kernel;
  const ey_value_t *matrices = ey_k_find(kernel, EY_K_COOPERATIVE_MULTIPLY);
  needs_t needs = {(uint64_t)kernel->threads,
                   (uint64_t)kernel->shared_bytes,
                   state_bytes,
                   has_f16,
                   .has_f64 = ey_glsl_uses_f64(kernel),
                   .has_fragments = ey_k_find(kernel, EY_K_MMA) != NULL,
                   .shuffles = ey_k_find(kernel, EY_K_SHUFFLE) != NULL,
                   .matrices = ey_unpack_matrix_sizes(matrices ? matrices->bits : 0)};
  ey_text_t shader = begin_shader(printer->arena, needs);
  ey_text_printf(&shader, "void main() {\n%s%s}\n", matrices ? "  ey_clear_accumulators();\n" : "",
                 ey_text_string(&printer->text));
  return shader;
}

ey_text_t ey_print_fragment_test(ey_arena_t *arena, ey_vulkan_kernel_t *record) {
  *record = (ey_vulkan_kernel_t){.threads = 128,
                                 .shared_bytes = 16 * 144,
                                 .flags = EY_VULKAN_USES_MATRICES | EY_VULKAN_TESTS_FRAGMENTS};
  ey_text_t shader =
      begin_shader(arena, (needs_t){record->threads, record->shared_bytes, .has_f16 = true,
                                    .has_fragments = true, .shuffles = true});
  ey_text_printf(&shader, "%s", ey_prelude_vulkan_fragment_test);
  return shader;
}

ey_text_t ey_print_glsl(const ey_kernel_t *kernel, bool has_f16) {
  ey_printer_t printer = ey_printer(kernel, &ey_glsl);
  ey_print_scope(&printer, kernel->root);
  return ey_glsl_finish(&printer, has_f16, 0);
}
