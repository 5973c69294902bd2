// The operands of a matmul: which unit takes them, and their way into its registers.
//
// The graph writes every float matmul in f32. If both operands were only widened from a type that a
// matrix unit takes, they are narrowed again, and that unit runs the matmul. The same goes for
// bytes that were widened to i32.
#include "compiler/schedule/gpu/matmul/matmul.h"

static bool is_guarded(ey_expr_t value) {
  return ey_is_op(value, EY_OP_select) && ey_is_bits(value->operands[2], 0);
}

bool ey_is_exactly(ey_graph_t *graph, ey_expr_t value, ey_dtype_t type) {
  return value->dtype == type ||
         (value->kind == EY_EXPR_CONSTANT &&
          ey_cast(graph, ey_cast(graph, value, type), value->dtype) == value);
}

// The usual form, which has fast paths: q is one load, and there is no minimum. The zero and the
// scale are given in the types in which they are stored.
static bool match_dequantisation(ey_expr_t expr, ey_dequantised_t *found) {
  if (!ey_dtype_is_float(expr->dtype) || !ey_match_dequantised(expr, found)) return false;
  if (found->zero) found->zero = ey_without_float_casts(found->zero);
  if (found->scale) found->scale = ey_without_float_casts(found->scale);
  return found->quantised->kind == EY_EXPR_LOAD && !found->minimum;
}

// A dequantised value counts as a 16-bit float if its scale is one, and is then rounded as the
// scale's own arithmetic would round it.
ey_expr_t ey_narrowed(ey_graph_t *graph, ey_expr_t expr, ey_dtype_t type) {
  if (expr->dtype == type) return expr;
  if (ey_is_op(expr, EY_OP_cast) && expr->operands[0]->dtype == type) return expr->operands[0];
  if (is_guarded(expr)) {
    ey_expr_t then = ey_narrowed(graph, expr->operands[1], type);
    return then ? ey_select(graph, expr->operands[0], then, ey_bits(graph, type, 0)) : NULL;
  }
  ey_dequantised_t found;
  if (!ey_dtype_is_half(type) || !match_dequantisation(expr, &found)) return NULL;
  bool is_exact = found.scale ? ey_is_exactly(graph, found.scale, type) : !found.zero;
  return is_exact ? ey_cast(graph, expr, type) : NULL;
}

static void choose_unit(ey_matmul_t *matmul, bool is_opaque) {
  ey_graph_t *graph = matmul->threads->graph;
  const ey_gpu_t *gpu = matmul->threads->gpu;
  for (int i = 0; i < gpu->matrix_unit_count; i++) {
    const ey_matrix_unit_t *unit = &gpu->matrix_units[i];
    if ((unit->kind == EY_UNIT_OPAQUE) != is_opaque || unit->accumulator_type != matmul->sum->dtype)
      continue;
    ey_expr_t lhs = ey_narrowed(graph, matmul->lhs.value,
                                unit->operand_type == EY_I8 ? EY_U8 : unit->operand_type);
    ey_expr_t rhs = ey_narrowed(graph, matmul->rhs.value, unit->operand_type);
    if (!lhs || !rhs) continue;
    matmul->lhs.value = lhs;
    matmul->rhs.value = rhs;
    matmul->unit = unit;
    return;
  }
}

static void find_stored_bits(ey_matmul_t *matmul) {
  ey_operand_t *operands[] = {&matmul->lhs, &matmul->rhs};
  for (int i = 0; i < 2; i++) {
    ey_expr_t largest = ey_largest_load(matmul->threads->graph, operands[i]->value);
    int bits = ey_dtype_bits(operands[i]->value->dtype);
    if (largest) bits = EY_MIN(ey_dtype_bits(largest->dtype), bits);
    operands[i]->stored_bits = EY_MAX(bits, 4);
  }
}

// Plain threads multiply in f32, but weights that were widened from f16 are stored as f16.
static void pack_before_widening(ey_matmul_t *matmul) {
  ey_expr_t *value = &matmul->rhs.value;
  bool is_widened = (*value)->dtype == EY_F32 && ey_is_op(*value, EY_OP_cast) &&
                    (*value)->operands[0]->dtype == EY_F16;
  if (is_widened) *value = (*value)->operands[0];
  ey_pack_weights(matmul);
  if (is_widened) *value = ey_cast(matmul->threads->graph, *value, EY_F32);
}

void ey_prepare_operands(ey_matmul_t *matmul) {
  matmul->unit = &ey_plain_threads;
  choose_unit(matmul, false);
  pack_before_widening(matmul);
  find_stored_bits(matmul);
}

ey_matmul_t ey_with_opaque_unit(const ey_matmul_t *matmul) {
  ey_matmul_t narrowed = *matmul;
  choose_unit(&narrowed, true);
  find_stored_bits(&narrowed);
  return narrowed;
}

ey_expr_t ey_take_out_scale(ey_graph_t *graph, ey_operand_t *rhs, int group_size) {
  ey_dequantised_t found;
  if (!match_dequantisation(rhs->value, &found) || !found.scale ||
      !ey_is_same_in_groups(graph, found.scale, rhs->k, group_size))
    return NULL;
  ey_expr_t centred = ey_cast(graph, found.quantised, EY_F32);
  if (found.zero) centred = ey_sub(graph, centred, ey_cast(graph, found.zero, EY_F32));
  rhs->value = ey_cast(graph, centred, rhs->value->dtype);
  return ey_cast(graph, found.scale, EY_F32);
}

bool ey_reads_window(const ey_matmul_t *matmul) {
  return ey_parts_of_kind(matmul->threads->graph, matmul->lhs.value, EY_EXPR_CONDITION).count;
}

bool ey_operand_is_invariant(ey_graph_t *graph, const ey_operand_t *operand) {
  ey_exprs_t loads = ey_parts_of_kind(graph, operand->value, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (!ey_is_invariant(graph, loads.items[i]->node)) return false;
  return true;
}

void ey_operand_run(ey_graph_t *graph, const ey_operand_t *operand, ey_index_t row, ey_index_t k,
                    int count, ey_expr_t *out) {
  ey_index_t k_size = ey_extent(operand->k);
  ey_expr_t value = ey_substitute_one(graph, operand->value, operand->row, row);
  // Elements that all exist or all do not get the same guard, so that one access can load them.
  int together = count;
  while (!ey_is_multiple(graph, k_size, together)) together /= 2;
  for (int i = 0; i < count; i++) {
    ey_expr_t exists =
        ey_at_most(graph, ey_index_offset(graph, k, i / together * together + 1), k_size);
    out[i] = ey_guarded(
        graph, ey_substitute_one(graph, value, operand->k, ey_index_offset(graph, k, i)), exists);
  }
}
