// The streams, graphs and kernels of the stand-in for HIP. Work is done at once, or kept while its
// stream is captured. It is refused unless the stream's device is the thread's current one.
//
// It runs the two kernels of the conformance suite (cuda_kernels.c). A real code object loads, and
// its kernels do nothing.
#include <time.h>

#include "hip.h"

typedef struct work {
  void (*run)(const struct work *work);
  void *target;
  const void *source;
  size_t count;  // of elements or workgroups
  size_t width;  // of a fill's pattern
  uint64_t value;
} work_t;

typedef struct {
  size_t count;
  work_t work[];
} graph_t;

typedef struct {
  int device;
  graph_t *capture;
} stream_t;

// ---- Streams and events ----

static int check(const stream_t *stream) {
  int device;
  hipGetDevice(&device);
  return stream->device == device ? 0 : INVALID_DEVICE;
}

static int submit(stream_t *stream, work_t work) {
  if (check(stream)) return INVALID_DEVICE;
  if (!stream->capture) {
    work.run(&work);
    return 0;
  }
  graph_t *graph =
      realloc(stream->capture, sizeof *graph + (stream->capture->count + 1) * sizeof work);
  if (!graph) return OUT_OF_MEMORY;
  graph->work[graph->count++] = work;
  stream->capture = graph;
  return 0;
}

static int destroy(void *object) {
  free(object);
  return 0;
}

int hipStreamCreateWithFlags(stream_t **stream, unsigned flags) {
  enum { NON_BLOCKING = 1 };
  if (flags != NON_BLOCKING) return INVALID_VALUE;
  *stream = calloc(1, sizeof **stream);
  return hipGetDevice(&(*stream)->device);
}

int hipEventCreateWithFlags(struct timespec **event, unsigned flags) {
  enum { UNTIMED = 2 };
  if (flags && flags != UNTIMED) return INVALID_VALUE;
  *event = calloc(1, sizeof **event);
  return 0;
}

int hipEventRecord(struct timespec *event, const stream_t *stream) {
  clock_gettime(CLOCK_MONOTONIC, event);
  return check(stream);
}

int hipEventElapsedTime(float *milliseconds, struct timespec *start, struct timespec *stop) {
  *milliseconds =
      (float)(stop->tv_sec - start->tv_sec) * 1e3f + (float)(stop->tv_nsec - start->tv_nsec) / 1e6f;
  return 0;
}

int hipEventSynchronize(void *event) { return event ? 0 : INVALID_VALUE; }
int hipStreamSynchronize(const stream_t *stream) { return check(stream); }
int hipStreamWaitEvent(const stream_t *stream) { return check(stream); }
int hipStreamDestroy(void *stream) { return destroy(stream); }
int hipEventDestroy(void *event) { return destroy(event); }

// ---- Graphs ----

int hipStreamBeginCapture(stream_t *stream, int mode) {
  enum { RELAXED = 2 };
  if (mode != RELAXED) return INVALID_VALUE;
  stream->capture = calloc(1, sizeof(graph_t));
  return 0;
}

int hipStreamEndCapture(stream_t *stream, graph_t **graph) {
  *graph = stream->capture;
  stream->capture = NULL;
  return 0;
}

int hipGraphInstantiateWithFlags(graph_t **executable, const graph_t *graph) {
  size_t size = sizeof *graph + graph->count * sizeof(work_t);
  *executable = memcpy(malloc(size), graph, size);
  return 0;
}

int hipGraphLaunch(const graph_t *graph, stream_t *stream) {
  for (size_t i = 0; i < graph->count; i++) submit(stream, graph->work[i]);
  return check(stream);
}

int hipGraphDestroy(void *graph) { return destroy(graph); }
int hipGraphExecDestroy(void *graph) { return destroy(graph); }

// ---- Copies and fills ----

static void copy(const work_t *work) { memmove(work->target, work->source, work->count); }

static void fill(const work_t *work) {
  for (size_t i = 0; i < work->count; i++)
    memcpy((char *)work->target + i * work->width, &work->value, work->width);
}

int hipMemcpyAsync(void *target, const void *source, size_t size, int kind, stream_t *stream) {
  enum { BY_ADDRESSES = 4 };
  return kind == BY_ADDRESSES ? submit(stream, (work_t){copy, target, source, size})
                              : INVALID_VALUE;
}

int hipMemsetD8Async(void *target, uint8_t value, size_t count, stream_t *stream) {
  return submit(stream, (work_t){fill, target, NULL, count, sizeof value, value});
}

int hipMemsetD16Async(void *target, uint16_t value, size_t count, stream_t *stream) {
  return submit(stream, (work_t){fill, target, NULL, count, sizeof value, value});
}

int hipMemsetD32Async(void *target, uint32_t value, size_t count, stream_t *stream) {
  return submit(stream, (work_t){fill, target, NULL, count, sizeof value, value});
}

int hipStreamWriteValue64(stream_t *stream, void *target, uint64_t value) {
  return submit(stream, (work_t){fill, target, NULL, 1, sizeof value, value});
}

// ---- Kernels ----

static void add(const work_t *work) {
  for (size_t i = 0; i < work->count; i++)
    ((uint32_t *)work->target)[i] = ((const uint32_t *)work->source)[i] + (uint32_t)work->value;
}

static void fault_if_negative(const work_t *work) {
  for (size_t i = 0; i < work->count; i++)
    if (((const int32_t *)work->source)[i] < 0) **(uint32_t **)work->target = (uint32_t)work->value;
}

static const work_t kernels[] = {{add}, {fault_if_negative}, {NULL}};

int hipModuleLoadData(const char **module, const char *code) {
  *module = strncmp(code, ".version", 8) ? "real" : "conformance";
  return !strncmp(code, ".version", 8) || !strncmp(code, "\177ELF", 4) ? 0 : INVALID_IMAGE;
}

int hipModuleGetFunction(const work_t **function, const char *module, const char *name) {
  *function = &kernels[!strcmp(module, "real") ? 2 : !strcmp(name, "ey_kernel_1")];
  return 0;
}

int hipModuleUnload(const char *module) { return module ? 0 : INVALID_VALUE; }

// Both kernels take what they read, what they write, and a number.
int hipModuleLaunchKernel(const work_t *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, stream_t *stream, void **parameters) {
  if (!grid_x || !block_x || block_x > 1024 || grid_y * grid_z * block_y * block_z != 1 ||
      shared_bytes > 64 << 10)
    return INVALID_VALUE;
  if (!function->run) return check(stream);
  return submit(stream, (work_t){function->run, *(void **)parameters[1], *(void **)parameters[0],
                                 grid_x, .value = *(uint32_t *)parameters[2]});
}
