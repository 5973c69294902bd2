// The members of a .pt2 file: its JSON, and its weights.
#include <inttypes.h>

#include "base/text.h"
#include "compiler/import/torch/program.h"

enum { SCHEMA_VERSION = 8, STRIDED_LAYOUT = 7, FEWEST_EXTERNAL_ELEMENTS = 100 };

static _Noreturn void refuse_damaged(ey_pt2_t *reader, const char *what) {
  ey_fail(reader->graph, EY_INVALID_ARGUMENT, "the program is damaged: %s is missing or malformed",
          what);
}

const json_t *ey_pt2_field(ey_pt2_t *reader, const json_t *object, const char *key) {
  const json_t *value = json_object_get(object, key);
  if (!value) refuse_damaged(reader, ey_arena_format(reader->graph->arena, "\"%s\"", key));
  return value;
}

const char *ey_pt2_text(ey_pt2_t *reader, const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  if (!text) refuse_damaged(reader, ey_arena_format(reader->graph->arena, "\"%s\"", key));
  return text;
}

int64_t ey_pt2_integer(ey_pt2_t *reader, const json_t *number) {
  if (json_is_boolean(number)) return json_is_true(number);
  if (!json_is_integer(number)) refuse_damaged(reader, "an integer");
  return json_integer_value(number);
}

const char *ey_pt2_choice(ey_pt2_t *reader, const json_t *choice, const json_t **value) {
  if (json_object_size(choice) != 1) refuse_damaged(reader, "an argument");
  void *member = json_object_iter((json_t *)choice);
  *value = json_object_iter_value(member);
  return json_object_iter_key(member);
}

ey_dtype_t ey_pt2_dtype(ey_pt2_t *reader, const json_t *description) {
  static const ey_dtype_t dtypes[] = {
      [1] = EY_U8, EY_I8,         EY_I16,        EY_I32,       EY_I64,  EY_F16,        EY_F32,
      EY_F64,      [10] = EY_C64, EY_C128,       EY_BOOL,      EY_BF16, [28] = EY_U16, EY_F8E4M3FN,
      EY_F8E5M2,   EY_F8E4M3FNUZ, EY_F8E5M2FNUZ, EY_F8E8M0FNU, EY_U32,  EY_U64};
  int64_t code = ey_pt2_integer(reader, ey_pt2_field(reader, description, "dtype"));
  if (code < 0 || code >= (int64_t)EY_COUNT_OF(dtypes) || !dtypes[code])
    ey_fail(reader->graph, EY_UNIMPLEMENTED,
            "the element type numbered %" PRId64 " is not supported", code);
  if (ey_pt2_integer(reader, ey_pt2_field(reader, description, "layout")) != STRIDED_LAYOUT)
    ey_fail(reader->graph, EY_UNIMPLEMENTED,
            "sparse tensors are not supported; call to_dense() first");
  return dtypes[code];
}

static const json_t *json_member(ey_pt2_t *reader, const char *name) {
  const ey_zip_member_t *member = ey_map_get_string(&reader->members, name);
  return member ? ey_parse_json(reader->graph, ey_zip_read(&reader->archive, member), member->size)
                : NULL;
}

static const json_t *payloads(ey_pt2_t *reader, const char *folder, const char *model) {
  const char *name =
      ey_arena_format(reader->graph->arena, "data/%s/%s_%s_config.json", folder, model, folder);
  return json_object_get(json_member(reader, name), "config");
}

// The model that torch.export.load would give, or else the first.
static const char *list_members(ey_pt2_t *reader) {
  const char *model = NULL;
  for (int i = 0; i < reader->archive.members.count; i++) {
    const ey_zip_member_t *member = &reader->archive.members.items[i];
    const char *slash = strchr(member->name, '/');
    if (!slash) continue;
    ey_map_put_string(&reader->members, slash + 1, member);
    const char *dot = strrchr(slash, '.'), *stem = slash + strlen("/models");
    if (!ey_starts_with(slash, "/models/") || !dot || strcmp(dot, ".json") != 0) continue;
    if (!model || !strcmp(stem, "/model.json"))
      model = ey_arena_string(reader->graph->arena, stem + 1, (size_t)(dot - stem - 1));
  }
  return model;
}

void ey_pt2_open(ey_pt2_t *reader) {
  ey_graph_t *graph = reader->graph;
  const char *model = list_members(reader);
  if (!model)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "the archive holds no graph, as one from AOTInductor does not, or is from before "
            "PyTorch 2.9; "
            "write it with torch.export.save of a later version");
  reader->program = json_member(reader, ey_arena_format(graph->arena, "models/%s.json", model));
  const json_t *version =
      ey_pt2_field(reader, ey_pt2_field(reader, reader->program, "schema_version"), "major");
  if (ey_pt2_integer(reader, version) != SCHEMA_VERSION)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "the program has version %" PRId64 " of PyTorch's schema, and Eyrie reads version %d",
            ey_pt2_integer(reader, version), SCHEMA_VERSION);
  const ey_zip_member_t *order = ey_map_get_string(&reader->members, "byteorder");
  if (order && order->size == 3) ey_fail(graph, EY_UNIMPLEMENTED, "the weights are big-endian");
  reader->payloads[0] = payloads(reader, "weights", model);
  reader->payloads[1] = payloads(reader, "constants", model);
}

static ey_index_t static_size(ey_pt2_t *reader, const json_t *size) {
  int64_t value = ey_pt2_integer(reader, ey_pt2_field(reader, size, "as_int"));
  if (value < 0 || value > EY_MAX_SIZE) refuse_damaged(reader, "a weight's size");
  return ey_int(reader->graph, value);
}

static ey_indices_t static_sizes(ey_pt2_t *reader, const json_t *list, int scale) {
  ey_indices_t sizes = {0};
  for (size_t i = 0; i < json_array_size(list); i++)
    ey_append(reader->graph, &sizes,
              ey_index_scale(reader->graph, static_size(reader, json_array_get(list, i)), scale));
  return sizes;
}

static ey_node_t *stored_tensor(ey_pt2_t *reader, const ey_zip_member_t *member,
                                const json_t *description) {
  ey_graph_t *graph = reader->graph;
  ey_dtype_t dtype = ey_pt2_dtype(reader, description);
  int parts = ey_dtype_is_complex(dtype) ? 2 : 1;
  ey_type_t type = ey_interleaved_type(
      graph, dtype, static_sizes(reader, ey_pt2_field(reader, description, "sizes"), 1));
  ey_indices_t strides = static_sizes(reader, ey_pt2_field(reader, description, "strides"), parts);
  if (parts == 2) ey_append(graph, &strides, ey_int(graph, 1));
  ey_index_t offset = ey_index_scale(
      graph, static_size(reader, ey_pt2_field(reader, description, "storage_offset")), parts);
  if (!ey_map_get(&reader->contents, member))
    ey_map_put(&reader->contents, member, ey_zip_read(&reader->archive, member));
  const uint8_t *bytes = ey_map_get(&reader->contents, member);
  uint64_t width = ey_dtype_bytes(type.dtype, 1);
  ey_indices_t length = EY_INDICES(ey_int(graph, (int64_t)(member->size / width)));
  ey_node_t *view = ey_aten_strided(graph, ey_constant(graph, type.dtype, length, bytes),
                                    type.shape, strides, offset);
  if (ey_is_int(ey_product(graph, type.shape), 0) ||
      !ey_aten_is_contiguous(ey_pt2_type(reader, description).layout))
    return view;
  return ey_constant(graph, type.dtype, type.shape, bytes + (uint64_t)offset->constant * width);
}

ey_pt2_weight_t ey_pt2_weight(ey_pt2_t *reader, const char *name) {
  ey_graph_t *graph = reader->graph;
  bool is_constant = !json_object_get(reader->payloads[0], name);
  const json_t *payload = json_object_get(reader->payloads[is_constant], name);
  if (!payload)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "its elements are missing, or pickled as they were before PyTorch 2.9; save the "
            "program again");
  if (json_is_true(json_object_get(payload, "use_pickle")))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "it is a pickled subclass of Tensor; make it a plain tensor before exporting");
  const char *path =
      ey_arena_format(graph->arena, "data/%s/%s", is_constant ? "constants" : "weights",
                      ey_pt2_text(reader, payload, "path_name"));
  const ey_zip_member_t *member = ey_map_get_string(&reader->members, path);
  if (!member) refuse_damaged(reader, path);
  const json_t *description = ey_pt2_field(reader, payload, "tensor_meta");
  ey_node_t *stored = stored_tensor(reader, member, description);
  if (reader->options->externalizes_weights && !is_constant &&
      ey_product(graph, stored->shape)->constant >= FEWEST_EXTERNAL_ELEMENTS)
    stored = ey_parameter(graph, ey_type_of(stored), "model", name);
  ey_aten_type_t type = ey_pt2_type(reader, description);
  ey_text_t identity = {graph->arena};
  ey_text_printf(&identity, "%s %d %" PRId64, path, type.dtype, type.layout->offset->constant);
  for (int i = 0; i < type.shape.count; i++)
    ey_text_printf(&identity, " %" PRId64 ":%" PRId64, type.layout->sizes.at[i],
                   type.layout->strides.at[i]);
  return (ey_pt2_weight_t){ey_separate(graph, stored, ey_dtype_is_complex(type.dtype)), path,
                           identity.data, type.layout};
}
