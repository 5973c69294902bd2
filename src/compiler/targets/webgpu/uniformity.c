// Follows WGSL's uniformity analysis, on the safe side: only constants, sizes, the workgroup's
// number and what is computed from them are known to be the same in all threads.
#include "compiler/targets/webgpu/dialect.h"

static bool has_barrier(const ey_scope_t *scope) {
  for (int i = 0; scope && i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    if (value->kind == EY_K_BARRIER || has_barrier(value->bodies[0]) ||
        has_barrier(value->bodies[1]))
      return true;
  }
  return false;
}

static bool is_uniform(const ey_map_t *uniform_values, const ey_value_t *value) {
  if (value->kind == EY_K_CONSTANT || value->kind == EY_K_SIZE || value->kind == EY_K_WORKGROUP)
    return true;
  if (value->kind != EY_K_OP && value->kind != EY_K_LOOP) return false;
  for (int i = 0; i < 3; i++)
    if (value->operands[i] && !ey_map_get(uniform_values, value->operands[i])) return false;
  return true;
}

static void prove_value(ey_kernel_t *kernel, ey_value_t *value, void *uniform_values) {
  ey_value_t **operand = &value->operands[0];
  bool needs_proof = has_barrier(value->bodies[0]) || has_barrier(value->bodies[1]);
  if (needs_proof && !ey_map_get(uniform_values, *operand)) {
    *operand = ey_k_insert(
        kernel, (ey_value_t){EY_K_SPLAT, .dtype = (*operand)->dtype,
                             .is_narrowed = (*operand)->is_narrowed, .operands = {*operand}});
    ey_map_put(uniform_values, *operand, *operand);
  }
  if (is_uniform(uniform_values, value)) ey_map_put(uniform_values, value, value);
}

void ey_prove_uniformity(ey_kernel_t *kernel) {
  ey_k_visit(kernel, prove_value, &(ey_map_t){kernel->graph->arena});
}
