// Decides what each node is, and refuses a model with every unsupported operator named at once.

#include "base/text.h"
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/import/refusals.h"

static const ey_onnx_operator_t *const families[] = {
#define EY_ONNX_FAMILY(name) ey_onnx_##name##_operators,
#include "compiler/import/onnx/operators/families.def"
#undef EY_ONNX_FAMILY
};

// By the start of the qualified name.
static const struct {
  const char *prefix;
  const char *reason;
} out_of_scope[] = {
    {"String", "strings are out of scope"},
    {"RegexFullMatch", "strings are out of scope"},
    {"ImageDecoder", "image decoding is out of scope"},
    {"ai.onnx.ml.CastMap", "maps are out of scope"},
    {"ai.onnx.ml.CategoryMapper", "strings are out of scope"},
    {"ai.onnx.ml.DictVectorizer", "maps are out of scope"},
    {"ai.onnx.preview.training.", "training operators are out of scope"},
    {"ai.onnx.training.", "training operators are out of scope"},
    {"ATen", "a PyTorch fallback; export without ONNX_ATEN_FALLBACK"},
    {"com.microsoft.nchwc.",
     "made for one CPU; use the file from before ONNX Runtime optimised it"},
};

typedef struct {
  ey_onnx_importer_t *importer;
  ey_missing_t missing, host_calls;
  ey_map_t reached_functions;
  EY_LIST(const ey_onnx_graph_t *) pending;
} survey_t;

const char *ey_onnx_qualified_name(ey_arena_t *arena, const ey_onnx_node_t *node) {
  return *node->domain ? ey_arena_format(arena, "%s.%s", node->domain, node->type) : node->type;
}

static const char *function_key(ey_arena_t *arena, const char *domain, const char *name,
                                const char *overload) {
  return ey_arena_format(arena, "%s\n%s\n%s", domain, name, overload);
}

const ey_onnx_function_t *ey_onnx_find_function(ey_onnx_importer_t *importer,
                                                const ey_onnx_node_t *node) {
  if (!importer->functions.count) return NULL;
  return ey_map_get_string(&importer->functions, function_key(importer->graph->arena, node->domain,
                                                              node->type, node->overload));
}

const ey_onnx_operator_t *ey_onnx_find_operator(ey_onnx_importer_t *importer,
                                                const ey_onnx_node_t *node) {
  return ey_map_get_string(&importer->operators,
                           ey_onnx_qualified_name(importer->graph->arena, node));
}

// Operators in these domains have published meanings, so a missing one is a gap in Eyrie and not a
// function for the application to supply.
static bool is_published_domain(const char *domain) {
  return !*domain || ey_starts_with(domain, "ai.onnx") || ey_starts_with(domain, "com.microsoft") ||
         ey_starts_with(domain, "com.ms.") || ey_starts_with(domain, "org.pytorch");
}

static void note_unknown(survey_t *survey, const ey_onnx_node_t *node) {
  ey_onnx_importer_t *importer = survey->importer;
  ey_graph_t *graph = importer->graph;
  const char *name = ey_onnx_qualified_name(graph->arena, node), *reason = NULL;
  for (size_t i = 0; i < EY_COUNT_OF(out_of_scope); i++)
    if (ey_starts_with(name, out_of_scope[i].prefix)) reason = out_of_scope[i].reason;
  const char *place = ey_arena_format(graph->arena, "node \"%s\"", node->name);
  if (is_published_domain(node->domain))
    ey_note_missing(graph, &survey->missing, name, place, reason);
  else if (ey_note_missing(graph, &survey->host_calls, name, place, NULL))
    ey_warn_of_host_call(importer->options, importer->source.path, name, "");
}

static void survey_node(survey_t *survey, const ey_onnx_node_t *node) {
  ey_arena_t *arena = survey->importer->graph->arena;
  const ey_onnx_function_t *function = ey_onnx_find_function(survey->importer, node);
  if (function && !ey_map_get(&survey->reached_functions, function)) {
    ey_map_put(&survey->reached_functions, function, function);
    EY_PUSH(arena, survey->pending, &function->body);
    for (int i = 0; i < function->defaults.count; i++)
      if (function->defaults.items[i].graph)
        EY_PUSH(arena, survey->pending, function->defaults.items[i].graph);
  }
  if (!function && !ey_onnx_find_operator(survey->importer, node)) note_unknown(survey, node);
  for (int i = 0; i < node->attributes.count; i++)
    if (node->attributes.items[i].graph)
      EY_PUSH(arena, survey->pending, node->attributes.items[i].graph);
}

void ey_onnx_check_support(ey_onnx_importer_t *importer, const ey_onnx_model_t *model) {
  ey_arena_t *arena = importer->graph->arena;
  for (size_t i = 0; i < EY_COUNT_OF(families); i++)
    for (const ey_onnx_operator_t *row = families[i]; row->name; row++)
      ey_map_put_string(&importer->operators, row->name, row);
  for (int i = 0; i < model->functions.count; i++) {
    const ey_onnx_function_t *function = model->functions.items[i];
    const char *key =
        function_key(arena, function->domain, function->body.name, function->overload);
    ey_map_put_string(&importer->functions, key, function);
  }
  survey_t survey = {importer, .reached_functions = {arena}};
  EY_PUSH(arena, survey.pending, model->graph);
  for (int i = 0; i < survey.pending.count; i++) {
    const ey_onnx_graph_t *source = survey.pending.items[i];
    for (int j = 0; j < source->nodes.count; j++) survey_node(&survey, source->nodes.items[j]);
  }
  ey_refuse_missing(importer->graph, &survey.missing, "");
}
