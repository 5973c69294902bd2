// Field numbers follow schema.fbs, version 3, of the LiteRT project.
#include "compiler/import/tflite/model.h"

#include <inttypes.h>

enum { SCHEMA_VERSION = 3, CUSTOM_CODE = 32 };

enum { MODEL_VERSION, MODEL_CODES, MODEL_SUBGRAPHS, MODEL_BUFFERS = 4, MODEL_SIGNATURES = 7 };
enum { CODE_SHORT, CODE_CUSTOM_NAME, CODE_VERSION, CODE_LONG };
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS, SUBGRAPH_NAME };
enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4 };
enum { PORT_NAME, PORT_TENSOR };
enum { SCALES = 2, ZERO_POINTS, SCHEME, SCHEME_DETAILS, QUANTISED_AXIS };
enum {
  TENSOR_SHAPE,
  TENSOR_TYPE,
  TENSOR_BUFFER,
  TENSOR_NAME,
  TENSOR_QUANTISATION,
  TENSOR_IS_VARIABLE,
  TENSOR_SPARSITY,
  TENSOR_SIGNATURE,
  TENSOR_EXTERNAL_BUFFER = 10,
};
enum {
  OPERATOR_CODE,
  OPERATOR_INPUTS,
  OPERATOR_OUTPUTS,
  OPERATOR_OPTIONS_TYPE,
  OPERATOR_CUSTOM_OPTIONS = 5,
  OPERATOR_INTERMEDIATES = 8,
  OPERATOR_CUSTOM_OFFSET,
  OPERATOR_SECOND_OPTIONS_TYPE = 11,
};

static const struct {
  const char *name;
  ey_dtype_t dtype;
} types[] = {
    {"FLOAT32", EY_F32},
    {"FLOAT16", EY_F16},
    {"INT32", EY_I32},
    {"UINT8", EY_U8},
    {"INT64", EY_I64},
    {"STRING"},
    {"BOOL", EY_BOOL},
    {"INT16", EY_I16},
    {"COMPLEX64", EY_C64},
    {"INT8", EY_I8},
    {"FLOAT64", EY_F64},
    {"COMPLEX128", EY_C128},
    {"UINT64", EY_U64},
    {"RESOURCE"},
    {"VARIANT"},
    {"UINT32", EY_U32},
    {"UINT16", EY_U16},
    {"INT4", EY_I4},
    {"BFLOAT16", EY_BF16},
    {"INT2", EY_I2},
    {"UINT4", EY_U4},
    {"FLOAT8_E4M3FN", EY_F8E4M3FN},
    {"FLOAT8_E5M2", EY_F8E5M2},
};

const char *ey_tflite_type_name(int type) {
  return (size_t)type < EY_COUNT_OF(types) ? types[type].name : "a type that is newer than Eyrie";
}

typedef struct {
  ey_graph_t *graph;
  ey_flat_vector_t codes, buffers;
  // Tables may share their lists, so a small file could otherwise decode to a huge model.
  int64_t items_left;
} decoder_t;

static ey_flat_vector_t counted_list(decoder_t *decoder, ey_flat_table_t table, int field,
                                     ey_dtype_t dtype) {
  ey_flat_vector_t list = ey_flat_vector(table, field, dtype);
  decoder->items_left -= list.count;
  if (decoder->items_left < 0)
    ey_fail(decoder->graph, EY_RESOURCE_EXHAUSTED,
            "the file is damaged: it lists more tensors and operators than it has bytes");
  return list;
}

// A file of over 2 GB keeps its data after the FlatBuffer. The next field after `far_field`, which
// holds the offset, holds the size. An offset of 1 is a converter's placeholder.
static const uint8_t *near_or_far_bytes(ey_flat_table_t table, int near_field, int far_field,
                                        uint64_t *size) {
  uint64_t offset = (uint64_t)ey_flat_integer(table, far_field, EY_U64, 0);
  if (offset > 1) {
    *size = (uint64_t)ey_flat_integer(table, far_field + 1, EY_U64, 0);
    return ey_flat_bytes(table.file, offset, *size);
  }
  ey_flat_vector_t bytes = ey_flat_vector(table, near_field, EY_U8);
  *size = (uint64_t)bytes.count;
  return bytes.data;
}

static const ey_tflite_tensor_t *decode_tensor(decoder_t *decoder, ey_flat_table_t table) {
  ey_flat_table_t quantisation = ey_flat_table(table, TENSOR_QUANTISATION);
  ey_tflite_tensor_t tensor = {
      .name = ey_flat_string(table, TENSOR_NAME),
      .type = (int)ey_flat_integer(table, TENSOR_TYPE, EY_U8, 0),
      .shape = ey_flat_vector(table, TENSOR_SHAPE, EY_I32),
      .signature = ey_flat_vector(table, TENSOR_SIGNATURE, EY_I32),
      .is_variable = ey_flat_integer(table, TENSOR_IS_VARIABLE, EY_U8, 0),
      .is_external = ey_flat_integer(table, TENSOR_EXTERNAL_BUFFER, EY_U32, 0),
      .sparsity = ey_flat_table(table, TENSOR_SPARSITY),
      .scales = ey_flat_vector(quantisation, SCALES, EY_F32),
      .zero_points = ey_flat_vector(quantisation, ZERO_POINTS, EY_I64),
      .quantised_axis = (int)ey_flat_integer(quantisation, QUANTISED_AXIS, EY_I32, 0),
      .scheme = (int)ey_flat_integer(quantisation, SCHEME, EY_U8, 0),
      .scheme_details = ey_flat_table(quantisation, SCHEME_DETAILS),
  };
  if ((size_t)tensor.type < EY_COUNT_OF(types)) tensor.dtype = types[tensor.type].dtype;
  if (tensor.signature.count != tensor.shape.count) tensor.signature = tensor.shape;
  int64_t buffer = ey_flat_integer(table, TENSOR_BUFFER, EY_U32, 0);
  if (buffer)
    tensor.data = near_or_far_bytes(ey_flat_table_at(decoder->buffers, buffer), BUFFER_DATA,
                                    BUFFER_OFFSET, &tensor.size);
  return EY_COPY(decoder->graph->arena, &tensor);
}

static const ey_tflite_tensor_t *tensor_numbered(ey_graph_t *graph,
                                                 const ey_tflite_subgraph_t *subgraph,
                                                 int64_t number) {
  if (number < 0 || number >= subgraph->tensors.count)
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "the file is damaged: it refers to tensor %" PRId64 " of %d", number,
            subgraph->tensors.count);
  return subgraph->tensors.items[number];
}

static ey_tflite_tensors_t listed_tensors(decoder_t *decoder, const ey_tflite_subgraph_t *subgraph,
                                          ey_flat_table_t table, int field, bool are_optional) {
  ey_flat_vector_t numbers = counted_list(decoder, table, field, EY_I32);
  ey_tflite_tensors_t tensors = {0};
  for (int64_t i = 0; i < numbers.count; i++) {
    int64_t number = ey_flat_integer_at(numbers, i);
    EY_PUSH(
        decoder->graph->arena, tensors,
        are_optional && number == -1 ? NULL : tensor_numbered(decoder->graph, subgraph, number));
  }
  return tensors;
}

// Codes outgrew their first field, a byte, so the larger of the two counts.
static void decode_code(decoder_t *decoder, ey_flat_table_t table,
                        ey_tflite_operator_t *operation) {
  int64_t code = EY_MAX(ey_flat_integer(table, CODE_SHORT, EY_I8, 0),
                        ey_flat_integer(table, CODE_LONG, EY_I32, 0));
  operation->version = (int)ey_flat_integer(table, CODE_VERSION, EY_I32, 1);
  operation->is_custom = code == CUSTOM_CODE;
  operation->type =
      operation->is_custom ? ey_flat_string(table, CODE_CUSTOM_NAME) : ey_tflite_builtin_name(code);
  if (!operation->type)
    operation->type = ey_arena_format(decoder->graph->arena, "built-in operator %" PRId64, code);
}

static ey_tflite_operator_t decode_operator(decoder_t *decoder,
                                            const ey_tflite_subgraph_t *subgraph,
                                            ey_flat_table_t table) {
  ey_tflite_operator_t operation = {
      .inputs = listed_tensors(decoder, subgraph, table, OPERATOR_INPUTS, true),
      .outputs = listed_tensors(decoder, subgraph, table, OPERATOR_OUTPUTS, false),
      .intermediates = listed_tensors(decoder, subgraph, table, OPERATOR_INTERMEDIATES, false),
  };
  int64_t code = ey_flat_integer(table, OPERATOR_CODE, EY_U32, 0);
  decode_code(decoder, ey_flat_table_at(decoder->codes, code), &operation);
  bool is_second = ey_flat_integer(table, OPERATOR_SECOND_OPTIONS_TYPE, EY_U8, 0);
  int field = is_second ? OPERATOR_SECOND_OPTIONS_TYPE : OPERATOR_OPTIONS_TYPE;
  operation.options_type =
      (int)ey_flat_integer(table, field, EY_U8, 0) + (is_second ? EY_TFLITE_SECOND_UNION : 0);
  if (operation.options_type) operation.options = ey_flat_table(table, field + 1);
  operation.custom_options = near_or_far_bytes(table, OPERATOR_CUSTOM_OPTIONS,
                                               OPERATOR_CUSTOM_OFFSET, &operation.custom_size);
  return operation;
}

static ey_tflite_subgraph_t decode_subgraph(decoder_t *decoder, ey_flat_table_t table) {
  ey_arena_t *arena = decoder->graph->arena;
  ey_tflite_subgraph_t subgraph = {ey_flat_string(table, SUBGRAPH_NAME)};
  ey_flat_vector_t tensors = counted_list(decoder, table, SUBGRAPH_TENSORS, EY_U32);
  for (int64_t i = 0; i < tensors.count; i++)
    EY_PUSH(arena, subgraph.tensors, decode_tensor(decoder, ey_flat_table_at(tensors, i)));
  subgraph.inputs = listed_tensors(decoder, &subgraph, table, SUBGRAPH_INPUTS, false);
  subgraph.outputs = listed_tensors(decoder, &subgraph, table, SUBGRAPH_OUTPUTS, false);
  ey_flat_vector_t operators = counted_list(decoder, table, SUBGRAPH_OPERATORS, EY_U32);
  for (int64_t i = 0; i < operators.count; i++)
    EY_PUSH(arena, subgraph.operators,
            decode_operator(decoder, &subgraph, ey_flat_table_at(operators, i)));
  return subgraph;
}

// Gives each port the name that the signature has for its tensor, or else the tensor's own. A
// tensor that is returned twice takes the signature's names for it in turn.
static ey_strings_t port_names(decoder_t *decoder, const ey_tflite_subgraph_t *subgraph,
                               ey_tflite_tensors_t ports, ey_flat_vector_t entries) {
  ey_arena_t *arena = decoder->graph->arena;
  ey_map_t waiting = {arena};
  for (int64_t i = entries.count; i--;) {
    ey_flat_table_t entry = ey_flat_table_at(entries, i);
    const ey_tflite_tensor_t *tensor =
        tensor_numbered(decoder->graph, subgraph, ey_flat_integer(entry, PORT_TENSOR, EY_U32, 0));
    if (!ey_map_get(&waiting, tensor)) ey_map_put(&waiting, tensor, EY_NEW(arena, ey_strings_t));
    ey_strings_t *stack = ey_map_get(&waiting, tensor);
    EY_PUSH(arena, *stack, ey_flat_string(entry, PORT_NAME));
  }
  ey_strings_t names = {0};
  for (int i = 0; i < ports.count; i++) {
    ey_strings_t *stack = ey_map_get(&waiting, ports.items[i]);
    EY_PUSH(arena, names,
            stack && stack->count ? stack->items[--stack->count] : ports.items[i]->name);
  }
  return names;
}

static ey_tflite_signature_t decode_signature(decoder_t *decoder, const ey_tflite_model_t *model,
                                              ey_flat_table_t table) {
  int64_t number = ey_flat_integer(table, SIGNATURE_SUBGRAPH, EY_U32, 0);
  if (number >= model->subgraphs.count)
    ey_fail(decoder->graph, EY_INVALID_ARGUMENT, "the model has no subgraph %" PRId64, number);
  const ey_tflite_subgraph_t *subgraph = &model->subgraphs.items[number];
  decoder->items_left -= subgraph->inputs.count + subgraph->outputs.count;
  ey_flat_vector_t inputs = counted_list(decoder, table, SIGNATURE_INPUTS, EY_U32);
  ey_flat_vector_t outputs = counted_list(decoder, table, SIGNATURE_OUTPUTS, EY_U32);
  return (ey_tflite_signature_t){ey_flat_string(table, SIGNATURE_KEY), subgraph,
                                 port_names(decoder, subgraph, subgraph->inputs, inputs),
                                 port_names(decoder, subgraph, subgraph->outputs, outputs)};
}

ey_tflite_model_t ey_tflite_decode(ey_graph_t *graph, ey_source_t source) {
  ey_flatbuffer_t *file = EY_MAKE(graph->arena, ey_flatbuffer_t, graph, source);
  ey_flat_table_t root = ey_flat_root(file);
  int64_t version = ey_flat_integer(root, MODEL_VERSION, EY_U32, 0);
  if (version != SCHEMA_VERSION)
    ey_fail(graph, EY_UNIMPLEMENTED, "the file has schema version %" PRId64 ", and Eyrie reads %d",
            version, SCHEMA_VERSION);
  decoder_t decoder = {graph, ey_flat_vector(root, MODEL_CODES, EY_U32),
                       ey_flat_vector(root, MODEL_BUFFERS, EY_U32),
                       (int64_t)EY_MIN(source.size, INT32_MAX / 2)};
  ey_tflite_model_t model = {0};
  ey_flat_vector_t subgraphs = counted_list(&decoder, root, MODEL_SUBGRAPHS, EY_U32);
  for (int64_t i = 0; i < subgraphs.count; i++)
    EY_PUSH(graph->arena, model.subgraphs,
            decode_subgraph(&decoder, ey_flat_table_at(subgraphs, i)));
  ey_flat_vector_t signatures = counted_list(&decoder, root, MODEL_SIGNATURES, EY_U32);
  for (int64_t i = 0; i < signatures.count; i++)
    EY_PUSH(graph->arena, model.signatures,
            decode_signature(&decoder, &model, ey_flat_table_at(signatures, i)));
  if (!signatures.count)
    EY_PUSH(graph->arena, model.signatures,
            decode_signature(&decoder, &model, (ey_flat_table_t){0}));
  return model;
}
