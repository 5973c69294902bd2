// The compiler's flags, parsed.
#pragma once

#include "base/flags.h"
#include "eyrie/compiler.h"

#define EY_MAX_QUANTISATION_GROUP 256

// `--dim=name=size`. An importer sets `was_used` when the model has a dimension of that name.
typedef struct {
  const char *name;
  int64_t size;
  bool was_used;
} ey_pinned_size_t;

// `--bind=name=@path`. An importer sets `was_used` when the model has an input of that name.
typedef struct {
  const char *name;
  const char *path;
  bool was_used;
} ey_bound_input_t;

// `--shape=name=text`. An importer sets `was_used` when the model has an input of that name.
typedef struct {
  const char *name;
  const char *text;
  bool was_used;
} ey_given_shape_t;

// One of the target flags, which counts as a device of its own if the model places work there.
typedef struct {
  const char *name;
  ey_strings_t targets;
  int ordinal;  // among the session's devices of its kind; -1 for any
} ey_named_device_t;

typedef struct {
  ey_arena_t *arena;
  ey_compile_options_t hooks;

  const char *input_type;  // "auto", "onnx", "stablehlo"...
  EY_LIST(ey_pinned_size_t) pinned_sizes;
  EY_LIST(ey_bound_input_t) bound_inputs;
  EY_LIST(ey_given_shape_t) given_shapes;
  int64_t seed;  // of random operators that have none of their own
  bool demote_f64, demote_i64, demote_f32, promote_f16, promote_bf16;
  bool asynchronous;  // every export has the coarse-fences ABI
  bool skips_passes;
  bool has_direct_products;  // each float result is the sum of the model's own products

  ey_strings_t states;           // INPUT=OUTPUT
  const char *quantize_weights;  // "int4" or "int8"
  int64_t quantize_group_size;
  bool quantize_activations;

  ey_strings_t targets;  // "cpu", "cuda" and so on, in order of preference
  EY_LIST(ey_named_device_t) devices;
  bool names_devices;          // some flag gives its device a name
  const char *default_device;  // it goes first among those
  ey_strings_t local_targets;  // what IREE's device `local` stands for
  ey_strings_t cuts;           // VALUE=DEVICE
  bool keeps_to_one_device;    // whatever the model asks for
  ey_strings_t cpus;           // one variant for each
  const char *cpu_features;
  const char *triple;
  const char *cuda_target;
  ey_strings_t hip_targets;
  const char *precision;  // of the operands of f32 contractions: "tf32", "f16" or "bf16"
  const char *vulkan_target;
  int64_t webgpu_subgroup_size;  // 0 for the usual one
  ey_strings_t site_packages;    // folders in which pip may have put a compiler

  bool externalizes_weights;
  ey_strings_t parameter_imports;
  ey_strings_t parameter_import_keys;
  int64_t parameter_import_maximum_size;
  const char *parameter_export;
  int64_t parameter_export_minimum_size;
  const char *parameter_splat;

  bool is_static_library;
  bool export_benchmarks;
  int64_t dispatch_repeat_count;
  const char *compile_to;
  ey_strings_t dumps_after;  // names of passes
  bool checks_passes, times_passes;
  const char *dump_sources, *dump_configurations, *dump_benchmarks, *dump_intermediates,
      *dump_binaries;
  const char *statistics_format;
  const char *statistics_file;
} ey_options_t;

// Unset strings are NULL. A bad flag ends the arena's work.
ey_options_t *ey_options_parse(ey_arena_t *arena, const ey_compile_options_t *hooks);
// Adds the compiler's flags to a table, and gives the options that they set, at their defaults.
ey_options_t *ey_options_declare(ey_flags_t *flags);

// Whether --precision names this type.
bool ey_has_precision(const ey_options_t *options, const char *type);

void ey_warn(const ey_options_t *options, const char *format, ...) EY_PRINTF(2, 3);
void ey_progress(const ey_options_t *options, const char *phase, size_t done, size_t total);
void ey_report(const ey_options_t *options, const char *text);
