// The compiler's flags. Each is a row of a table (see base/flags.h) that sets a field of
// ey_options_t. Many are IREE's, so that its command lines work unchanged.
#include "compiler/options/options.h"

#include "base/text.h"
#include "compiler/options/devices.h"

#define fail(options, ...) ey_arena_fail((options)->arena, EY_INVALID_ARGUMENT, __VA_ARGS__)

static void pin_size(void *context, const char *value) {
  ey_options_t *options = context;
  const char *equals = strrchr(value, '=');
  if (!equals || equals == value)
    fail(options, "--dim is written --dim=NAME=SIZE, but got '%s'", value);
  ey_pinned_size_t pin = {ey_arena_string(options->arena, value, (size_t)(equals - value)),
                          ey_parse_count(options->arena, "dim", equals + 1)};
  for (int i = 0; i < options->pinned_sizes.count; i++)
    if (!strcmp(options->pinned_sizes.items[i].name, pin.name)) {
      options->pinned_sizes.items[i] = pin;
      return;
    }
  EY_PUSH(options->arena, options->pinned_sizes, pin);
}

static void bind_input(void *context, const char *value) {
  ey_options_t *options = context;
  const char *equals = strstr(value, "=@");
  if (!equals || equals == value || !equals[2])
    fail(options, "--bind is written --bind=INPUT=@FILE.npy, but got '%s'", value);
  EY_PUSH(options->arena, options->bound_inputs,
          {ey_arena_string(options->arena, value, (size_t)(equals - value)), equals + 2});
}

static void give_shape(void *context, const char *value) {
  ey_options_t *options = context;
  const char *equals = strrchr(value, '=');
  if (!equals || equals == value)
    fail(options, "--shape is written --shape=INPUT=[SIZE,...], but got '%s'", value);
  EY_PUSH(options->arena, options->given_shapes,
          {ey_arena_string(options->arena, value, (size_t)(equals - value)), equals + 1});
}

static void dump_everything(void *context, const char *folder) {
  ey_options_t *options = context;
  options->dump_sources = options->dump_configurations = options->dump_benchmarks = folder;
  options->dump_intermediates = options->dump_binaries = folder;
}

static void set_execution_model(void *context, const char *model) {
  ey_options_t *options = context;
  options->asynchronous = !strcmp(model, "async-external");
}

static void ignore(void *context, const char *value) { (void)context, (void)value; }

static void declare_model_flags(ey_flags_t *flags, ey_options_t *options) {
  EY_ADD_FLAGS(
      flags, "The model",
      {"dim", "NAME=SIZE pins a named dimension; the others stay dynamic.", .apply = pin_size},
      {"bind", "INPUT=@X.npy makes an input a constant, where it decides a rank or an axis.",
       .apply = bind_input},
      {"shape", "INPUT=[batch,3,?] replaces the shape that a model's input declares.",
       .apply = give_shape},
      {"seed", "The seed of random ONNX operators that have none.", .integer = &options->seed},
      {"state", "INPUT=OUTPUT keeps a cache in the session; a * matches any text.",
       .list = &options->states},
      {"iree-input-type", .text = &options->input_type,
       .choices = "auto|none|stablehlo|stablehlo_xla|tosa|torch|onnx|tm_tensor"},
      {"iree-execution-model", .apply = set_execution_model,
       .choices = "async-internal|async-external|host-only|inline-static|inline-dynamic"});
}

static void declare_target_flags(ey_flags_t *flags, ey_options_t *options) {
  EY_ADD_FLAGS(
      flags, "Targets",
      {"target", "cpu (the default), vmvx, cuda, hip, vulkan or webgpu.", .apply = ey_apply_target},
      {"cut",
       "VALUE=DEVICE runs what follows that value on a device named by --target=DEVICE=KIND.",
       .list = &options->cuts},
      {"iree-hal-target-device", .apply = ey_apply_target_device},
      {"iree-hal-default-device", .text = &options->default_device},
      {"iree-hal-target-backends", .apply = ey_apply_target},
      {"iree-hal-local-target-device-backends", .apply = ey_apply_local_targets},
      {"iree-llvmcpu-target-cpu", "host (the default), x86-64-v3, znver4 and so on.",
       .list = &options->cpus},
      {"iree-llvmcpu-target-cpu-features",
       "Such as +avx2,+fma or -avx512f, which change the level.", .text = &options->cpu_features},
      {"iree-llvmcpu-target-triple", "Such as aarch64-linux-gnu.", .text = &options->triple},
      {"iree-cuda-target", "Such as sm_80.", .text = &options->cuda_target},
      {"iree-hip-target", "Such as gfx942 or mi300x.", .list = &options->hip_targets},
      {"iree-rocm-target", .list = &options->hip_targets},
      {"iree-rocm-target-chip", .list = &options->hip_targets},
      {"iree-vulkan-target", .text = &options->vulkan_target},
      {"webgpu-subgroup-size",
       "The least that the variant with subgroups needs; 32 by default, 1 for none.",
       .count = &options->webgpu_subgroup_size, .choices = "1|4|8|16|32|64"},
      {"site-packages", "A folder of Python packages, to search for ziglang and NVRTC.",
       .list = &options->site_packages},
      {"static-library", "Writes NAME.c and NAME.h, which need no runtime.",
       .boolean = &options->is_static_library});
}

static void declare_precision_flags(ey_flags_t *flags, ey_options_t *options) {
  EY_ADD_FLAGS(
      flags, "Precision",
      {"precision", "Multiplies f32 matrices as bf16, or where the target can, as tf32 or f16.",
       .text = &options->precision, .choices = "f32|tf32|f16|bf16"},
      {"direct-products", "false allows Winograd's float convolution: faster, but less exact.",
       .boolean = &options->has_direct_products},
      {"quantize-weights", "Stores the weights of matmuls in this type.",
       .text = &options->quantize_weights, .choices = "int4|int8"},
      {"quantize-group-size", "How many weights share a scale; 32 by default.",
       .count = &options->quantize_group_size, .choices = "16|32|64|128|256"},
      {"quantize-activations",
       "On CPUs, rounds what is multiplied by quantised weights to integers.",
       .boolean = &options->quantize_activations},
      {"iree-input-demote-f64-to-f32", "Changes every f64 of an MLIR model to f32.",
       .boolean = &options->demote_f64},
      {"iree-input-demote-i64-to-i32", "The same for i64 to i32.", .boolean = &options->demote_i64},
      {"iree-input-demote-f32-to-f16", "The same for f32 to f16.", .boolean = &options->demote_f32},
      {"iree-input-promote-f16-to-f32", "The same for f16 to f32.",
       .boolean = &options->promote_f16},
      {"iree-input-promote-bf16-to-f32", "The same for bf16 to f32.",
       .boolean = &options->promote_bf16});
}

static void declare_parameter_flags(ey_flags_t *flags, ey_options_t *options) {
  EY_ADD_FLAGS(
      flags, "Weights in separate files",
      {"externalize-params", "Leaves an ONNX model's weights to be given as parameters.",
       .boolean = &options->externalizes_weights},
      {"iree-parameter-import", "[SCOPE=]FILE is where the next two flags find parameters.",
       .list = &options->parameter_imports},
      {"iree-parameter-import-keys", "[SCOPE::]KEY compiles that parameter into the module.",
       .list = &options->parameter_import_keys},
      {"iree-parameter-import-maximum-size", "Does so for all of at most this many bytes.",
       .count = &options->parameter_import_maximum_size},
      {"iree-parameter-export", "[SCOPE=]FILE moves the packed weights to an archive.",
       .text = &options->parameter_export},
      {"iree-opt-export-parameters", .text = &options->parameter_export},
      {"iree-parameter-export-minimum-size", "Leaves those of fewer bytes in the module.",
       .count = &options->parameter_export_minimum_size},
      {"iree-parameter-splat", "Writes an archive of zeros for the module's parameters.",
       .text = &options->parameter_splat},
      {"iree-opt-splat-parameters", .text = &options->parameter_splat});
}

static void declare_benchmark_flags(ey_flags_t *flags, ey_options_t *options) {
  EY_ADD_FLAGS(
      flags, "Generated benchmarks",
      {"iree-flow-export-benchmark-funcs",
       "Replaces each export by one that supplies zeros as inputs.",
       .boolean = &options->export_benchmarks},
      {"iree-hal-dump-executable-benchmarks-to",
       "A folder for a module with a function for each kernel.", .text = &options->dump_benchmarks},
      {"iree-hal-benchmark-dispatch-repeat-count", "Issues each dispatch this many times.",
       .count = &options->dispatch_repeat_count});
}

static void declare_debugging_flags(ey_flags_t *flags, ey_options_t *options) {
  EY_ADD_FLAGS(
      flags, "Looking inside the compiler",
      {"no-optimize", "Skips every pass, to give a reference result.",
       .boolean = &options->skips_passes},
      {"iree-opt-level", .apply = ignore, .choices = "O0|O1|O2|O3"},  // every level optimises
      {"compile-to", "Prints the graph (input, flow) or the kernels (executable-sources).",
       .text = &options->compile_to,
       .choices = "start|input|abi|preprocessing|global-optimization|dispatch-creation|flow|stream|"
                  "executable-sources|executable-configurations|executable-targets|hal|vm|end"},
      {"dump-after", "Prints the IR after this pass, or after `all`.",
       .list = &options->dumps_after},
      {"check-passes", "Checks that each pass leaves well-formed IR.",
       .boolean = &options->checks_passes},
      {"time-passes", "Prints how long each pass over the graph takes.",
       .boolean = &options->times_passes},
      {"iree-hal-dump-executable-files-to", "A folder in which to keep the generated code.",
       .apply = dump_everything},
      {"iree-hal-dump-executable-sources-to", .text = &options->dump_sources},
      {"iree-hal-dump-executable-configurations-to", .text = &options->dump_configurations},
      {"iree-hal-dump-executable-intermediates-to", .text = &options->dump_intermediates},
      {"iree-hal-dump-executable-binaries-to", .text = &options->dump_binaries},
      {"iree-scheduling-dump-statistics-format", .text = &options->statistics_format,
       .choices = "pretty|verbose|csv|json"},
      {"iree-scheduling-dump-statistics-file", .text = &options->statistics_file});
}

ey_options_t *ey_options_declare(ey_flags_t *flags) {
  ey_options_t *options =
      EY_MAKE(flags->arena, ey_options_t, flags->arena, .input_type = "auto",
              .dispatch_repeat_count = 1, .has_direct_products = true, .quantize_group_size = 32);
  declare_model_flags(flags, options);
  declare_target_flags(flags, options);
  declare_precision_flags(flags, options);
  declare_parameter_flags(flags, options);
  declare_benchmark_flags(flags, options);
  declare_debugging_flags(flags, options);
  return options;
}

static bool would_change_results(const char *name) {
  static const char *const signs[] = {"demote", "promote", "quantiz", "precision"};
  for (size_t i = 0; i < EY_COUNT_OF(signs); i++)
    if (strstr(name, signs[i])) return true;
  return false;
}

// IREE has hundreds of flags. One that is not in the table, and is no misspelling of one that is,
// gets a warning rather than an error.
static void parse_flag(const ey_flags_t *flags, const char *flag) {
  const ey_options_t *options = flags->context;
  const char *argument = flag + strspn(flag, "-"), *name = ey_flag_name(flags->arena, argument);
  if (argument == flag)
    fail(options, "flag '%s' not recognized; the nearest is --%s", name,
         ey_flags_nearest(flags, name));
  if (!ey_starts_with(name, "iree-") || ey_edit_distance(name, ey_flags_nearest(flags, name)) <= 2)
    ey_flags_parse(flags, argument);
  else if (would_change_results(name))
    fail(options, "--%s would change the results, and is not supported", name);
  else
    ey_warn(options, "--%s only steers IREE's internals, and is ignored", name);
}

ey_options_t *ey_options_parse(ey_arena_t *arena, const ey_compile_options_t *hooks) {
  ey_flags_t flags = {arena};
  ey_options_t *options = flags.context = ey_options_declare(&flags);
  options->hooks = *hooks;
  for (size_t i = 0; i < hooks->flag_count; i++) parse_flag(&flags, hooks->flags[i]);
  if (options->dispatch_repeat_count < 1 || options->dispatch_repeat_count > UINT16_MAX)
    fail(options, "the dispatch repeat count must lie between 1 and %d", UINT16_MAX);
  if (options->skips_passes && options->quantize_weights)
    fail(options, "--quantize-weights cannot be used with --no-optimize");
  ey_resolve_devices(options);
  return options;
}

bool ey_has_precision(const ey_options_t *options, const char *type) {
  return options->precision && !strcmp(options->precision, type);
}

void ey_warn(const ey_options_t *options, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = ey_arena_format_va(options->arena, format, arguments);
  va_end(arguments);
  if (options->hooks.warning) options->hooks.warning(options->hooks.user, message);
}

void ey_progress(const ey_options_t *options, const char *phase, size_t done, size_t total) {
  ey_arena_poll(options->arena);
  if (options->hooks.progress) options->hooks.progress(options->hooks.user, phase, done, total);
}

void ey_report(const ey_options_t *options, const char *text) {
  if (options->hooks.report) options->hooks.report(options->hooks.user, text, strlen(text));
}
