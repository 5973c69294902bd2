#include "compiler/import/llm/llm.h"

#include <string.h>

#include "base/named_files.h"
#include "compiler/import/llm/decoder.h"
#include "io/parameter_file.h"

#define WEIGHTS "model.safetensors"
#define SHARD_INDEX WEIGHTS ".index.json"

// The readers of parameter files fail by unwinding the arena of the parameters, not the compiler's.
typedef struct {
  ey_parameters_t *parameters;
  ey_source_t source;
  const char *name;  // of the weights beside a config.json
  json_t *metadata;  // of a GGUF file
} reading_t;

static void read_entries(void *context) {
  const reading_t *reading = context;
  ey_parameters_t *parameters = reading->parameters;
  ey_source_t source = reading->source;
  ey_parameter_file_t file = {parameters,        &parameters->arena, source.path,
                              EY_PARAMETERS_MAP, source.data,        source.size};
  ey_parameter_entries_t entries = {0};
  if (reading->metadata) {
    ey_gguf_read_with_metadata(&file, &entries, reading->metadata);
  } else {
    file = ey_parameter_file_open_sibling(&file, reading->name);
    (strcmp(reading->name, WEIGHTS) ? ey_safetensors_read_shards : ey_safetensors_read)(&file,
                                                                                        &entries);
  }
  for (int i = 0; i < entries.count; i++)
    ey_parameters_add_entry(parameters, "", &entries.items[i]);
}

static const ey_parameter_scope_t *read_tensors(ey_graph_t *graph, reading_t reading) {
  ey_parameters_t *parameters = reading.parameters = ey_parameters_in_arena(graph->arena);
  ey_arena_check(graph->arena, ey_arena_run(&parameters->arena, read_entries, &reading));
  return parameters->scopes.count ? parameters->scopes.items[0]
                                  : EY_NEW(graph->arena, ey_parameter_scope_t);
}

static const char *find_weights(ey_graph_t *graph, const char *config_path) {
  const char *folder = ey_folder_of(graph->arena, config_path);
  if (ey_file_exists(ey_arena_format(graph->arena, "%s" WEIGHTS, folder))) return WEIGHTS;
  if (ey_file_exists(ey_arena_format(graph->arena, "%s" SHARD_INDEX, folder))) return SHARD_INDEX;
  ey_fail(graph, EY_NOT_FOUND,
          "there is no " WEIGHTS " or " SHARD_INDEX
          " beside this file; if the weights are a "
          "PyTorch checkpoint, load the model in transformers and call save_pretrained");
}

static void build(ey_llm_t *model) {
  model->graph->is_quantised = true;
  ey_llm_add_functions(model);
  ey_llm_refuse_unused_tensors(model);
}

bool ey_is_llm_config(ey_source_t source) {
  static const char key[] = "\"model_type\"";
  return memmem(source.data, source.size, key, strlen(key));
}

void ey_import_llm_folder(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  const json_t *config = ey_parse_json(graph, source.data, source.size);
  const char *name =
      ey_llm_text(&(ey_llm_settings_t){graph, config, .used = {graph->arena}}, "model_type", NULL);
  ey_llm_t model = {graph, options, ey_llm_find_architecture(graph, name, false),
                    .used_tensors = {graph->arena}};
  ey_llm_read_config(&model, config);
  model.tensors =
      read_tensors(graph, (reading_t){.source = source, .name = find_weights(graph, source.path)});
  build(&model);
}

void ey_import_gguf(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  ey_llm_t model = {graph, options, .is_gguf = true, .used_tensors = {graph->arena}};
  json_t *metadata = ey_new_json_object(graph);
  model.tensors = read_tensors(graph, (reading_t){.source = source, .metadata = metadata});
  ey_llm_read_config(&model, ey_llm_config_of_gguf(&model, metadata));
  build(&model);
}
