#include "compiler/targets/cpu/static_library.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/os/file.h"
#include "base/os/folder.h"
#include "compiler/fold/evaluate.h"
#include "compiler/targets/cpu/dialect.h"
#include "format/bytecode.h"
#include "format/kernel_abi.h"

EY_EMBED(ey_prelude_static_memory, "targets/cpu/prelude/static_memory.h");
EY_EMBED(ey_prelude_static_calls, "targets/cpu/prelude/static_calls.h");

enum { BYTES_PER_LINE = 32 };

typedef struct {
  ey_module_builder_t *module;
  ey_arena_t *arena;
  const char *prefix;
  ey_text_t source, header;
  uint64_t literal_size;  // of the string that is being printed
} library_t;

#define SOURCE(...) ey_text_printf(&library->source, __VA_ARGS__)
#define HEADER(...) ey_text_printf(&library->header, __VA_ARGS__)

static _Noreturn void refuse(ey_arena_t *arena, const char *reason) {
  ey_arena_fail(arena, EY_INVALID_ARGUMENT, "a static library %s", reason);
}

void ey_check_static_library(const ey_options_t *options, ey_targets_t targets, const char *path) {
  const char *name = basename(path), *suffix = strrchr(name, '.');
  if (!suffix || strcmp(suffix, ".c") != 0 || !isalpha((unsigned char)*name))
    refuse(options->arena, "needs -o NAME.c, where NAME starts with a letter");
  if (targets.count != 1 || !targets.items[0].cpu)
    refuse(options->arena, "holds native code for exactly one kind of CPU");
  if (options->parameter_export || options->parameter_splat || options->dump_benchmarks)
    refuse(options->arena, "cannot be written together with parameter files or benchmarks");
}

static void check_self_contained(const library_t *library) {
  const ey_module_builder_t *module = library->module;
  for (int i = 0; i < module->constants.count; i++)
    if (module->constants.items[i].kind != EY_CONSTANT_STORED)
      refuse(library->arena, "holds all its weights; give them with --iree-parameter-import");
  for (int i = 0; i < module->code.count; i += (int)EY_BYTECODE_LENGTH(module->code.items[i])) {
    uint32_t opcode = EY_BYTECODE_OPCODE(module->code.items[i]);
    if (opcode == EY_VM_HOST_CALL) refuse(library->arena, "cannot call host functions");
    if (opcode > EY_VM_HOST_CALL) refuse(library->arena, "cannot use ranks or collectives");
  }
}

// A model's own text reaches the source only through this, or as escaped bytes.
static const char *identifier(ey_arena_t *arena, const char *text) {
  char *copy = (char *)ey_arena_format(arena, "%s", text);
  for (char *next = copy; *next; next++)
    if ((*next & 0x80) || !isalnum(*next)) *next = '_';
  return copy;
}

static const char *name_at(const library_t *library, uint32_t string) {
  return identifier(library->arena, library->module->strings.data + string);
}

// ---- The kernels and the tables ----

ey_text_t ey_print_static_kernels(ey_arena_t *arena, int lanes, const char *compiler_flags,
                                  const ey_text_t *kernels, int count) {
  ey_text_t text = {arena};
  ey_text_printf(&text,
                 "// Written by eyrie " EY_VERSION
                 ". Build it with gcc or clang, and these flags:\n"
                 "// -std=gnu11 -O2 -w -fwrapv -ffp-contract=off -fno-math-errno %s\n"
                 "#define EY_STATIC_LIBRARY\n",
                 compiler_flags);
  ey_print_c_prelude(&text, lanes, kernels, count);
  for (int i = 0; i < count; i++) {
    ey_text_printf(&text, "\nstatic");
    ey_print_c_function(&text, ey_arena_format(arena, "ey_kernel_%d", i), kernels[i]);
  }
  return text;
}

// Compilers read a long string many times faster than a list of numbers.
static void print_bytes(void *context, const void *bytes, size_t size) {
  library_t *library = context;
  for (size_t i = 0; i < size; i++) {
    uint8_t byte = bytes ? ((const uint8_t *)bytes)[i] : 0;
    char escape[] = {'\\', (char)('0' + (byte >> 6)), (char)('0' + (byte >> 3 & 7)),
                     (char)('0' + (byte & 7))};
    if (library->literal_size++ % BYTES_PER_LINE == 0) SOURCE("\"\n\"");
    ey_text_append(&library->source, escape, sizeof escape);
  }
}

static void print_constants(library_t *library) {
  ey_module_builder_t *module = library->module;
  SOURCE("static _Alignas(EY_ALIGNMENT) const char ey_constant_data[] = \"");
  for (int i = 0; i < module->constants.count; i++) {
    print_bytes(library, NULL, module->constants.items[i].offset - library->literal_size);
    ey_stream_constant(module->graph, module->constant_sources.items[i].node, print_bytes, library);
  }
  print_bytes(library, NULL, EY_MODULE_ALIGNMENT);  // for kernels to read past the last
  SOURCE("\";\nstatic const u64 ey_constants[][2] = {\n");
  for (int i = 0; i < module->constants.count; i++)
    SOURCE("{%" PRIu64 ", %" PRIu64 "},\n", module->constants.items[i].offset,
           module->constants.items[i].size);
  SOURCE("{0}};\n");
}

// Only what the kernels use is named, so most models need no maths library.
static void print_math_table(library_t *library, int arity, const char *const *functions,
                             size_t count) {
  const char *name = arity == 1 ? "unary_math" : "binary_math";
  const char *parameters = arity == 1 ? "f64" : "f64, f64";
  const ey_text_t *kernels = &library->module->executables;
  ey_text_t entries = {library->arena};
  for (size_t i = 0; i < count; i++) {
    const char *use = ey_arena_format(library->arena, "EY_MATH_%d(%s,", arity, functions[i]);
    bool is_used = memmem(kernels->data, kernels->length, use, strlen(use));
    if (is_used) SOURCE("f64 %s(%s);\n", functions[i], parameters);
    ey_text_printf(&entries, "%s, ", is_used ? functions[i] : "0");
  }
  SOURCE("static f64 (*const ey_%s[])(%s) = {%s};\n", name, parameters, entries.data);
}

static void print_math_tables(library_t *library) {
#define NAME(function) #function,
  static const char *const unary[] = {EY_UNARY_MATH(NAME)}, *const binary[] = {
                                                                EY_BINARY_MATH(NAME)};
#undef NAME
  print_math_table(library, 1, unary, EY_COUNT_OF(unary));
  print_math_table(library, 2, binary, EY_COUNT_OF(binary));
}

static void print_port_tables(library_t *library) {
  const ey_module_builder_t *module = library->module;
  SOURCE("static const struct { int bits, is_signed; } ey_dtypes[] = {");
  for (ey_dtype_t dtype = 0; dtype < EY_DTYPE_COUNT; dtype++)
    SOURCE("{%d, %d}, ", ey_dtype_bits(dtype), ey_dtype_is_signed(dtype));
  SOURCE("};\nstatic const i64 ey_port_sizes[] = {");
  for (int i = 0; i < module->sizes.count; i++)
    SOURCE("%" PRId64 ", ", module->sizes.items[i].size);
  SOURCE(
      "0};\ntypedef struct { u32 dtype, rank, first_size; } ey_static_port_t;\n"
      "static const ey_static_port_t ey_ports[] = {");
  for (int i = 0; i < module->ports.count; i++) {
    const ey_port_record_t *port = &module->ports.items[i];
    SOURCE("{%u, %u, %u}, ", port->dtype, port->rank, port->first_size);
  }
  SOURCE("{0}};\n");
}

static void print_limits_and_strings(library_t *library) {
  const ey_module_builder_t *module = library->module;
  uint32_t integers = 1, buffers = 1, ports = 1, bindings = 2, sizes = 1;
  for (int i = 0; i < module->functions.count; i++) {
    const ey_function_record_t *function = &module->functions.items[i];
    integers = EY_MAX(integers, module->bodies.items[i].integer_count);
    buffers = EY_MAX(buffers, module->bodies.items[i].buffer_count);
    ports = EY_MAX(ports, EY_MAX(function->input_count, function->output_count));
  }
  for (int i = 0; i < module->kernels.count; i++) {
    bindings = EY_MAX(bindings, module->kernels.items[i].binding_count);
    sizes = EY_MAX(sizes, module->kernels.items[i].size_count);
  }
  SOURCE(
      "enum { EY_INTEGER_COUNT = %u, EY_BUFFER_COUNT = %u, EY_PORT_COUNT = %u, "
      "EY_GLOBAL_COUNT = %d, EY_GLOBAL_RANK = %d, EY_MOST_BINDINGS = %u, EY_MOST_SIZES = %u };\n"
      "static const char ey_strings[] = \"",
      integers, buffers, ports, EY_MAX(module->graph->global_count, 1), EY_MAX_AXES, bindings,
      sizes);
  print_bytes(library, module->strings.data, module->strings.length);
  SOURCE("\";\n");
}

// ---- The interface ----

static void describe_port(library_t *library, const char *array, uint32_t index,
                          const ey_port_record_t *port) {
  HEADER("// %s[%u] is %s: %s[", array, index, name_at(library, port->name),
         ey_dtype_name((ey_dtype_t)port->dtype));
  for (uint32_t axis = 0; axis < port->rank; axis++) {
    const ey_size_record_t *size = &library->module->sizes.items[port->first_size + axis];
    if (size->size >= 0)
      HEADER("%s%" PRId64, axis ? "," : "", size->size);
    else
      HEADER("%s%s", axis ? "," : "", size->name ? name_at(library, size->name) : "?");
  }
  HEADER("]\n");
}

static void print_export(library_t *library, int number) {
  const ey_function_record_t *function = &library->module->functions.items[number];
  const ey_port_record_t *ports = library->module->ports.items + function->first_port;
  const char *prefix = library->prefix;
  const char *signature = ey_arena_format(
      library->arena,
      "const char *%s_call_%s(void *memory, const %s_tensor_t *inputs, %s_tensor_t *outputs)",
      prefix, name_at(library, function->name), prefix, prefix);
  if (strstr(library->header.data, signature))
    refuse(library->arena, "needs function names that differ in their letters or digits");
  HEADER("\n");
  for (uint32_t i = 0; i < function->input_count; i++) describe_port(library, "inputs", i, ports++);
  for (uint32_t i = 0; i < function->output_count; i++)
    describe_port(library, "outputs", i, ports++);
  HEADER("%s;\n", signature);
  SOURCE("%s { return ey_call(memory, ey_function_%d, %u, %u, inputs, outputs); }\n", signature,
         number, function->first_port, function->input_count);
}

static void print_initializer(library_t *library) {
  SOURCE("const char *%s_initialize(void *memory, __SIZE_TYPE__ size) {\n", library->prefix);
  SOURCE("EY_RETURN_FAILURE(ey_initialize(memory, size));\n");
  for (int i = 0; i < library->module->functions.count; i++)
    if (library->module->functions.items[i].kind == EY_FUNCTION_INITIALIZER)
      SOURCE("EY_RETURN_FAILURE(ey_call(memory, ey_function_%d, 0, 0, 0, 0));\n", i);
  SOURCE("return 0;\n}\n");
}

static void print_interface(library_t *library, const char *tensor_type) {
  const char *prefix = library->prefix;
  HEADER(
      "// Written by eyrie " EY_VERSION
      ". Functions return NULL, or a constant string that says what failed.\n"
      "// Outputs lie in `memory` until the next call. One thread at a time may use a `memory`.\n"
      "#ifndef EYRIE_LIBRARY_%s_H\n#define EYRIE_LIBRARY_%s_H\n\n"
      "#include <stddef.h>\n#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
      "// Dense and row-major.\n%s\n"
      "// Call this first. `memory` holds all state and working space, and may not move.\n"
      "const char *%s_initialize(void *memory, size_t size);\n"
      "// A size that is enough for all the calls so far.\nsize_t %s_peak(const void *memory);\n",
      prefix, prefix, tensor_type, prefix, prefix);
  SOURCE("\n__SIZE_TYPE__ %s_peak(const void *memory) { return ey_peak(memory); }\n", prefix);
  print_initializer(library);
  for (int i = 0; i < library->module->functions.count; i++)
    if (ey_function_kind_is_exported(library->module->functions.items[i].kind))
      print_export(library, i);
  HEADER("\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}

static void print_source(library_t *library) {
  const ey_module_builder_t *module = library->module;
  const char *tensor_type = ey_arena_format(
      library->arena,
      "typedef struct {\n  const void *data;\n  int64_t shape[%d];\n} %s_tensor_t;\n", EY_MAX_RANK,
      library->prefix);
  ey_text_append(&library->source, module->executables.data,
                 module->variants.items[0].executable_size);
  SOURCE("\ntypedef __INT64_TYPE__ int64_t;\n%s\n%stypedef %s_tensor_t ey_argument_t;\n",
         ey_prelude_static_memory, tensor_type, library->prefix);
  print_constants(library);
  print_math_tables(library);
  print_port_tables(library);
  print_limits_and_strings(library);
  SOURCE("\n%s", ey_prelude_static_calls);
  for (int i = 0; i < module->functions.count; i++)
    ey_print_static_function(&library->source, module, i);
  print_interface(library, tensor_type);
}

static ey_output_file_t *write_aside(ey_arena_t *arena, const char *path, ey_text_t text) {
  ey_output_file_t *file = ey_output_open_in(arena, path);
  ey_arena_check(arena, ey_output_write(file, text.data, text.length));
  ey_arena_check(arena, ey_output_sync(file));
  return file;
}

void ey_write_static_library(ey_module_builder_t *module, const char *path) {
  ey_arena_t *arena = module->graph->arena;
  const char *stem = ey_arena_string(arena, path, strlen(path) - strlen(".c"));
  library_t library = {module, arena, identifier(arena, basename(stem)), {arena}, {arena}};
  check_self_contained(&library);
  print_source(&library);
  // The two must match. So neither is put in place until both are whole, and the old header goes
  // first: a process that is killed in between leaves no header, and never a wrong one.
  ey_output_file_t *source = write_aside(arena, path, library.source);
  ey_output_file_t *header =
      write_aside(arena, ey_arena_format(arena, "%s.h", stem), library.header);
  ey_file_remove(header->path);
  ey_arena_check(arena, ey_output_commit(source));
  ey_arena_check(arena, ey_output_commit(header));
}
