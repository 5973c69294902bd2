// The table of file formats: how to recognise each, and how to read it or what to say instead.
#include "compiler/import/import.h"

#include <inttypes.h>
#include <string.h>

#include "base/wrong_files.h"
#include "compiler/import/llm/llm.h"
#include "compiler/import/mlir/mlir.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/import/ports.h"
#include "compiler/import/tflite/tflite.h"
#include "compiler/import/torch/pt2.h"

enum { IR_VERSION_TAG = 0x08 };

// A file has the format if it passes each test that the row has.
typedef struct {
  size_t offset;
  const char *magic;    // the bytes at that offset
  const char *mention;  // text within the first 512 bytes
  bool (*recognises)(ey_source_t source);
  void (*read)(ey_graph_t *graph, ey_source_t source, const ey_options_t *options);
  const char *advice;  // for a format with no reader; follows "this is"
} format_t;

static bool has_at(ey_source_t source, size_t offset, const char *magic) {
  size_t length = strlen(magic);
  return source.size >= offset + length && memcmp(source.data + offset, magic, length) == 0;
}

// An ONNX file nearly always begins with its IR version.
static bool is_onnx(ey_source_t source) {
  return source.size > 2 && source.data[0] == IR_VERSION_TAG && source.data[1] != 0;
}

// The first byte after any byte order mark and white space, or 0.
static char first_visible(ey_source_t source) {
  for (size_t i = has_at(source, 0, "\xEF\xBB\xBF") ? 3 : 0; i < source.size; i++)
    if (!source.data[i] || !strchr(" \t\r\n", source.data[i])) return (char)source.data[i];
  return 0;
}

static bool is_control(uint8_t byte) { return byte < ' ' && (!byte || !strchr("\t\r\n", byte)); }

// A stray control character, such as a terminal's colour code, does not make text binary.
static bool is_text(ey_source_t source) {
  size_t size = EY_MIN(source.size, 256), control_count = 0;
  for (size_t i = 0; i < size; i++) control_count += is_control(source.data[i]);
  return source.data[0] != IR_VERSION_TAG && control_count <= size / 32;
}

static bool is_markup(ey_source_t source) {
  return is_text(source) && first_visible(source) == '<';
}

// MLIR may begin with its resources, which `{-#` opens.
static bool is_json(ey_source_t source) {
  return is_text(source) && first_visible(source) == '{' && !has_at(source, 0, "{-#");
}

static bool is_llm_config(ey_source_t source) {
  return is_json(source) && ey_is_llm_config(source);
}

// What jax.export's `serialize` writes is a FlatBuffer with no magic. It holds the module as a
// vector, whose length comes just before it.
static ey_source_t exported_module(ey_source_t source) {
  static const char start[] = "ML\xEFR\x0DStableHLO_v";
  const uint8_t *found = memmem(source.data, source.size, start, strlen(start));
  uint32_t size = 0;
  if (found && found - source.data >= 4) memcpy(&size, found - 4, sizeof size);
  if (size && !ey_span_fits((uint64_t)(found - source.data), size, source.size)) size = 0;
  return (ey_source_t){source.path, found, size};
}

static bool is_jax_export(ey_source_t source) {
  return source.size > 4 && !source.data[2] && !source.data[3] && exported_module(source).size;
}

static void import_jax_export(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  ey_import_mlir_bytecode(graph, exported_module(source), options);
}

#define ZIP "PK\x03\x04"
static const char wide_text[] = "UTF-16 text; save it as UTF-8";
static const char checkpoint[] =
    "a PyTorch checkpoint, which holds no graph that Eyrie reads; load it in PyTorch and export it "
    "with torch.export.export and torch.export.save";
static const char iree_module[] =
    "an IREE module (.vmfb), which only the IREE release that wrote it can read; compile the "
    "source model with `eyrie compile`";

// The first row that matches is taken.
static const format_t formats[] = {
    // First, since the producer's name that follows the version could look like any magic.
    {.recognises = is_onnx, .read = ey_import_onnx},
    {.recognises = ey_is_pt2, .read = ey_import_pt2},
    {0, ZIP, "module.fb", .advice = iree_module},
    {0, ZIP, ".pkl", .advice = checkpoint},
    {0, ZIP, "/data/", .advice = checkpoint},
    {0, ZIP, .advice = "a zip archive; unpack it or, if PyTorch wrote it, use torch.export.save"},
    {0, "\xFF\xFE", .advice = wide_text},
    {0, "\xFE\xFF", .advice = wide_text},
    {0, EY_MODULE_MAGIC, .advice = "already a compiled module; run it with `eyrie run`"},
    {4, "IREE", .advice = iree_module},
    {8, "IREE", .advice = iree_module},
    {0, "\x80\x02", .advice = checkpoint},
    {0, "\x80\x04\x95", .advice = "a Python pickle; export the model that it holds to ONNX"},
    {0, "\x1F\x8B", .advice = "a gzip archive; unpack it first"},
    {0, "ML\xEFR", .read = ey_import_mlir_bytecode},
    {0, "GGUF", .read = ey_import_gguf},
    {8, "{\"",
     .advice = "a safetensors file, with weights and no graph; give a language model's folder, or "
               "export the model to ONNX"},
    {0, "\x93NUMPY", .advice = "a NumPy array, not a model; pass it to `eyrie run --input=@FILE`"},
    {4, "TFL3", .read = ey_import_tflite},
    {4, "ORTM",
     .advice = "ONNX Runtime's own .ort format; compile the .onnx file that it came from"},
    {0, "\x89HDF", .advice = "an HDF5 (Keras) file; convert it to ONNX, for example with tf2onnx"},
    {.recognises = is_jax_export, .read = import_jax_export},
    {.recognises = is_markup,
     .advice = "a web page, not a model; download the file again from its raw link"},
    {.recognises = is_llm_config, .read = ey_import_llm_folder},
    {.recognises = is_json,
     .advice = "JSON, such as a configuration file or a server's error, and not a model"},
    {.recognises = is_text, .read = ey_import_mlir},
    {.read = ey_import_onnx},  // protobuf has no magic, and its fields may come in any order
};

static bool has_format(ey_source_t source, const format_t *format) {
  const char *mention = format->mention;
  return (!format->magic || has_at(source, format->offset, format->magic)) &&
         (!mention || memmem(source.data, EY_MIN(source.size, 512), mention, strlen(mention))) &&
         (!format->recognises || format->recognises(source));
}

static void append_dynamic_sizes(ey_text_t *names, ey_map_t *seen, const ey_node_t *input) {
  for (int axis = 0; axis < input->shape.count; axis++) {
    const ey_atom_t *symbol = ey_as_atom(input->shape.at[axis]);
    if (!symbol || !symbol->name || !*symbol->name || ey_map_get(seen, symbol)) continue;
    ey_map_put(seen, symbol, symbol);
    ey_text_printf(names, "%s\"%s\"", names->length ? ", " : "; the dynamic ones are ",
                   symbol->name);
  }
}

static void check_pins_used(ey_graph_t *graph, const ey_options_t *options) {
  for (int i = 0; i < options->pinned_sizes.count; i++) {
    if (options->pinned_sizes.items[i].was_used) continue;
    ey_text_t names = {graph->arena};
    ey_map_t seen = {graph->arena};
    for (int j = 0; j < graph->functions.count; j++) {
      const ey_nodes_t *inputs = &graph->functions.items[j].body->arguments;
      for (int k = 0; k < inputs->count; k++) append_dynamic_sizes(&names, &seen, inputs->items[k]);
    }
    ey_fail(graph, EY_INVALID_ARGUMENT, "--dim names \"%s\", and no input has such a dimension%s",
            options->pinned_sizes.items[i].name, ey_text_string(&names));
  }
}

static void check_pinned_sizes(ey_graph_t *graph, const ey_options_t *options) {
  for (int i = 0; i < options->pinned_sizes.count; i++) {
    const ey_pinned_size_t *pin = &options->pinned_sizes.items[i];
    if (pin->size > EY_MAX_SIZE)
      ey_fail(graph, EY_INVALID_ARGUMENT,
              "--dim makes \"%s\" %" PRId64 ", and a dimension can be at most %" PRId64, pin->name,
              pin->size, EY_MAX_SIZE);
  }
}

void ey_import(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  graph->location = source.path;
  const char *explanation = ey_explain_failed_download(source.data, source.size);
  if (explanation) ey_fail(graph, EY_INVALID_ARGUMENT, "the file %s", explanation);
  const format_t *format = formats;
  while (!has_format(source, format)) format++;
  if (!format->read) ey_fail(graph, EY_INVALID_ARGUMENT, "this is %s", format->advice);
  check_pinned_sizes(graph, options);
  format->read(graph, source, options);
  graph->location = source.path;
  graph->origin = NULL;
  ey_check_bindings_used(graph, options);
  check_pins_used(graph, options);
  ey_check_shapes_used(graph, options);
}
