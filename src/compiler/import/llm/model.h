// A language model as its files describe it, and the parts of the importer that share it.
#pragma once

#include "compiler/import/json.h"
#include "compiler/import/llm/architectures.h"
#include "compiler/ops/weights.h"
#include "compiler/options/options.h"
#include "io/parameter_index.h"

// Bounds on what a file may ask for. docs/limits.md states them.
#define EY_LLM_MAX_LAYERS 1024
#define EY_LLM_MAX_EXPERTS 4096
#define EY_LLM_MAX_HEAD_SIZE 4096
#define EY_LLM_MAX_SIZE (1 << 24)

typedef struct {
  ey_node_t *frequencies;  // f32: for each pair that rotates, its angle for one position
  double magnitude;        // of the cosines and sines
} ey_llm_rotary_t;

typedef struct {
  int64_t window;  // how many keys a query sees, its own included; 0 for all
  double score_scale;
  ey_llm_rotary_t rotary;  // zeroed if nothing rotates
} ey_llm_layer_t;

// A JSON object that remembers what has been asked of it, so that the rest can be refused.
typedef struct {
  ey_graph_t *graph;
  const json_t *values;
  const json_t *defaults;  // if not NULL, no other key is ever looked up
  ey_map_t used;
} ey_llm_settings_t;

typedef struct {
  ey_graph_t *graph;
  const ey_options_t *options;
  const ey_llm_architecture_t *architecture;
  bool is_gguf;
  bool rotates_neighbours;  // a rotating pair is two neighbours, and not half a head apart

  int64_t vocabulary, width, mlp_width, heads, key_heads, head_size;
  int64_t trained_context, context;  // the second is what this module allows
  int64_t experts, chosen_experts;   // 0 for none
  bool renormalises_experts, ties_output;
  double epsilon, score_cap, logit_cap;  // a cap of 0 is none
  ey_expr_t (*activate)(ey_graph_t *graph, ey_expr_t x);
  EY_LIST(ey_llm_layer_t) layers;

  const ey_parameter_scope_t *tensors;
  ey_map_t used_tensors;
  float *residual_energy;  // see quantising.c
} ey_llm_t;

// ---- settings.c ----

// NULL if the setting is absent or null.
const json_t *ey_llm_setting(ey_llm_settings_t *settings, const char *key);
// These fail if the value has another type, or is not positive. With a `fallback` that is negative
// or NULL, the setting is required.
double ey_llm_number(ey_llm_settings_t *settings, const char *key, double fallback);
int64_t ey_llm_count(ey_llm_settings_t *settings, const char *key, int64_t fallback, int64_t most);
const char *ey_llm_text(ey_llm_settings_t *settings, const char *key, const char *fallback);
bool ey_llm_flag(ey_llm_settings_t *settings, const char *key, bool fallback);
_Noreturn void ey_llm_refuse(ey_graph_t *graph, const char *key, const json_t *value);
// Refuses each setting that was not asked for, unless it is known not to change a result.
void ey_llm_refuse_unused(const ey_llm_settings_t *settings);

// ---- config.c ----

// Fills in all but the tensors from a config.json, given the architecture.
void ey_llm_read_config(ey_llm_t *model, const json_t *config);

// ---- gguf_config.c ----

// Sets the architecture, and gives the config.json that says what the metadata and tensors do.
const json_t *ey_llm_config_of_gguf(ey_llm_t *model, const json_t *metadata);

// ---- rotary.c ----

// Reads how layers with a window rotate, or how the others do. It may shorten the context.
ey_llm_rotary_t ey_llm_read_rotary(ey_llm_t *model, ey_llm_settings_t *config, bool has_window);

// ---- tensors.c. `layer` is ignored for a weight of the whole model. ----

// Marks the tensor as used. NULL if there is none of that name.
const ey_parameter_entry_t *ey_llm_find_tensor(ey_llm_t *model, const char *name);
bool ey_llm_has_weights(ey_llm_t *model, ey_llm_role_t role, int layer);
ey_node_t *ey_llm_vector(ey_llm_t *model, const ey_parameter_entry_t *tensor, int64_t size);
// The f32 gains of a norm, or a bias, which is NULL if there is none.
ey_node_t *ey_llm_gains(ey_llm_t *model, ey_llm_role_t role, int layer, int64_t size);
ey_node_t *ey_llm_bias(ey_llm_t *model, ey_llm_role_t role, int layer, int64_t size);
// [outputs, inputs]. The experts' matrices lie one after another, as [experts * outputs, inputs].
ey_weights_t ey_llm_matrix(ey_llm_t *model, ey_llm_role_t role, int layer, int64_t outputs,
                           int64_t inputs);
// Whether the output layer multiplies by the embedding.
bool ey_llm_is_output_tied(ey_llm_t *model);
void ey_llm_refuse_unused_tensors(const ey_llm_t *model);

// ---- quantising.c ----

// ey_llm_matrix, with --quantize-weights applied. Ask for matrices in the order in which they run.
ey_weights_t ey_llm_weights(ey_llm_t *model, ey_llm_role_t role, int layer, int64_t outputs,
                            int64_t inputs);

// ---- blocks.c ----

// A tensor in one of GGUF's block formats, as a matrix.
ey_weights_t ey_llm_read_blocks(ey_graph_t *graph, const ey_parameter_entry_t *tensor, int64_t rows,
                                int64_t columns);
