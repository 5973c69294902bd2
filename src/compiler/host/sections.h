// Collects the sections of a module (format/module.h), which its variants share: signatures,
// strings, code and constants. A constant that several variants use is stored once.
#pragma once

#include "compiler/analysis/constant_pool.h"
#include "compiler/options/options.h"

typedef EY_LIST(uint32_t) ey_words_t;

typedef struct {
  ey_graph_t *graph;
  ey_node_t *node;
} ey_constant_source_t;

// Totals over the first variant, for --iree-scheduling-dump-statistics-format.
typedef struct {
  int64_t blocks, dispatches, copies, host_calls, waits, largest_slab;
} ey_statistics_t;

typedef struct {
  ey_graph_t *graph;  // of the variant at hand
  const ey_options_t *options;
  ey_text_t strings, executables;
  ey_map_t string_offsets, constant_numbers;
  ey_constant_pool_t pool;
  EY_LIST(ey_function_record_t) functions;
  EY_LIST(ey_port_record_t) ports;
  EY_LIST(ey_size_record_t) sizes;
  EY_LIST(ey_variant_record_t) variants;
  EY_LIST(ey_device_record_t) devices;
  EY_LIST(ey_body_record_t) bodies;
  EY_LIST(ey_kernel_record_t) kernels;
  EY_LIST(ey_constant_record_t) constants;
  EY_LIST(ey_constant_source_t) constant_sources;  // one for each constant
  ey_nodes_t derived_nodes;                        // those that the variant at hand must prepare
  ey_words_t code;
  uint64_t constant_bytes;
  uint64_t archive_checksum;  // 0 unless its constants were exported
  ey_statistics_t statistics;
} ey_module_builder_t;

ey_module_builder_t *ey_module_builder_create(ey_graph_t *graph, const ey_options_t *options);
uint32_t ey_module_string(ey_module_builder_t *module, const char *text);
// The number of the constant that holds a parameter or a constant node.
uint32_t ey_module_constant(ey_module_builder_t *module, ey_node_t *node);
// Make a record that of a stored constant, at the end of the data, or that of a parameter.
void ey_module_place_constant(ey_module_builder_t *module, ey_constant_record_t *record);
void ey_module_name_constant(ey_module_builder_t *module, ey_constant_record_t *record,
                             const ey_node_t *node, const char *scope, const char *key);
void ey_module_add_function(ey_module_builder_t *module, const ey_graph_function_t *function);
