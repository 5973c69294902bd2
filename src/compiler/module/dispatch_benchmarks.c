// A module that times a variant's kernels one by one. It shares the variant's executable.
//
// Each function dispatches one kernel as often as its input says, on a global buffer of zeros.
#include <string.h>

#include "base/os/file.h"
#include "compiler/module/module.h"

enum { BINDING_ALIGNMENT = 64, ZEROS_SIZE = 4096 };

// A block has no loop, so a count is made up of blocks of these lengths.
static const int block_lengths[] = {64, 8, 1};

typedef struct {
  ey_kernel_use_t use;
  int64_t bytes;  // of all its bindings
} benchmark_t;

typedef EY_LIST(benchmark_t) benchmarks_t;

static int64_t padded_size(ey_graph_t *graph, const ey_node_t *binding) {
  return (int64_t)ey_align_up((uint64_t)ey_byte_size(graph, binding)->constant, BINDING_ALIGNMENT);
}

// Returns -1 if anything about the dispatch is dynamic.
static int64_t static_bytes(ey_graph_t *graph, const ey_kernel_t *kernel) {
  if (kernel->sizes.count || !ey_is_static(kernel->workgroups) ||
      !ey_is_static(kernel->scratch_bytes))
    return -1;
  int64_t bytes = 0;
  for (int i = 0; i < kernel->bindings.count; i++) {
    if (!ey_is_static(ey_byte_size(graph, kernel->bindings.items[i]))) return -1;
    bytes += padded_size(graph, kernel->bindings.items[i]);
  }
  return bytes;
}

// One for each kernel and workgroup count. Checks and loops are left out, since zeros may well fail
// the one and would end the other.
static benchmarks_t choose(ey_graph_t *graph, const ey_kernel_table_t *kernels) {
  benchmarks_t benchmarks = {0};
  ey_map_t seen = {graph->arena};
  for (int i = 0; i < kernels->uses.count; i++) {
    ey_kernel_use_t use = kernels->uses.items[i];
    int64_t bytes = static_bytes(graph, use.step->kernel);
    int64_t key[] = {use.number, use.step->kernel->workgroups->constant};
    if (bytes < 0 || ey_is_effect(use.step->node) || ey_map_get_bytes(&seen, key, sizeof key))
      continue;
    ey_map_put_bytes(&seen, key, sizeof key, use.step);
    EY_PUSH(graph->arena, benchmarks, (benchmark_t){use, bytes});
  }
  return benchmarks;
}

static uint32_t integer(ey_assembler_t *assembler, int64_t value) {
  return ey_register(assembler, ey_int(assembler->graph, value));
}

// Begins a block with no keys over one buffer, and returns the place of its `after` word.
static int begin_block(ey_assembler_t *assembler, uint32_t buffer) {
  EY_ASSEMBLE(assembler, EY_VM_BLOCK, assembler->block_count++, 0, 0, buffer);
  ey_forget_indices(assembler);
  return assembler->instruction + 2;
}

static void end_block(ey_assembler_t *assembler, int after_word) {
  ey_instruction(assembler, EY_VM_END_BLOCK, NULL, 0);
  ey_land_here(assembler, after_word);
}

// Copies a page of zeros to the buffer's start, and then doubles what is there until it is full.
static void assemble_zero_global(ey_assembler_t *assembler, uint32_t global, int64_t bytes,
                                 uint32_t zeros) {
  uint32_t buffer = assembler->buffer_count++;
  EY_ASSEMBLE(assembler, EY_VM_ALLOCATE, buffer, integer(assembler, bytes));
  int after_word = begin_block(assembler, buffer);
  for (int64_t done = 0, length; done < bytes; done += length) {
    length = EY_MIN(done ? done : ZEROS_SIZE, bytes - done);
    EY_ASSEMBLE(assembler, EY_VM_COPY, done ? 0 : EY_RANGE_CONSTANT | zeros, integer(assembler, 0),
                integer(assembler, length), 0, integer(assembler, done),
                integer(assembler, length));
  }
  end_block(assembler, after_word);
  EY_ASSEMBLE(assembler, EY_VM_GLOBAL_STORE, global, buffer);
}

static void add_initializer(ey_module_builder_t *module, benchmarks_t benchmarks) {
  ey_graph_t *graph = module->graph;
  ey_indices_t shape = {0};
  ey_append(graph, &shape, ey_int(graph, ZEROS_SIZE));
  uint32_t zeros = ey_module_constant(
      module, ey_constant(graph, EY_U8, shape, EY_NEW_ARRAY(graph->arena, char, ZEROS_SIZE)));
  ey_function_record_t record = {ey_module_string(module, "__zero_bindings"),
                                 .kind = EY_FUNCTION_INITIALIZER, .repeat_count = 1};
  EY_PUSH(graph->arena, module->functions, record);
  ey_assembler_t assembler = ey_assembler_create(module);
  for (int i = 0; i < benchmarks.count; i++)
    assemble_zero_global(&assembler, (uint32_t)i, benchmarks.items[i].bytes, zeros);
  ey_assembler_finish(&assembler);
}

static void assemble_dispatches(ey_assembler_t *assembler, ey_kernel_use_t use, uint32_t buffer,
                                int count) {
  ey_graph_t *graph = assembler->graph;
  const ey_kernel_t *kernel = use.step->kernel;
  int after_word = begin_block(assembler, buffer);
  ey_words_t words = ey_dispatch_operands(assembler, use);
  int64_t offset = 0;
  for (int i = 0; i < kernel->bindings.count; i++) {
    EY_PUSH(graph->arena, words, 0);
    EY_PUSH(graph->arena, words, integer(assembler, offset));
    EY_PUSH(graph->arena, words,
            ey_register(assembler, ey_byte_size(graph, kernel->bindings.items[i])));
    offset += padded_size(graph, kernel->bindings.items[i]);
  }
  for (int i = 0; i < count; i++)
    ey_instruction(assembler, EY_VM_DISPATCH, words.items, words.count);
  end_block(assembler, after_word);
}

// while (left / length) { dispatch `length` times; left -= length; }
static void assemble_loop(ey_assembler_t *assembler, ey_kernel_use_t use, uint32_t buffer,
                          uint32_t left, int length) {
  uint32_t start = (uint32_t)assembler->code.count, blocks_left = assembler->integer_count++;
  EY_ASSEMBLE(assembler, EY_VM_DIV, blocks_left, left, integer(assembler, length));
  EY_ASSEMBLE(assembler, EY_VM_JUMP_IF_ZERO, blocks_left, 0);
  int exit_word = assembler->code.count - 1;
  assemble_dispatches(assembler, use, buffer, length);
  EY_ASSEMBLE(assembler, EY_VM_ADD, left, left, integer(assembler, -length));
  EY_ASSEMBLE(assembler, EY_VM_JUMP, start);
  ey_land_here(assembler, exit_word);
}

static void add_function(ey_module_builder_t *module, ey_kernel_use_t use, uint32_t global) {
  enum { COUNT_BUFFER, BINDINGS_BUFFER, BUFFER_COUNT };
  ey_arena_t *arena = module->graph->arena;
  const char *name = ey_arena_format(arena, "dispatch_%u_%s_%lldx1x1", use.number,
                                     module->strings.data + module->kernels.items[use.number].name,
                                     (long long)use.step->kernel->workgroups->constant);
  ey_function_record_t record = {
      ey_module_string(module, name), .kind = EY_FUNCTION_DISPATCH_BENCHMARK,
      .first_port = (uint32_t)module->ports.count, .input_count = 1, .repeat_count = 1};
  EY_PUSH(arena, module->functions, record);
  EY_PUSH(arena, module->ports,
          (ey_port_record_t){ey_module_string(module, "repeat_count"), EY_I32, EY_PORT_SCALAR});

  ey_assembler_t assembler = ey_assembler_create(module);
  assembler.buffer_count = BUFFER_COUNT;
  uint32_t left = assembler.integer_count++;
  EY_ASSEMBLE(&assembler, EY_VM_INPUT, COUNT_BUFFER, 0);
  EY_ASSEMBLE(&assembler, EY_VM_READ, left, COUNT_BUFFER, EY_I32);
  ey_assemble_require(&assembler, EY_VM_REQUIRE_AT_MOST, integer(&assembler, 0), left,
                      "the repeat count is negative");
  EY_ASSEMBLE(&assembler, EY_VM_GLOBAL_LOAD, global, BINDINGS_BUFFER);
  for (size_t i = 0; i < EY_COUNT_OF(block_lengths); i++)
    assemble_loop(&assembler, use, BINDINGS_BUFFER, left, block_lengths[i]);
  ey_assembler_finish(&assembler);
}

// A builder with the code of `variant` and no functions yet.
static ey_module_builder_t *copy_variant(const ey_module_builder_t *source,
                                         ey_variant_record_t variant) {
  ey_arena_t *arena = source->graph->arena;
  ey_options_t *options = EY_MAKE(arena, ey_options_t, .arena = arena);
  ey_module_builder_t *module = ey_module_builder_create(source->graph, options);
  const char *strings = source->strings.data;
  for (uint32_t i = 0; i < variant.kernel_count; i++) {
    ey_kernel_record_t kernel = source->kernels.items[variant.first_kernel + i];
    kernel.name = ey_module_string(module, strings + kernel.name);
    EY_PUSH(arena, module->kernels, kernel);
  }
  ey_text_append(&module->executables, source->executables.data + variant.executable_offset,
                 variant.executable_size);
  variant.format = ey_module_string(module, strings + variant.format);
  variant.features = ey_module_string(module, strings + variant.features);
  variant.first_kernel = 0;
  variant.executable_offset = 0;
  EY_PUSH(arena, module->variants, variant);
  return module;
}

void ey_dump_dispatch_benchmarks(const ey_module_builder_t *source,
                                 const ey_kernel_table_t *kernels, ey_variant_record_t variant) {
  const char *folder = source->options->dump_benchmarks;
  if (!folder) return;
  ey_graph_t *graph = source->graph;
  benchmarks_t benchmarks = choose(graph, kernels);
  if (!benchmarks.count) {
    ey_warn(
        source->options,
        "no dispatch has static sizes, so none gets a benchmark; pin sizes with --dim=NAME=SIZE");
    return;
  }
  ey_module_builder_t *module = copy_variant(source, variant);
  add_initializer(module, benchmarks);
  for (int i = 0; i < benchmarks.count; i++)
    add_function(module, benchmarks.items[i].use, (uint32_t)i);

  bool is_stdout = strcmp(folder, "-") == 0;
  if (!is_stdout) ey_arena_check(graph->arena, ey_directory_create(folder));
  // The writer takes the number of globals from the graph.
  int own_global_count = graph->global_count;
  graph->global_count = benchmarks.count;
  const char *path = is_stdout ? "-"
                               : ey_arena_format(graph->arena, "%s/%s_benchmark.eyr", folder,
                                                 kernels->target->name);
  ey_output_file_t *file = ey_output_open_in(graph->arena, path);
  ey_module_write(module, file);
  ey_arena_check(graph->arena, ey_output_commit(file));
  graph->global_count = own_global_count;
}
