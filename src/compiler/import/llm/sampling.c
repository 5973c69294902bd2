// The functions that choose a token from `main`'s logits, so that those can stay on the device.
#include "compiler/ops/sampling.h"

#include "compiler/import/llm/decoder.h"
#include "compiler/ops/elementwise.h"

static ey_node_t *begin(const ey_llm_t *model) {
  ey_graph_t *graph = model->graph;
  ey_indices_t shape =
      EY_INDICES(ey_symbol(graph, "batch", 1, EY_MAX_SIZE),
                 ey_symbol(graph, "wanted", 1, EY_MAX_SIZE), ey_int(graph, model->vocabulary));
  ey_region_begin(graph);
  return ey_argument(graph, (ey_type_t){EY_F32, shape}, "logits");
}

static ey_expr_t setting(ey_graph_t *graph, ey_dtype_t dtype, const char *name) {
  return ey_each(graph, ey_argument(graph, (ey_type_t){dtype}, name));
}

static void end(ey_graph_t *graph, const char *name, const char *result_name, ey_node_t *result) {
  ey_region_t *body = graph->region;
  ey_port_info_t *ports = EY_NEW_ARRAY(graph->arena, ey_port_info_t, 1 + body->arguments.count);
  ports[0].name = result_name;
  for (int i = 0; i < body->arguments.count; i++)
    ports[1 + i].name = body->arguments.items[i]->name;
  ey_region_end(graph, &result, 1);
  EY_PUSH(graph->arena, graph->functions,
          {name, .body = body, .inputs = ports + 1, .outputs = ports});
}

void ey_llm_add_sampling(const ey_llm_t *model) {
  ey_graph_t *graph = model->graph;
  graph->origin = "sampling";
  ey_node_t *logits = begin(model);
  end(graph, "keep_top_k", "logits", ey_keep_top_k(graph, logits, setting(graph, EY_I64, "k")));

  logits = begin(model);
  ey_expr_t share = setting(graph, EY_F32, "p");
  end(graph, "keep_top_p", "logits",
      ey_keep_top_p(graph, logits, share, setting(graph, EY_F32, "temperature")));

  logits = begin(model);
  ey_node_t *seeds =
      ey_argument(graph, (ey_type_t){EY_I64, EY_INDICES(logits->shape.at[0])}, "seeds");
  end(graph, "draw", "tokens",
      ey_draw(graph, logits, seeds, setting(graph, EY_F32, "temperature")));
}
