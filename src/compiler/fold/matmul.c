// Each group of axes (the batch, rows, columns and depth) becomes a list of offsets. Then:
//
//   for each batch, and each panel of columns:
//     copy the panel of the RHS
//     for each row: for each k: totals += lhs[row, k] * panel[k]
#include "compiler/fold/matmul.h"

#include <string.h>

#include "compiler/graph/rewrite.h"

#define PANEL 32
#define LEAST_PRODUCTS (1 << 20)

enum { LHS, RHS, SUMS, TENSORS };

// For each position along some axes, how far it moves in each tensor.
typedef struct {
  int64_t count;
  int64_t (*at)[TENSORS];
} offsets_t;

static ey_index_t offset_of(ey_graph_t *graph, ey_expr_t load) {
  return ey_flatten(graph, load)->indices[0];
}

static bool moves_regularly(ey_graph_t *graph, ey_expr_t load) {
  if (load->kind != EY_EXPR_LOAD || ey_guard_of(load) || load->dtype != EY_F32) return false;
  ey_index_t offset = offset_of(graph, load);
  for (int i = 0; i < load->axes.count; i++) {
    ey_index_t stride = ey_index_stride(graph, offset, load->axes.items[i]);
    if (!stride || !ey_is_static(stride)) return false;
  }
  return !offset->has_values && offset->low >= 0 &&
         offset->high < ey_product(graph, load->node->shape)->constant;
}

bool ey_can_fold_matmul(ey_graph_t *graph, const ey_node_t *node, const ey_contraction_t *matmul) {
  ey_indices_t axes = ey_axes(graph, node->shape);
  for (int i = 0; i < matmul->sum->axes.count; i++)
    if (ey_find(&axes, matmul->sum->axes.items[i]) < 0) return false;
  return ey_estimate_product(node->shape) * ey_estimate_steps(matmul->sum) >= LEAST_PRODUCTS &&
         ey_is_op(matmul->sum->operands[0], EY_OP_mul) && moves_regularly(graph, matmul->lhs) &&
         moves_regularly(graph, matmul->rhs);
}

static offsets_t list_offsets(ey_graph_t *graph, ey_indices_t axes, const ey_index_t *offsets) {
  size_t total = (size_t)ey_product(graph, ey_extents(axes))->constant;
  offsets_t list = {1, ey_arena_allocate(graph->arena, total, sizeof *list.at)};
  for (int i = axes.count - 1; i >= 0; i--) {
    int64_t count = list.count * ey_extent(axes.at[i])->constant;
    for (int tensor = 0; tensor < TENSORS; tensor++) {
      int64_t stride = ey_index_stride(graph, offsets[tensor], axes.at[i])->constant;
      for (int64_t j = list.count; j < count; j++)
        list.at[j][tensor] = list.at[j - list.count][tensor] + stride;
    }
    list.count = count;
  }
  return list;
}

typedef struct {
  offsets_t rows, depth;
  float (*panel)[PANEL];
} product_t;

static float element(const char *tensor, int64_t offset) {
  float value;
  memcpy(&value, tensor + offset * (int64_t)sizeof value, sizeof value);
  return value;
}

static void multiply_panel(const product_t *product, offsets_t columns, const char *lhs,
                           const char *rhs, float *sums) {
  const offsets_t *rows = &product->rows, *depth = &product->depth;
  for (int64_t k = 0; k < depth->count; k++)
    for (int i = 0; i < columns.count; i++)
      product->panel[k][i] = element(rhs, depth->at[k][RHS] + columns.at[i][RHS]);
  for (int64_t row = 0; row < rows->count; row++) {
    float totals[PANEL] = {0};
    for (int64_t k = 0; k < depth->count; k++) {
      float factor = element(lhs, rows->at[row][LHS] + depth->at[k][LHS]);
#pragma GCC unroll 32
      for (int i = 0; i < PANEL; i++) totals[i] += factor * product->panel[k][i];
    }
    for (int i = 0; i < columns.count; i++)
      sums[rows->at[row][SUMS] + columns.at[i][SUMS]] = totals[i];
  }
}

void ey_fold_matmul(ey_graph_t *graph, const ey_node_t *node, const ey_contraction_t *matmul,
                    const char *lhs, const char *rhs, float *sums) {
  ey_indices_t axes = ey_axes(graph, node->shape), shared = {0}, down = {0}, across = {0};
  for (int i = 0; i < axes.count; i++) {
    bool in_lhs = ey_expr_uses(matmul->lhs, axes.at[i]);
    bool in_rhs = ey_expr_uses(matmul->rhs, axes.at[i]);
    ey_append(graph, !in_rhs ? &down : in_lhs ? &shared : &across, axes.at[i]);
  }
  ey_index_t offsets[TENSORS] = {offset_of(graph, matmul->lhs), offset_of(graph, matmul->rhs),
                                 ey_ravel(graph, axes, node->shape)};
  offsets_t batch = list_offsets(graph, shared, offsets),
            columns = list_offsets(graph, across, offsets);
  product_t product = {list_offsets(graph, down, offsets),
                       list_offsets(graph, ey_expr_indices(matmul->sum), offsets)};
  product.panel =
      ey_arena_allocate(graph->arena, (size_t)product.depth.count, sizeof *product.panel);
  int64_t size = sizeof *sums;
  for (int64_t i = 0; i < batch.count; i++)
    for (int64_t first = 0; first < columns.count; first += PANEL)
      multiply_panel(
          &product, (offsets_t){EY_MIN(PANEL, columns.count - first), columns.at + first},
          lhs + size * (offsets[LHS]->constant + batch.at[i][LHS]),
          rhs + size * (offsets[RHS]->constant + batch.at[i][RHS]), sums + batch.at[i][SUMS]);
}
