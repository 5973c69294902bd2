// Kernel IR as CUDA, over prelude/cuda.cuh, which wraps the PTX instructions that CUDA lacks.
// The same text is HIP over the target hip's prelude, since an AMD GPU's description leaves out all
// that is printed as PTX here.
#include <inttypes.h>

#include "compiler/print/c_scalar.h"
#include "compiler/targets/cuda/cuda.h"

EY_EMBED(ey_prelude_cuda, "targets/cuda/prelude/cuda.cuh");

// EY_K_WGMMA takes this many instructions, each for 32 bytes of K.
#define WGMMAS_PER_LINE 4
#define WGMMA_LHS_WORDS 4
#define LINE_BYTES 128

static const char *type_of(ey_printer_t *printer, const ey_value_t *value) {
  if (ey_k_is_pointer(value) || value->kind == EY_K_TENSOR_MAP) return "auto";
  if (value->kind == EY_K_LOAD_WORDS) return ey_spell(printer, "uint$n", value);
  return value->kind == EY_K_LOAD_MATRICES ? "uint4" : ey_c_value_type(value->dtype);
}

static const char *native_cast(ey_printer_t *printer, ey_dtype_t to, ey_dtype_t from,
                               const char *x) {
  bool is_byte = ey_dtype_is_integer(from) && ey_dtype_bits(from) <= 8;
  if (!is_byte && !ey_dtype_is_half(from) && from != EY_F32) return NULL;
  if (from != EY_F32)
    x = EY_FORMAT(printer, "ey_f32_from_%s(%s)", is_byte ? "byte" : ey_dtype_name(from), x);
  if (ey_dtype_is_half(to)) return EY_FORMAT(printer, "ey_%s_from_f32(%s)", ey_dtype_name(to), x);
  return to == EY_F32 ? x : NULL;
}

static const char *operation(ey_printer_t *printer, const ey_value_t *value) {
  ey_op_t op = value->op;
  ey_dtype_t type = value->operands[ey_ops[op].arity - 1]->dtype;
  if (type == EY_F32 && (op == EY_OP_min || op == EY_OP_max))
    return ey_spell(printer, "ey_native_$o($a, $b)", value);
  // Signed overflow is undefined in CUDA, with no flag to say otherwise.
  bool may_wrap = (op == EY_OP_add || op == EY_OP_sub || op == EY_OP_mul || op == EY_OP_neg) &&
                  (type == EY_I32 || type == EY_I64) && !value->is_narrowed;
  const char *spelling = !may_wrap ? "$v" : type == EY_I32 ? "(u32)$v" : "(u64)$v";
  const char *operands[3] = {0};
  for (int i = 0; i < ey_ops[op].arity; i++)
    operands[i] = ey_spell(printer, spelling, value->operands[i]);
  const char *native =
      op == EY_OP_cast ? native_cast(printer, value->dtype, type, operands[0]) : NULL;
  return native ? native : ey_c_scalar_op(printer->arena, op, value->dtype, type, operands);
}

static const char *word(ey_printer_t *printer, const ey_value_t *value) {
  return EY_FORMAT(printer, "%s.%c", ey_name(printer, value->operands[0]), "xyzw"[value->bits]);
}

static const char *shared_pointer(ey_printer_t *printer, const ey_value_t *value) {
  const char *spelling = value->kind == EY_K_SHARED ? "(ey_shared + $n)" : "ey_peer($a, $n)";
  return EY_FORMAT(printer, "(%s *)%s", ey_c_storage_type(value->dtype),
                   ey_spell(printer, spelling, value));
}

static const char *element_access(ey_printer_t *printer, const ey_value_t *value) {
  const char *pointer = ey_name(printer, value->operands[0]);
  const char *offset = ey_name(printer, value->operands[1]);
  if (value->kind == EY_K_LOAD) return ey_c_load(printer->arena, value->dtype, pointer, offset);
  return ey_c_store(printer->arena, value->dtype, pointer, offset,
                    ey_name(printer, value->operands[4]));
}

static const char *load_words(ey_printer_t *printer, const ey_value_t *value) {
  bool is_streamed = value->is_streamed && value->bits == 4;
  return ey_spell(printer, is_streamed ? "ey_load_streamed($A)" : "*(const $t *)($A)", value);
}

static const char *store_words(ey_printer_t *printer, const ey_value_t *value) {
  int count = value->part_count;
  return ey_spell(printer, EY_FORMAT(printer, "*(uint%d *)($A) = uint%d{$p}", count, count), value);
}

static const char *asynchronous_copy(ey_printer_t *printer, const ey_value_t *value) {
  return ey_spell(printer, value->operands[2] ? "ey_copy($D, $A, $c)" : "ey_copy($D, $A, true)",
                  value);
}

static const char *tma_copy(ey_printer_t *printer, const ey_value_t *value) {
  const ey_tensor_map_t *tensor_map = &printer->kernel->tensor_maps.items[value->operands[2]->bits];
  return ey_spell(
      printer,
      EY_FORMAT(printer, "ey_tma_%s($A, $c, $D, %d, $p)", value->bits > 1 ? "multicast" : "copy",
                tensor_map->tile_lines * LINE_BYTES * (int)value->bits),
      value);
}

static const char *load_matrices(ey_printer_t *printer, const ey_value_t *value) {
  return ey_spell(printer, value->bits ? "ey_load_transposed($A)" : "ey_load_matrices($A)", value);
}

// "%first, %first + 1, ..."
static const char *asm_operands(ey_printer_t *printer, int first, int count) {
  ey_text_t list = {printer->arena};
  for (int i = 0; i < count; i++) ey_text_printf(&list, "%s%%%d", i ? ", " : "", first + i);
  return ey_text_string(&list);
}

// A descriptor counts in 16 bytes. A step is 32 bytes along a line, or else 16 whole lines.
static const char *tile_operand(ey_printer_t *printer, const char *address, int step,
                                bool is_transposed) {
  return EY_FORMAT(printer, "\"l\"(ey_describe_tile(%s) + %d)", address,
                   step * (is_transposed ? 128 : 2));
}

static const char *accumulator_operands(ey_printer_t *printer, const ey_value_t *value, int count,
                                        char access) {
  char kind = count && value->parts[0]->dtype == EY_I32 ? 'r' : 'f';
  return ey_spell_parts(printer, EY_FORMAT(printer, "\"%c%c\"($v)", access, kind),
                        &(ey_value_t){.parts = value->parts, .part_count = count});
}

// The instruction's depth and types.
static const char *wgmma_types(ey_dtype_t dtype) {
  switch (dtype) {
    case EY_F16: return "k16.f32.f16.f16";
    case EY_BF16: return "k16.f32.bf16.bf16";
    case EY_F32: return "k8.f32.tf32.tf32";
    default: return "k32.s32.u8.s8";
  }
}

// Floats take a sign for each operand, and 16-bit ones then say which tiles are transposed.
static const char *wgmma_options(ey_printer_t *printer, const ey_value_t *value) {
  if (!ey_dtype_is_half(value->dtype)) return value->dtype == EY_F32 ? ", 1, 1" : "";
  const char *lhs = value->bits & EY_WGMMA_TRANSPOSED_LHS ? ", 1" : ", 0";
  return EY_FORMAT(printer, ", 1, 1%s, %d", value->operands[0] ? lhs : "",
                   !!(value->bits & EY_WGMMA_TRANSPOSED_RHS));
}

static void print_wgmma_step(ey_printer_t *printer, const ey_value_t *value, int step) {
  bool has_lhs_tile = value->operands[0], adds = step || !(value->bits & EY_WGMMA_OVERWRITES);
  int count = value->part_count - (has_lhs_tile ? 0 : WGMMAS_PER_LINE * WGMMA_LHS_WORDS);
  int lhs_count = has_lhs_tile ? 1 : WGMMA_LHS_WORDS;
  const char *lhs = asm_operands(printer, count, lhs_count), *lhs_inputs;
  if (has_lhs_tile) {
    lhs_inputs = tile_operand(printer, ey_spell(printer, "$A", value), step,
                              value->bits & EY_WGMMA_TRANSPOSED_LHS);
  } else {
    ey_value_t words = {.parts = &value->parts[count + step * lhs_count], .part_count = lhs_count};
    lhs_inputs = ey_spell_parts(printer, "\"r\"($v)", &words);
    lhs = EY_FORMAT(printer, "{%s}", lhs);
  }
  ey_print_line(printer, "asm volatile(\"wgmma.mma_async.sync.aligned.m64n%d%s \"", 2 * count,
                wgmma_types(value->dtype));
  ey_print_line(printer, "  \"{%s}, %s, %%%d, %d%s;\"", asm_operands(printer, 0, count), lhs,
                count + lhs_count, adds, wgmma_options(printer, value));
  ey_print_line(printer, "  : %s", accumulator_operands(printer, value, count, adds ? '+' : '='));
  ey_print_line(printer, "  : %s, %s);", lhs_inputs,
                tile_operand(printer, ey_spell(printer, "$D", value), step,
                             value->bits & EY_WGMMA_TRANSPOSED_RHS));
}

static const char *wgmma(ey_printer_t *printer, const ey_value_t *value) {
  ey_print_line(printer, "asm volatile(\"wgmma.fence.sync.aligned;\" ::: \"memory\");");
  for (int step = 0; step < WGMMAS_PER_LINE; step++) print_wgmma_step(printer, value, step);
  return "asm volatile(\"wgmma.commit_group.sync.aligned;\" ::: \"memory\")";
}

// A PTX instruction that no memory access may be moved across.
#define FENCE(instruction) "asm volatile(\"" instruction ";\" ::: \"memory\")"

static const char *barrier(ey_printer_t *printer, const ey_value_t *value) {
  if (value->bits == EY_BARRIER_WORKGROUP && printer->kernel->producer_threads)
    return EY_FORMAT(printer, FENCE("bar.sync 1, %d"), printer->kernel->threads);
  return value->bits == EY_BARRIER_CLUSTER ? FENCE("barrier.cluster.arrive; barrier.cluster.wait")
                                           : "ey_barrier()";
}

static const char *arrival(ey_printer_t *printer, const ey_value_t *value) {
  return ey_spell(printer, value->operands[2] ? "ey_arrive_at_peer($A, $c)" : "ey_arrive($A)",
                  value);
}

static const char *await_wgmma(ey_printer_t *printer, const ey_value_t *value) {
  return EY_FORMAT(printer,
                   "asm volatile(\"wgmma.wait_group.sync.aligned %d;\" : %s :: \"memory\")",
                   (int)value->bits, accumulator_operands(printer, value, value->part_count, '+'));
}

static const ey_dialect_t dialect = {
    .language = "CUDA",
    .type = type_of,
    .constant = ey_c_constant,
    .address = ey_c_address,
    .zero = "$t{}",
    // The schedule has already unrolled what gains from it.
    .loop = {"_Pragma(\"unroll 1\") for ($t $v = 0; $v < $a; $v++) {"},
    .values =
        {
            [EY_K_SIZE] = {"size$n"},
            [EY_K_WORKGROUP] = {"blockIdx.x"},
            [EY_K_THREAD] = {"threadIdx.x"},
            // The shuffle shows the compiler that the number is the same in all lanes.
            [EY_K_WARPGROUP] = {"__shfl_sync(~0u, threadIdx.x / 128, 0)"},
            [EY_K_STARTED_WORKGROUPS] = {"gridDim.x"},
            [EY_K_OP] = {.hook = operation},
            [EY_K_FMA] = {"fma($a, $b, $c)"},
            [EY_K_WORD] = {.hook = word},
            [EY_K_PAIR] = {"ey_pair_$B($a, $b)"},
            [EY_K_PAIR_OP] = {"ey_pair_$o_$B($a, $b)"},
            [EY_K_MASK_XOR] = {"ey_mask_xor($a, $b, $c)"},
            [EY_K_PICK_BYTES] = {"__byte_perm($a, $b, $n)"},
            [EY_K_FAST_EXP2] = {"ey_fast_exp2($a)"},
            [EY_K_UNBIAS] = {"ey_f32_from_u32($a) - $b"},
            [EY_K_FAST_RECIPROCAL] = {"ey_fast_reciprocal($a)"},
            [EY_K_BINDING] = {"binding$n"},
            [EY_K_SHARED] = {.hook = shared_pointer},
            [EY_K_PEER] = {.hook = shared_pointer},
            [EY_K_LOAD] = {.hook = element_access},
            [EY_K_STORE] = {.hook = element_access},
            [EY_K_FAULT] = {"if ($a) ey_fault(fault_slot, fault_code)"},
            [EY_K_LOAD_WORDS] = {.hook = load_words},
            [EY_K_STORE_WORDS] = {.hook = store_words},
            [EY_K_BARRIER] = {.hook = barrier},
            [EY_K_SHUFFLE] = {"__shfl_xor_sync(~0u, $a, $n)"},
            [EY_K_AWAIT_PREVIOUS_KERNEL] = {"ey_await_previous_kernel(order)"},
            [EY_K_COPY] = {.hook = asynchronous_copy},
            [EY_K_COMMIT_COPIES] = {FENCE("cp.async.commit_group")},
            [EY_K_AWAIT_COPIES] = {FENCE("cp.async.wait_group $n")},
            [EY_K_TENSOR_MAP] = {"&tensor_map$n"},
            [EY_K_PREFETCH_TENSOR_MAP] = {"ey_prefetch_tensor_map($a)"},
            [EY_K_INIT_MBARRIER] = {"ey_init_mbarrier($A, $n)"},
            [EY_K_TMA_COPY] = {.hook = tma_copy},
            [EY_K_AWAIT_MBARRIER] = {"ey_await_mbarrier($A, $c & 1)"},
            [EY_K_ARRIVE] = {.hook = arrival},
            [EY_K_ARRIVE_AFTER_COPIES] = {"ey_arrive_after_copies($A)"},
            [EY_K_TAKE_REGISTERS] = {FENCE("setmaxnreg.inc.sync.aligned.u32 $n")},
            [EY_K_GIVE_REGISTERS] = {FENCE("setmaxnreg.dec.sync.aligned.u32 $n")},
            [EY_K_LOAD_MATRICES] = {.hook = load_matrices},
            [EY_K_MMA] = {"ey_mma_$y($p)"},
            [EY_K_WGMMA] = {.hook = wgmma},
            [EY_K_WGMMA_FENCE] = {FENCE("fence.proxy.async.shared::cta")},
            [EY_K_AWAIT_WGMMA] = {.hook = await_wgmma},
        },
};

// Loads through a restricted constant pointer may move above the wait for earlier kernels.
static const char *parameters(ey_printer_t *printer) {
  const ey_kernel_t *kernel = printer->kernel;
  ey_text_t list = {printer->arena};
  for (int i = 0; i < kernel->tensor_maps.count; i++)
    ey_text_printf(&list, ", const __grid_constant__ ey_tensor_map_t tensor_map%d", i);
  for (int i = 0; i < kernel->bindings.count; i++) {
    const ey_node_t *node = kernel->bindings.items[i];
    bool is_invariant = ey_is_invariant(kernel->graph, node);
    ey_text_printf(&list, ", %s%s *%sbinding%d", is_invariant ? "const " : "",
                   ey_c_storage_type(node->dtype), is_invariant ? "__restrict__ " : "", i);
  }
  for (int i = 0; i < kernel->sizes.count; i++) ey_text_printf(&list, ", i64 size%d", i);
  ey_text_printf(&list, ", u32 *const *fault_slot, u32 fault_code, u32 order");
  return list.data + 2;
}

ey_text_t ey_print_cuda(const ey_kernel_t *kernel) {
  ey_printer_t printer = ey_printer(kernel, &dialect);
  ey_print_line(&printer, "// %" PRId64 " bytes of shared memory", kernel->shared_bytes);
  ey_print_line(&printer, "extern \"C\" __global__ void __launch_bounds__(%d, %d)",
                kernel->threads + kernel->producer_threads, EY_MAX(kernel->resident_workgroups, 1));
  if (kernel->cluster_size > 1)
    ey_print_line(&printer, "__cluster_dims__(%d, 1, 1)", kernel->cluster_size);
  ey_print_line(&printer, "EY_KERNEL(%s) {", parameters(&printer));
  ey_print_scope(&printer, kernel->root);
  ey_print_line(&printer, "  ey_outlast_previous_kernel(order);\n}");
  return printer.text;
}

void ey_print_cuda_prelude(ey_text_t *unit) {
  ey_text_printf(unit, "#define EY_INLINE static __device__ __forceinline__\n%s%s",
                 ey_prelude_scalar, ey_prelude_cuda);
}

void ey_print_cuda_function(ey_text_t *unit, int ordinal, const char *printed) {
  ey_text_printf(unit, "\n#define EY_KERNEL ey_kernel_%d\n%s#undef EY_KERNEL\n", ordinal, printed);
}
