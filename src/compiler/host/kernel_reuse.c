#include "compiler/host/kernel_reuse.h"

#include "compiler/analysis/masked_softmax.h"
#include "compiler/analysis/signature.h"
#include "compiler/graph/retarget.h"
#include "compiler/kernel/pointwise.h"

typedef struct {
  const ey_kernel_t *kernel;
  ey_nodes_t nodes;
} model_t;

// A binding is one of the group's own tensors, or a packed copy of some of them.
static ey_kernel_t *rebind(ey_graph_t *graph, const model_t *model, ey_nodes_t nodes) {
  ey_map_t replacements = {graph->arena};
  for (int i = 0; i < nodes.count; i++)
    ey_map_put(&replacements, model->nodes.items[i], nodes.items[i]);
  ey_rewriter_t loads = ey_load_redirector(graph, &replacements);
  ey_kernel_t *kernel = EY_COPY(graph->arena, model->kernel);
  kernel->bindings = (ey_nodes_t){0};
  for (int i = 0; i < model->kernel->bindings.count; i++) {
    ey_node_t *old = model->kernel->bindings.items[i], *node = ey_map_get(&replacements, old);
    if (!node) {
      node = ey_compute(graph, old->shape, ey_rewrite(&loads, ey_body(old)));
      node->source_bytes = old->source_bytes;
    }
    EY_PUSH(graph->arena, kernel->bindings, node);
  }
  return kernel;
}

static ey_kernel_t *schedule(ey_graph_t *graph, const ey_target_t *target,
                             const ey_group_t *group) {
  if (target->cpu) return ey_schedule_cpu(graph, target->cpu, group);
  if (target->gpu) return ey_schedule_gpu(graph, target->gpu, group);
  return ey_schedule_interpreted(graph, group->stages.items[0]);
}

ey_kernel_t *ey_schedule_or_reuse(ey_graph_t *graph, const ey_target_t *target,
                                  const ey_group_t *group, ey_map_t *known) {
  // Other schedules look behind their inputs, which the signature does not.
  if (!target->cpu || group->stages.items[0]->kind != EY_NODE_COMPUTE)
    return schedule(graph, target, group);
  ey_signature_t signature = ey_sign_nodes(graph, group->stages);
  ey_text_append(&signature.bytes, &group->row_rank, sizeof group->row_rank);
  // A range of keys may come from the formula of a mask that is stored.
  ey_group_t matched = *group;
  const ey_masked_softmax_t *softmax = matched.softmax = ey_match_masked_softmax(graph, group);
  if (softmax) {
    ey_sign_expr(&signature, softmax->mask.may_see);
    ey_sign_expr(&signature, ey_float(graph, EY_F64, softmax->mask.hidden_score));
  }
  const model_t *model = ey_map_get_bytes(known, signature.bytes.data, signature.bytes.length);
  if (model) return rebind(graph, model, signature.nodes);
  int64_t folded_before = graph->folded_loads;
  ey_kernel_t *kernel = schedule(graph, target, &matched);
  // Unrolling can turn a small constant's elements into literals, and then the code is its alone.
  if (graph->folded_loads == folded_before)
    ey_map_put_bytes(known, signature.bytes.data, signature.bytes.length,
                     EY_MAKE(graph->arena, model_t, kernel, signature.nodes));
  return kernel;
}
