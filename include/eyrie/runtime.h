// Loads a compiled module and calls its functions.
#ifndef EYRIE_RUNTIME_H
#define EYRIE_RUNTIME_H

#include "eyrie/base.h"

#ifdef __cplusplus
extern "C" {
#endif

// Handles are reference-counted, and each keeps alive what it needs. Releasing NULL does nothing.
typedef struct ey_device ey_device_t;
typedef struct ey_module ey_module_t;    // immutable, shared between threads
typedef struct ey_session ey_session_t;  // a module's state on a device; one call at a time
typedef struct ey_tensor ey_tensor_t;    // a dense row-major array on a device

// Opens the device `driver[://path][?key=value&...]`. NULL means "local-task".
EY_API ey_status_t ey_device_create(const char *uri, ey_allocator_t heap, ey_device_t **out);
EY_API void ey_device_release(ey_device_t *device);

// Reads the module file at `path` into memory, and checks it. The file may then change or go.
EY_API ey_status_t ey_module_load(const char *path, ey_allocator_t heap, ey_module_t **out);
// The same, but maps the file, so that processes share one copy of the weights. Nothing may write
// to the file while the module lives; renaming another over it is safe.
EY_API ey_status_t ey_module_map(const char *path, ey_allocator_t heap, ey_module_t **out);
// Uses a module that is already in memory: 64-byte aligned, and outliving the module.
EY_API ey_status_t ey_module_wrap(const void *data, size_t size, ey_allocator_t heap,
                                  ey_module_t **out);
EY_API void ey_module_release(ey_module_t *module);

// An input or output of a function. Its pointers live as long as the module.
typedef struct ey_port {
  const char *name;
  ey_dtype_t dtype;
  size_t rank;
  const int64_t *shape;           // -1 where the size is dynamic
  const char *const *size_names;  // per dimension: the dynamic size's name, or ""
} ey_port_t;

// An exported function. It lives as long as the module; later versions may append fields.
typedef struct ey_function {
  const char *name;
  size_t input_count;
  size_t output_count;
  const ey_port_t *const *inputs;
  const ey_port_t *const *outputs;
} ey_function_t;

EY_API size_t ey_module_function_count(const ey_module_t *module);
EY_API const ey_function_t *ey_module_function(const ey_module_t *module, size_t index);
// Finds a function by name or alias. NULL means the module's only visible function.
EY_API ey_status_t ey_module_find_function(const ey_module_t *module, const char *name,
                                           const ey_function_t **out);

// Makes a tensor holding a copy of `data`, or zeros if `data` is NULL.
EY_API ey_status_t ey_tensor_create(ey_device_t *device, ey_dtype_t dtype, size_t rank,
                                    const int64_t *shape, const void *data, ey_tensor_t **out);
// Makes a tensor over the caller's memory, with no copy where the device can read it in place.
// `data` must outlive the tensor and every call that uses it. Calls never write to an input.
EY_API ey_status_t ey_tensor_wrap(ey_device_t *device, ey_dtype_t dtype, size_t rank,
                                  const int64_t *shape, const void *data, ey_tensor_t **out);
EY_API void ey_tensor_release(ey_tensor_t *tensor);
EY_API ey_dtype_t ey_tensor_dtype(const ey_tensor_t *tensor);
EY_API size_t ey_tensor_rank(const ey_tensor_t *tensor);
EY_API const int64_t *ey_tensor_shape(const ey_tensor_t *tensor);
EY_API size_t ey_tensor_byte_size(const ey_tensor_t *tensor);
// Gives the elements in host memory, valid until the tensor is released.
EY_API ey_status_t ey_tensor_map(ey_tensor_t *tensor, const void **out);

// A tensor as a host function sees it: dense, row-major and in host memory.
typedef struct ey_host_tensor {
  ey_dtype_t dtype;
  size_t rank;
  const int64_t *shape;
  void *data;  // an input's is read-only
  size_t byte_size;
} ey_host_tensor_t;

// Valid only while the host function runs. Later versions may append fields.
typedef struct ey_host_arguments {
  const char *name;
  const char *attributes;  // the calling node's attributes, as text
  size_t input_count;
  size_t output_count;
  const ey_host_tensor_t *inputs;
  const ey_host_tensor_t *outputs;  // allocated, for the function to fill
} ey_host_arguments_t;

// A function of the application that a module calls by name. It runs in order with the kernels
// around it, on any thread, and may not call into its own session. An error fails the call.
typedef struct ey_host_function {
  const char *name;
  ey_status_t (*call)(void *user, const ey_host_arguments_t *arguments);
  void *user;
} ey_host_function_t;

// A named weight that is kept outside the module.
typedef struct ey_parameter {
  const void *data;  // followed by 64 readable bytes; NULL if the parameter is a splat
  uint64_t size;
  uint8_t pattern[16];  // what a splat repeats
  size_t pattern_size;
  ey_dtype_t dtype;  // EY_DTYPE_NONE if the source states neither type nor shape
  size_t rank;
  const int64_t *shape;
  // From an archive that the compiler exported, so that a session can tell whether it belongs with
  // the module. Other sources leave these 0.
  uint64_t archive_checksum;
  uint64_t exported_with;
} ey_parameter_t;

// Where a session finds parameters; eyrie/parameters.h makes one from files. What `find` gives must
// stay unchanged until every `retain` has had its `release`. Those two may be NULL.
typedef struct ey_parameter_source {
  ey_status_t (*find)(void *user, const char *scope, const char *key, ey_parameter_t *out);
  void (*retain)(void *user);
  void (*release)(void *user);
  void *user;
} ey_parameter_source_t;

// Begin with `{sizeof(ey_session_options_t)}`; zero is the default for every other field.
typedef struct ey_session_options {
  size_t size;
  const ey_host_function_t *host_functions;  // borrowed only while the session is being created
  size_t host_function_count;
  ey_parameter_source_t parameters;
  struct ey_channel *channel;  // for collectives; NULL means all the ranks of the launcher
  // If not NULL, the calling thread asks this about ten times a second during a long call, and
  // before ey_session_call keeps a change to the state. True cancels the call, and any earlier ones
  // that are unfinished. It may not call into the session.
  bool (*should_cancel)(void *user);
  void *user;
  // More devices, for a module that places its work on several. Others ignore them.
  ey_device_t *const *other_devices;
  size_t other_device_count;
} ey_session_options_t;

// Loads the best code in `module` that `device` can run, and runs the module's initialisers.
// `options` may be NULL.
EY_API ey_status_t ey_session_create(ey_module_t *module, ey_device_t *device,
                                     const ey_session_options_t *options, ey_session_t **out);
EY_API void ey_session_release(ey_session_t *session);

// Calls `function` and waits for it. The caller releases each output. On failure all are NULL, and
// the session's state is as it was before the call.
EY_API ey_status_t ey_session_call(ey_session_t *session, const ey_function_t *function,
                                   ey_tensor_t *const *inputs, size_t input_count,
                                   ey_tensor_t **outputs, size_t output_count);
// Makes the session's unfinished calls fail with CANCELLED as soon as they can stop. It does not
// wait for that, and later calls are not affected. Any thread or signal handler may call it.
EY_API void ey_session_cancel(ey_session_t *session);

#ifdef __cplusplus
}
#endif

#endif  // EYRIE_RUNTIME_H
