// Imports a .pt2 file as the function `main`: its inputs, its results, and its state.
//
// A weight that the graph writes to becomes a global. An input that it writes to becomes one more
// result, named INPUT_written, since a call never changes its arguments.
#include "compiler/import/torch/pt2.h"

#include "base/text.h"
#include "compiler/import/ports.h"
#include "compiler/import/torch/program.h"

typedef struct {
  ey_pt2_weight_t stored;
  const char *name;
  ey_aten_value_t *value;
  bool is_state;
  int global;
} weight_t;

typedef struct {
  ey_pt2_t *reader;
  ey_graph_t *graph;
  const json_t *input_specs, *output_specs;
  ey_pt2_scope_t scope;
  EY_LIST(weight_t *) weights;
  ey_map_t by_identity, by_name, by_placeholder;  // of weights
  ey_ports_t inputs, outputs;
  ey_nodes_t results;
} function_t;

bool ey_is_pt2(ey_source_t source) {
  enum { DIRECTORY_END = 1 << 16 };  // the members that mark the format are written last
  size_t size = EY_MIN(source.size, DIRECTORY_END);
  const uint8_t *end = source.data + source.size - size;
  return ey_is_zip(source.data, source.size) &&
         (memmem(end, size, "/archive_format", strlen("/archive_format")) ||
          memmem(end, size, "serialized_exported_program", strlen("serialized_exported_program")) ||
          memmem(source.data, EY_MIN(source.size, 512), "/data/weights/",
                 strlen("/data/weights/")));
}

static void locate(function_t *function, const char *role, const char *name) {
  ey_locate_port(function->graph, function->reader->archive.path, role, name);
}

static const json_t *description_of(function_t *function, const char *name) {
  return json_object_get(json_object_get(function->scope.json, "tensor_values"), name);
}

static void read_weight(function_t *function, const char *kind, const json_t *spec) {
  ey_pt2_t *reader = function->reader;
  ey_arena_t *arena = function->graph->arena;
  const char *name = ey_pt2_text(reader, spec, ey_arena_format(arena, "%s_name", kind));
  const char *placeholder = ey_pt2_text(reader, ey_pt2_field(reader, spec, "arg"), "name");
  locate(function, "weight", name);
  ey_pt2_weight_t stored = ey_pt2_weight(reader, name);
  weight_t *weight = ey_map_get_string(&function->by_identity, stored.identity);
  if (!weight) {
    weight = EY_MAKE(arena, weight_t, stored, name);
    ey_map_put_string(&function->by_identity, stored.identity, weight);
    EY_PUSH(arena, function->weights, weight);
  }
  ey_map_put_string(&function->by_name, name, weight);
  ey_map_put_string(&function->by_placeholder, placeholder, weight);
}

static void read_weights(function_t *function) {
  for (size_t i = 0; i < json_array_size(function->input_specs); i++) {
    const json_t *spec;
    const char *kind =
        ey_pt2_choice(function->reader, json_array_get(function->input_specs, i), &spec);
    if (!strcmp(kind, "parameter") || !strcmp(kind, "buffer") || !strcmp(kind, "tensor_constant"))
      read_weight(function, kind, spec);
    else if (strcmp(kind, "user_input") != 0 && strcmp(kind, "constant_input") != 0)
      ey_fail(function->graph, EY_UNIMPLEMENTED, "an input of the kind %s is not supported", kind);
  }
}

static void load_weights(function_t *function) {
  ey_graph_t *graph = function->graph;
  for (int i = 0; i < function->weights.count; i++) {
    weight_t *weight = function->weights.items[i];
    ey_complex_t tensor = weight->stored.tensor;
    locate(function, "weight", weight->name);
    if (weight->is_state) {
      ey_type_t type = ey_type_of(ey_interleave(graph, tensor));
      tensor = ey_separate(graph, ey_global_load(graph, weight->global, type), tensor.imaginary);
    }
    weight->value = ey_aten_new(
        graph, (ey_aten_value_t){EY_ATEN_TENSOR, tensor, .layout = weight->stored.layout});
  }
  const json_t *inputs = ey_pt2_field(function->reader, function->scope.json, "inputs");
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const char *name = ey_pt2_name(function->reader, json_array_get(inputs, i));
    const weight_t *weight = name ? ey_map_get_string(&function->by_placeholder, name) : NULL;
    if (weight) ey_map_put_string(&function->scope.values, name, weight->value);
  }
}

// A bound of a symbol's range, or `open` if it has none.
static int64_t bound_of(function_t *function, const char *symbol, const char *side, int64_t open) {
  const json_t *range =
      json_object_get(json_object_get(function->reader->program, "range_constraints"), symbol);
  const json_t *bound = json_object_get(range, side);
  return json_is_integer(bound)
             ? EY_MAX(-EY_MAX_SIZE, EY_MIN(json_integer_value(bound), EY_MAX_SIZE))
             : open;
}

// PyTorch traces as if a size were at least 2, and then lets it be 1.
static int64_t least_of(function_t *function, const char *symbol, int64_t open) {
  int64_t least = bound_of(function, symbol, "min_val", open);
  return least == 2 ? 1 : least;
}

static bool is_numbered(const char *symbol) {
  return (*symbol == 's' || *symbol == 'u') && symbol[1] &&
         !symbol[1 + strspn(symbol + 1, "0123456789")];
}

// A size is called INPUT.AXIS, unless the symbol has a better name than PyTorch's own s17.
static ey_index_t input_size(function_t *function, const json_t *size, const char *input,
                             int axis) {
  ey_graph_t *graph = function->graph;
  ey_pt2_t *reader = function->reader;
  const char *formula = ey_pt2_formula(reader, size), *symbol = ey_pt2_symbol(reader, formula);
  ey_index_t known = formula && !symbol ? NULL : ey_pt2_size(reader, size);
  if (known) return ey_aten_extent(graph, known);
  bool is_named = symbol && !is_numbered(symbol);
  const char *name = is_named ? symbol : ey_arena_format(graph->arena, "%s.%d", input, axis);
  int64_t least = symbol ? EY_MAX(least_of(function, symbol, 0), 0) : 0;
  int64_t most = symbol ? bound_of(function, symbol, "max_val", EY_MAX_SIZE) : EY_MAX_SIZE;
  int64_t pinned = ey_pinned_size(reader->options, name);
  if (most < least || (pinned >= 0 && (pinned < least || pinned > most)))
    ey_fail(graph, EY_INVALID_ARGUMENT, "\"%s\" lies outside the range that it was exported for",
            name);
  ey_index_t value = pinned >= 0 ? ey_int(graph, pinned) : ey_symbol(graph, name, least, most);
  if (symbol) ey_pt2_learn_size(reader, size, value, false);
  return value;
}

static ey_aten_value_t *import_input(function_t *function, const json_t *argument,
                                     const char *name) {
  ey_graph_t *graph = function->graph;
  const json_t *description = description_of(function, name),
               *sizes = json_object_get(description, "sizes");
  ey_dtype_t dtype = description ? ey_pt2_dtype(function->reader, description)
                     : json_object_get(argument, "as_sym_float") ? EY_F64
                     : json_object_get(argument, "as_sym_bool")  ? EY_BOOL
                                                                 : EY_I64;
  ey_node_t *node = ey_bound_input(graph, function->reader->options, name);
  if (node) ey_require_bound_type(graph, node, dtype);
  if (!node) {
    ey_indices_t shape = {0};
    for (size_t i = 0; i < json_array_size(sizes); i++)
      ey_append(graph, &shape, input_size(function, json_array_get(sizes, i), name, (int)i));
    node = ey_argument(graph, ey_interleaved_type(graph, dtype, shape), name);
    ey_require_rank(graph, node, 0, EY_MAX_RANK, "an input");
    ey_add_port(graph, &function->inputs, name, dtype);
  }
  return ey_aten_new(graph,
                     (ey_aten_value_t){description ? EY_ATEN_TENSOR : EY_ATEN_NUMBER,
                                       ey_separate(graph, node, ey_dtype_is_complex(dtype))});
}

static void relate_integer(function_t *function, const char *name, ey_aten_value_t *value) {
  ey_graph_t *graph = function->graph;
  ey_pt2_t *reader = function->reader;
  const json_t *size =
      json_object_get(json_object_get(function->scope.json, "sym_int_values"), name);
  const char *symbol = size ? ey_pt2_symbol(reader, ey_pt2_formula(reader, size)) : NULL;
  if (!size) return;
  value->region = graph->region;
  value->size =
      ey_size_from(graph, ey_only_element(graph, value->tensor.real),
                   symbol ? least_of(function, symbol, -EY_MAX_SIZE) : -EY_MAX_SIZE,
                   symbol ? bound_of(function, symbol, "max_val", EY_MAX_SIZE) : EY_MAX_SIZE);
  ey_pt2_learn_size(reader, size, value->size, false);
  ey_index_t declared = ey_pt2_size(reader, size);
  if (declared) ey_require_equal(graph, value->size, declared, "it does not fit the other inputs");
}

// Ties a size such as 2 * n to the others.
static void relate_tensor(function_t *function, const json_t *description, ey_aten_value_t *value) {
  const json_t *sizes = json_object_get(description, "sizes");
  ey_require_rank(function->graph, value->tensor.real, (int)json_array_size(sizes),
                  (int)json_array_size(sizes), "the input");
  for (int i = 0; i < ey_rank_of(value->tensor.real); i++)
    ey_pt2_learn_size(function->reader, json_array_get(sizes, (size_t)i),
                      value->tensor.real->shape.at[i], true);
  ey_aten_type_t type = ey_pt2_type(function->reader, description);
  value->tensor = ey_aten_conform(function->graph, value->tensor, &type);
  value->layout = type.layout;
}

static ey_strings_t import_inputs(function_t *function) {
  ey_pt2_t *reader = function->reader;
  ey_strings_t names = {0};
  for (size_t i = 0; i < json_array_size(function->input_specs); i++) {
    const json_t *argument = json_object_get(
        json_object_get(json_array_get(function->input_specs, i), "user_input"), "arg");
    const char *name = argument ? ey_pt2_name(reader, argument) : NULL;
    if (!name) continue;
    locate(function, "input", name);
    ey_aten_value_t *value = import_input(function, argument, name);
    ey_map_put_string(&function->scope.values, name, value);
    ey_map_put_string(&reader->inputs, name, value);
    EY_PUSH(function->graph->arena, names, name);
  }
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < names.count; i++) {
      locate(function, "input", names.items[i]);
      ey_aten_value_t *value = ey_map_get_string(&reader->inputs, names.items[i]);
      const json_t *description = description_of(function, names.items[i]);
      if (round == 0 && !description) relate_integer(function, names.items[i], value);
      if (round == 1 && description) relate_tensor(function, description, value);
    }
  return names;
}

static void add_result(function_t *function, const char *name, ey_complex_t tensor) {
  ey_graph_t *graph = function->graph;
  EY_PUSH(graph->arena, function->results, ey_interleave(graph, tensor));
  ey_add_port(graph, &function->outputs, name, ey_dtype_of_parts(tensor));
}

// A program that has been made functional lists its writes among its outputs.
static ey_aten_value_t *target_of_write(function_t *function, const char *kind,
                                        const json_t *spec) {
  const char *suffix = strstr(kind, "_mutation");
  if (!suffix)
    ey_fail(function->graph, EY_UNIMPLEMENTED,
            "an output of the kind %s is not supported; Eyrie computes no gradients", kind);
  const char *name =
      ey_pt2_text(function->reader, spec,
                  ey_arena_format(function->graph->arena, "%.*s_name", (int)(suffix - kind), kind));
  const weight_t *weight = ey_map_get_string(&function->by_name, name);
  ey_aten_value_t *target = ey_starts_with(kind, "user")
                                ? ey_map_get_string(&function->reader->inputs, name)
                            : weight ? weight->value
                                     : NULL;
  if (!target)
    ey_fail(function->graph, EY_INVALID_ARGUMENT, "\"%s\" is written to, and is no input", name);
  return target;
}

static void import_outputs(function_t *function, ey_aten_values_t values) {
  ey_graph_t *graph = function->graph;
  ey_require_count(graph, values.count, (int64_t)json_array_size(function->output_specs),
                   "outputs");
  ey_complex_t *tensors = EY_NEW_ARRAY(graph->arena, ey_complex_t, values.count);
  for (int i = 0; i < values.count; i++)
    if (values.items[i]->kind != EY_ATEN_NONE) tensors[i] = ey_aten_read(graph, values.items[i]);
  for (int i = 0; i < values.count; i++) {
    const json_t *spec;
    const char *kind =
        ey_pt2_choice(function->reader, json_array_get(function->output_specs, (size_t)i), &spec);
    if (!tensors[i].real) continue;
    if (!strcmp(kind, "user_output")) {
      add_result(function,
                 ey_pt2_name(function->reader, ey_pt2_field(function->reader, spec, "arg")),
                 tensors[i]);
      continue;
    }
    ey_aten_value_t *target = target_of_write(function, kind, spec);
    ey_aten_write(
        graph, target,
        ey_aten_conform(graph, tensors[i], &(ey_aten_type_t){ey_dtype_of_parts(target->tensor)}));
  }
}

// Returns whether it has found new state, which the graph has so far read as a constant.
static bool store_weights(function_t *function) {
  ey_graph_t *graph = function->graph;
  bool has_found = false;
  for (int i = 0; i < function->weights.count; i++) {
    weight_t *weight = function->weights.items[i];
    if (!weight->value->version) continue;
    if (!weight->is_state) weight->global = graph->global_count++;
    has_found |= !weight->is_state;
    weight->is_state = true;
    ey_global_store(graph, weight->global, ey_interleave(graph, weight->value->tensor));
  }
  return has_found;
}

static ey_region_t *import_body(function_t *function) {
  ey_graph_t *graph = function->graph;
  ey_pt2_t *reader = function->reader;
  function->scope.values = reader->sizes = reader->inputs = (ey_map_t){graph->arena};
  function->inputs.count = function->outputs.count = function->results.count = 0;
  reader->table->has_wrong_shapes = false;
  ey_region_t *body = ey_region_begin(graph);
  ey_strings_t names = import_inputs(function);
  load_weights(function);
  graph->location = reader->archive.path;
  ey_pt2_require_guards(reader);
  import_outputs(function, ey_pt2_run(&function->scope));
  for (int i = 0; i < names.count; i++) {
    const ey_aten_value_t *input = ey_map_get_string(&reader->inputs, names.items[i]);
    if (input->version)
      add_result(function, ey_arena_format(graph->arena, "%s_written", names.items[i]),
                 input->tensor);
  }
  bool must_repeat = store_weights(function);
  ey_region_end(graph, function->results.items, function->results.count);
  return must_repeat ? import_body(function) : body;
}

static void import_initialiser(function_t *function) {
  ey_graph_t *graph = function->graph;
  ey_region_t *body = ey_region_begin(graph);
  ey_map_t by_member = {graph->arena};
  for (int i = 0; i < function->weights.count; i++) {
    const weight_t *weight = function->weights.items[i],
                   *other = ey_map_get_string(&by_member, weight->stored.member);
    locate(function, "weight", weight->name);
    if (other && (other->is_state || weight->is_state))
      ey_fail(graph, EY_UNIMPLEMENTED,
              "it shares part of its memory with \"%s\", and one of them is written to",
              other->name);
    ey_map_put_string(&by_member, weight->stored.member, weight);
    if (weight->is_state)
      ey_global_store(graph, weight->global, ey_interleave(graph, weight->stored.tensor));
  }
  ey_region_end(graph, NULL, 0);
  if (body->effects.count)
    EY_PUSH(graph->arena, graph->functions,
            {.name = "__initialize", .kind = EY_FUNCTION_INITIALIZER, .body = body});
}

void ey_import_pt2(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  ey_arena_t *arena = graph->arena;
  ey_pt2_t reader = {graph,
                     options,
                     ey_aten_table(graph, options),
                     ey_zip_open(arena, source.path, source.data, source.size),
                     .members = {arena},
                     .contents = {arena},
                     .sizes = {arena}};
  ey_pt2_open(&reader);
  const json_t *module = ey_pt2_field(&reader, reader.program, "graph_module"),
               *signature = ey_pt2_field(&reader, module, "signature");
  function_t function = {&reader,
                         graph,
                         ey_pt2_field(&reader, signature, "input_specs"),
                         ey_pt2_field(&reader, signature, "output_specs"),
                         {&reader, ey_pt2_field(&reader, module, "graph")},
                         .by_identity = {arena},
                         .by_name = {arena},
                         .by_placeholder = {arena}};
  ey_pt2_check_support(&reader, function.scope.json);
  graph->has_wide_halves = true;
  read_weights(&function);
  ey_region_t *body = import_body(&function);
  EY_PUSH(arena, graph->functions,
          {.name = "main",
           .flags = EY_FUNCTION_HAS_ASYNCHRONOUS_TWIN,
           .body = body,
           .inputs = function.inputs.items,
           .outputs = function.outputs.items});
  import_initialiser(&function);
}
