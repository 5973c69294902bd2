// The part of `webgpu.h` that Eyrie calls, found at run time in wgpu-native or Dawn so that neither
// is needed to build. The layouts and numbers are those of the stable header, from 2025 on.
#pragma once

#include "base/status.h"

typedef struct ey_wgpu_object *ey_wgpu_handle_t;

enum {
  EY_WGPU_SUCCESS = 1,  // in every kind of status
  EY_WGPU_ON_PROCESS_EVENTS = 2,
  EY_WGPU_SPONTANEOUSLY = 3,
  EY_WGPU_LOW_POWER = 1,
  EY_WGPU_HIGH_PERFORMANCE = 2,
  EY_WGPU_OUT_OF_MEMORY = 3,
  EY_WGPU_WGSL_SOURCE = 2,
  EY_WGPU_TIMESTAMP_QUERY = 2,
  EY_WGPU_FEATURE_TIMESTAMPS = 0x09,
  EY_WGPU_FEATURE_SUBGROUPS = 0x12,
  // A buffer's usages.
  EY_WGPU_MAP_READ = 0x1,
  EY_WGPU_COPY_SOURCE = 0x4,
  EY_WGPU_COPY_TARGET = 0x8,
  EY_WGPU_UNIFORM = 0x40,
  EY_WGPU_STORAGE = 0x80,
  EY_WGPU_QUERY_RESOLVE = 0x200,
  // wgpu-native's own, from its wgpu.h.
  EY_WGPU_NATIVE_FEATURE_SUBGROUPS = 0x30021,
  EY_WGPU_NATIVE_INSTANCE_EXTRAS = 0x30004,
  EY_WGPU_NATIVE_PRIMARY_BACKENDS = 0x2D,
};

typedef struct {
  const char *data;
  size_t length;
} ey_wgpu_string_t;

typedef struct {
  const void *next;
  uint32_t type;
} ey_wgpu_chain_t;

typedef struct {
  ey_wgpu_chain_t chain;
  uint64_t backends, flags, defaults[32];
} ey_wgpu_instance_extras_t;

typedef struct {
  const void *chain;
  size_t feature_count;
  const void *features, *limits;
} ey_wgpu_instance_descriptor_t;

// How most descriptors begin.
typedef struct {
  const void *chain;
  ey_wgpu_string_t label;
} ey_wgpu_heading_t;

// The function's own arguments come first, and then the two users.
typedef struct {
  const void *chain;
  uint32_t mode;
  void (*function)(void);
  void *user, *second_user;
} ey_wgpu_callback_t;

typedef struct {
  const void *chain;
  uint32_t feature_level, power_preference, wants_fallback, backend;
  ey_wgpu_handle_t surface;
} ey_wgpu_adapter_options_t;

typedef struct {
  void *chain;
  ey_wgpu_string_t vendor, architecture, device, description;
  uint32_t backend, type, vendor_id, device_id, least_subgroup, greatest_subgroup;
} ey_wgpu_adapter_info_t;

// All ones in a field asks for the default.
typedef struct {
  void *chain;
  uint32_t before_storage_buffers[11], storage_buffers, before_sizes[2];
  uint64_t uniform_binding_size, storage_binding_size;
  uint32_t before_buffer_size[3];
  uint64_t buffer_size;
  uint32_t after_buffer_size[12];
} ey_wgpu_limits_t;

typedef struct {
  ey_wgpu_heading_t heading;
  size_t feature_count;
  const uint32_t *features;
  const ey_wgpu_limits_t *limits;
  ey_wgpu_heading_t queue;
  ey_wgpu_callback_t on_loss;
  struct {
    const void *chain;
    void (*function)(void);
    void *user, *second_user;
  } on_error;
} ey_wgpu_device_descriptor_t;

typedef struct {
  ey_wgpu_heading_t heading;
  uint64_t usage, size;
  uint32_t is_mapped;
} ey_wgpu_buffer_descriptor_t;

typedef struct {
  ey_wgpu_chain_t chain;
  ey_wgpu_string_t code;
} ey_wgpu_source_t;

typedef struct {
  ey_wgpu_heading_t heading;
  ey_wgpu_handle_t layout;
  const void *stage_chain;
  ey_wgpu_handle_t module;
  ey_wgpu_string_t entry;
  size_t constant_count;
  const void *constants;
} ey_wgpu_pipeline_descriptor_t;

typedef struct {
  const void *chain;
  uint32_t binding;
  ey_wgpu_handle_t buffer;
  uint64_t offset, size;
  ey_wgpu_handle_t sampler, texture;
} ey_wgpu_entry_t;

typedef struct {
  ey_wgpu_heading_t heading;
  ey_wgpu_handle_t layout;
  size_t entry_count;
  const ey_wgpu_entry_t *entries;
} ey_wgpu_group_descriptor_t;

typedef struct {
  const void *chain;
  ey_wgpu_handle_t queries;
  uint32_t at_start, at_end;
} ey_wgpu_timestamps_t;

typedef struct {
  ey_wgpu_heading_t heading;
  const ey_wgpu_timestamps_t *timestamps;
} ey_wgpu_pass_descriptor_t;

typedef struct {
  ey_wgpu_heading_t heading;
  uint32_t type, count;
} ey_wgpu_queries_descriptor_t;

// H is a handle. The first function is only looked for: libraries with older layouts lack it.
// clang-format off
#define EY_WGPU_FUNCTIONS(X, H)                                                                  \
  X(uint32_t, HasInstanceFeature, uint32_t)                                                      \
  X(H, CreateInstance, const ey_wgpu_instance_descriptor_t *)                                    \
  X(void, InstanceProcessEvents, H)                                                              \
  X(uint64_t, InstanceRequestAdapter, H, const ey_wgpu_adapter_options_t *, ey_wgpu_callback_t)  \
  X(uint32_t, AdapterGetInfo, H, ey_wgpu_adapter_info_t *)                                       \
  X(void, AdapterInfoFreeMembers, ey_wgpu_adapter_info_t)                                        \
  X(uint32_t, AdapterGetLimits, H, ey_wgpu_limits_t *)                                           \
  X(uint32_t, AdapterHasFeature, H, uint32_t)                                                    \
  X(uint64_t, AdapterRequestDevice, H, const ey_wgpu_device_descriptor_t *, ey_wgpu_callback_t)  \
  X(H, DeviceGetQueue, H)                                                                        \
  X(H, DeviceCreateBuffer, H, const ey_wgpu_buffer_descriptor_t *)                               \
  X(H, DeviceCreateShaderModule, H, const ey_wgpu_heading_t *)                                   \
  X(H, DeviceCreateComputePipeline, H, const ey_wgpu_pipeline_descriptor_t *)                    \
  X(H, DeviceCreateBindGroup, H, const ey_wgpu_group_descriptor_t *)                             \
  X(H, DeviceCreateCommandEncoder, H, const ey_wgpu_heading_t *)                                 \
  X(H, DeviceCreateQuerySet, H, const ey_wgpu_queries_descriptor_t *)                            \
  X(H, ComputePipelineGetBindGroupLayout, H, uint32_t)                                           \
  X(H, CommandEncoderBeginComputePass, H, const ey_wgpu_pass_descriptor_t *)                     \
  X(void, CommandEncoderCopyBufferToBuffer, H, H, uint64_t, H, uint64_t, uint64_t)               \
  X(void, CommandEncoderResolveQuerySet, H, H, uint32_t, uint32_t, H, uint64_t)                  \
  X(H, CommandEncoderFinish, H, const ey_wgpu_heading_t *)                                       \
  X(void, ComputePassEncoderSetPipeline, H, H)                                                   \
  X(void, ComputePassEncoderSetBindGroup, H, uint32_t, H, size_t, const uint32_t *)              \
  X(void, ComputePassEncoderDispatchWorkgroups, H, uint32_t, uint32_t, uint32_t)                 \
  X(void, ComputePassEncoderEnd, H)                                                              \
  X(void, QueueSubmit, H, size_t, const H *)                                                     \
  X(void, QueueWriteBuffer, H, H, uint64_t, const void *, size_t)                                \
  X(uint64_t, BufferMapAsync, H, uint64_t, size_t, size_t, ey_wgpu_callback_t)                   \
  X(const void *, BufferGetConstMappedRange, H, size_t, size_t)                                  \
  X(void, BufferUnmap, H) X(void, BufferDestroy, H) X(void, BufferRelease, H)                    \
  X(void, AdapterRelease, H) X(void, DeviceRelease, H) X(void, QueueRelease, H)                  \
  X(void, ShaderModuleRelease, H) X(void, ComputePipelineRelease, H) X(void, QuerySetRelease, H) \
  X(void, BindGroupLayoutRelease, H) X(void, BindGroupRelease, H)                                \
  X(void, CommandEncoderRelease, H) X(void, ComputePassEncoderRelease, H)                        \
  X(void, CommandBufferRelease, H)
// clang-format on

typedef struct {
#define EY_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
  EY_WGPU_FUNCTIONS(EY_DECLARE, ey_wgpu_handle_t)
#undef EY_DECLARE
  // wgpu-native's own, and NULL with Dawn.
  uint32_t (*DevicePoll)(ey_wgpu_handle_t device, uint32_t should_wait, const uint64_t *submission);
  float (*QueueGetTimestampPeriod)(ey_wgpu_handle_t queue);
  ey_wgpu_handle_t (*DeviceCreateShaderModuleTrusted)(ey_wgpu_handle_t device,
                                                      const ey_wgpu_heading_t *descriptor,
                                                      uint64_t checks);
  ey_wgpu_handle_t instance;  // which all devices share
} ey_wgpu_library_t;

// Valid once ey_wgpu_load has succeeded.
extern ey_wgpu_library_t ey_wgpu;

ey_status_t ey_wgpu_load(void);
