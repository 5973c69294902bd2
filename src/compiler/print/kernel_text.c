// Kernel IR's own text form, which is one more dialect:
//
//   f32 *v0 = binding #0;
//   for (v3 < 16) {
//     f32x8 v5 = load v0, v3, _, 1;
//
// After its kind come a value's `bits`, its operands with `_` for those it lacks, and its parts.
#include <ctype.h>
#include <inttypes.h>

#include "compiler/graph/print.h"
#include "compiler/print/printer.h"
#include "interpreter/lanes.h"

#define KIND(name) [EY_K_##name] = #name
// clang-format off
static const char *const kinds[EY_K_COUNT] = {
    KIND(SIZE), KIND(WORKGROUP), KIND(THREAD), KIND(LANE), KIND(SPLAT), KIND(FMA), KIND(HORIZONTAL),
    KIND(EXCHANGE), KIND(WORD), KIND(PAIR), KIND(PAIR_OP), KIND(MASK_XOR), KIND(FAST_EXP2),
    KIND(PICK_BYTES), KIND(UNBIAS), KIND(FAST_RECIPROCAL), KIND(WARPGROUP), KIND(STARTED_WORKGROUPS), KIND(ARRIVE),
    KIND(ARRIVE_AFTER_COPIES), KIND(TAKE_REGISTERS), KIND(GIVE_REGISTERS),
    KIND(BINDING), KIND(SCRATCH), KIND(SHARED), KIND(PEER), KIND(ADVANCE), KIND(ZEROS), KIND(LOAD),
    KIND(STORE), KIND(PREFETCH), KIND(VARIABLE), KIND(READ), KIND(ASSIGN), KIND(FAULT),
    KIND(RETURN), KIND(COPY_BYTES), KIND(FREE_REGISTERS), KIND(SPLIT), KIND(JOIN), KIND(EITHER),
    KIND(ONE_PLUS_EXP), KIND(SMALL_EXP), KIND(POSITION),
    KIND(LOAD_WORDS), KIND(STORE_WORDS), KIND(BARRIER), KIND(SHUFFLE), KIND(AWAIT_PREVIOUS_KERNEL),
    KIND(COPY), KIND(COMMIT_COPIES), KIND(AWAIT_COPIES), KIND(TENSOR_MAP),
    KIND(PREFETCH_TENSOR_MAP), KIND(INIT_MBARRIER), KIND(TMA_COPY), KIND(AWAIT_MBARRIER),
    KIND(COOPERATIVE_MULTIPLY), KIND(COOPERATIVE_STORE), KIND(LOAD_MATRICES), KIND(MMA),
    KIND(WGMMA), KIND(WGMMA_FENCE), KIND(AWAIT_WGMMA)};
// clang-format on

static const char *type_of(ey_printer_t *printer, const ey_value_t *value) {
  const char *name = ey_dtype_name(value->dtype);
  if (ey_k_is_pointer(value)) return EY_FORMAT(printer, "%s *", name);
  return value->is_vector ? EY_FORMAT(printer, "%sx%d", name, printer->kernel->lanes) : name;
}

static const char *constant(ey_arena_t *arena, ey_dtype_t dtype, uint64_t bits) {
  return ey_dtype_is_float(dtype) ? ey_arena_format(arena, "%g", ey_lane_as_double(dtype, bits))
                                  : ey_arena_format(arena, "%" PRId64, (int64_t)bits);
}

static const char *any_value(ey_printer_t *printer, const ey_value_t *value) {
  ey_text_t text = {printer->arena};
  const char *kind = value->kind == EY_K_OP ? ey_ops[value->op].name : kinds[value->kind];
  for (; *kind; kind++) ey_text_printf(&text, "%c", tolower(*kind));
  if (value->kind != EY_K_OP && value->op) ey_text_printf(&text, ".%s", ey_ops[value->op].name);
  if (value->bits || value->kind == EY_K_BINDING || value->kind == EY_K_SIZE)
    ey_text_printf(&text, " #%" PRIu64, value->bits);
  int count = (int)EY_COUNT_OF(value->operands);
  while (count && !value->operands[count - 1]) count--;
  for (int i = 0; i < count; i++)
    ey_text_printf(&text, "%s%s", i ? ", " : " ",
                   value->operands[i] ? ey_name(printer, value->operands[i]) : "_");
  if (value->part_count) ey_text_printf(&text, " %s", ey_spell(printer, "{$p}", value));
  return text.data;
}

static const ey_dialect_t dialect = {"kernel IR", type_of, constant, .loop = {"for ($v < $a) {"},
                                     .otherwise = {.hook = any_value}};

const char *ey_kernel_text(const ey_kernel_t *kernel) {
  ey_graph_t *graph = kernel->graph;
  ey_printer_t printer = ey_printer(kernel, &dialect);
  ey_print_line(&printer, "workgroups %s", ey_index_text(graph, kernel->workgroups));
  if (kernel->threads)
    ey_print_line(&printer, "threads %d, shared bytes %" PRId64, kernel->threads,
                  kernel->shared_bytes);
  for (int i = 0; i < kernel->bindings.count; i++)
    ey_print_line(&printer, "binding #%d is %s", i, ey_type_text(graph, kernel->bindings.items[i]));
  for (int i = 0; i < kernel->sizes.count; i++)
    ey_print_line(&printer, "size #%d is %s", i, ey_index_text(graph, kernel->sizes.items[i]));
  ey_print_scope(&printer, kernel->root);
  return printer.text.data;
}
