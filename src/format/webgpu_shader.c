// All memory is an array of chunks of four words. A chunk's type is the fastest that allows what
// the kernel stores there, since writing one component of a vector may race with its others.
#include "format/webgpu_shader.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

typedef enum { VECTOR, WORDS, ATOMICS } chunk_t;

static const char *const chunk_types[] = {"vec4u", "array<u32, 4>", "array<atomic<u32>, 4>"};

typedef struct {
  const ey_webgpu_shader_t *shader;
  char *text;
  size_t length, capacity;
  uint32_t window_count;
} writer_t;

// Where the accessors of one binding, or of shared memory, go.
typedef struct {
  char name[16];
  uint32_t accesses;
  chunk_t chunk;
  bool is_shared, is_staged;
  uint32_t first_window, window_count;
  uint32_t argument;  // the number of its word
} memory_t;

static void print(writer_t *writer, const char *format, ...) EY_PRINTF(2, 3);
static void print(writer_t *writer, const char *format, ...) {
  size_t room = writer->length < writer->capacity ? writer->capacity - writer->length : 0;
  va_list arguments;
  va_start(arguments, format);
  writer->length +=
      (size_t)vsnprintf(room ? writer->text + writer->length : NULL, room, format, arguments);
  va_end(arguments);
}

static chunk_t chunk_for(uint32_t accesses) {
  if (accesses & EY_WEBGPU_PUT_FIELD) return ATOMICS;
  return accesses & (EY_WEBGPU_PUT1 | EY_WEBGPU_PUT2) ? WORDS : VECTOR;
}

// ---- Accessors ----

// `at` is a multiple of `count`, so the words lie in one chunk.
static void print_word(writer_t *writer, const char *array, int count, int word) {
  if (count == 4)
    print(writer, "%s[at >> 2u][%d]", array, word);
  else
    print(writer, "%s[at >> 2u][%s%s]", array, count == 2 ? "(at & 2u)" : "at & 3u",
          word ? " + 1u" : "");
}

static void print_get(writer_t *writer, const char *array, chunk_t chunk, int count) {
  if (chunk == VECTOR && count == 4) {
    print(writer, "return %s[at >> 2u];", array);
    return;
  }
  print(writer, "return %s(", count == 4 ? "vec4u" : count == 2 ? "vec2u" : "");
  for (int word = 0; word < count; word++) {
    print(writer, "%s%s", word ? ", " : "", chunk == ATOMICS ? "atomicLoad(&" : "");
    print_word(writer, array, count, word);
    if (chunk == ATOMICS) print(writer, ")");
  }
  print(writer, ");");
}

static void print_put(writer_t *writer, const char *array, chunk_t chunk, int count) {
  if (chunk == VECTOR) print(writer, "%s[at >> 2u] = x; ", array);
  for (int word = 0; word < count && chunk != VECTOR; word++) {
    if (chunk == ATOMICS) print(writer, "atomicStore(&");
    print_word(writer, array, count, word);
    print(writer, "%s x", chunk == ATOMICS ? "," : " =");
    if (count > 1) print(writer, "[%d]", word);
    print(writer, chunk == ATOMICS ? "); " : "; ");
  }
}

static void print_put_field(writer_t *writer, const char *array) {
  print(writer, "atomicAnd(&");
  print_word(writer, array, 1, 0);
  print(writer, ", ~mask); atomicOr(&");
  print_word(writer, array, 1, 0);
  print(writer, ", x & mask); ");
}

typedef struct {
  uint32_t access;
  int count;
  const char *name, *signature;
} accessor_t;

static const accessor_t accessors[] = {
    {EY_WEBGPU_GET1, 1, "get1", ") -> u32"},
    {EY_WEBGPU_GET2, 2, "get2", ") -> vec2u"},
    {EY_WEBGPU_GET4, 4, "get4", ") -> vec4u"},
    {EY_WEBGPU_PUT1, 1, "put1", ", x: u32)"},
    {EY_WEBGPU_PUT2, 2, "put2", ", x: vec2u)"},
    {EY_WEBGPU_PUT4, 4, "put4", ", x: vec4u)"},
    {EY_WEBGPU_PUT_FIELD, 1, "put_field", ", mask: u32, x: u32)"},
    {0},
};

static void print_access(writer_t *writer, const memory_t *memory, const accessor_t *accessor,
                         uint32_t window) {
  char array[24] = "ey_shared";
  if (!memory->is_shared) snprintf(array, sizeof array, "ey_window%u", window);
  if (accessor->access == EY_WEBGPU_PUT_FIELD)
    print_put_field(writer, array);
  else
    (accessor->access & EY_WEBGPU_PUTS ? print_put : print_get)(writer, array, memory->chunk,
                                                                accessor->count);
}

static void print_accessor(writer_t *writer, const memory_t *memory, const accessor_t *accessor) {
  char size[40];
  snprintf(size, sizeof size, "ey_arguments[%u][%u]", memory->argument / 4, memory->argument % 4);
  print(writer, "fn ey_%s_%s(word: u32%s { var at = word%s%s; ", accessor->name, memory->name,
        accessor->signature, memory->is_staged ? " + " : "", memory->is_staged ? size : "");
  uint32_t last = memory->first_window + memory->window_count - 1;
  for (uint32_t window = memory->first_window; window < last; window++) {
    print(writer, "if (at < %s) { ", size);
    print_access(writer, memory, accessor, window);
    print(writer, "%s } at -= %s; ", accessor->access & EY_WEBGPU_PUTS ? "return;" : "", size);
    snprintf(size, sizeof size, "%" PRIu64 "u", writer->shader->segment_bytes / 4);
  }
  print_access(writer, memory, accessor, last);
  print(writer, " }\n");
}

static void print_accessors(writer_t *writer, const memory_t *memory) {
  for (const accessor_t *accessor = accessors; accessor->name; accessor++)
    if (memory->accesses & accessor->access) print_accessor(writer, memory, accessor);
}

// ---- Variables ----

static uint32_t declare_windows(writer_t *writer, uint32_t count, bool is_read_only,
                                chunk_t chunk) {
  for (uint32_t i = 0; i < count; i++, writer->window_count++)
    print(writer, "@group(0) @binding(%u) var<storage, %s> ey_window%u: array<%s>;\n",
          writer->window_count + 1, is_read_only ? "read" : "read_write", writer->window_count,
          chunk_types[chunk]);
  return writer->window_count - count;
}

static uint32_t windows_of(const ey_webgpu_shader_t *shader, uint32_t binding) {
  return shader->window_counts ? shader->window_counts[binding] : 1;
}

static memory_t memory_of(const ey_webgpu_shader_t *shader, uint32_t binding) {
  memory_t memory = {
      .accesses = ey_webgpu_accesses(shader->kernel)[binding],
      .argument = EY_WEBGPU_FIRST_CONSTANT + shader->kernel->constant_count + binding};
  snprintf(memory.name, sizeof memory.name, "%u", binding);
  return memory;
}

static void print_bound(writer_t *writer) {
  const ey_webgpu_shader_t *shader = writer->shader;
  for (uint32_t i = 0; i < shader->kernel->binding_count; i++) {
    memory_t memory = memory_of(shader, i);
    memory.window_count = windows_of(shader, i);
    if (memory.window_count == EY_WEBGPU_STAGED) continue;
    memory.chunk = chunk_for(memory.accesses);
    memory.first_window = declare_windows(
        writer, memory.window_count, ey_webgpu_is_read_only(ey_webgpu_accesses(shader->kernel)[i]),
        memory.chunk);
    print_accessors(writer, &memory);
  }
}

static void print_staged(writer_t *writer) {
  const ey_webgpu_shader_t *shader = writer->shader;
  uint32_t count = shader->kernel->binding_count, all_accesses = 0, staged_count = 0;
  for (uint32_t i = 0; i < count; i++)
    if (windows_of(shader, i) == EY_WEBGPU_STAGED)
      all_accesses |= ey_webgpu_accesses(shader->kernel)[i], staged_count++;
  if (!staged_count) return;
  uint32_t window = declare_windows(writer, 1, false, chunk_for(all_accesses));
  for (uint32_t i = 0; i < count; i++) {
    if (windows_of(shader, i) != EY_WEBGPU_STAGED) continue;
    memory_t memory = memory_of(shader, i);
    memory.chunk = chunk_for(all_accesses);
    memory.is_staged = true;
    memory.first_window = window;
    memory.window_count = 1;
    print_accessors(writer, &memory);
  }
}

static void print_shared(writer_t *writer) {
  const ey_webgpu_kernel_t *kernel = writer->shader->kernel;
  if (!kernel->shared_bytes) return;
  memory_t memory = {"shared", kernel->shared_accesses, .is_shared = true, .window_count = 1};
  if (writer->shader->is_resumable)
    memory.accesses |= EY_WEBGPU_GET1 | EY_WEBGPU_PUT1 | EY_WEBGPU_GET4 | EY_WEBGPU_PUT4;
  memory.chunk = chunk_for(memory.accesses);
  print(writer, "var<workgroup> ey_shared: array<%s, %u>;\n", chunk_types[memory.chunk],
        (kernel->shared_bytes + 15) / 16);
  print_accessors(writer, &memory);
}

static void print_status(writer_t *writer) {
  bool has_status = ey_webgpu_has_status(writer->shader->kernel, writer->shader->is_resumable);
  if (has_status)
    print(writer,
          "@group(0) @binding(%u) var<storage, read_write> ey_status: array<atomic<u32>>;\n",
          writer->window_count + 1);
  // A pipeline's layout leaves out the variables that `main` does not mention.
  print(writer, "fn ey_mention_windows() {%s", has_status ? " _ = arrayLength(&ey_status);" : "");
  for (uint32_t i = 0; i < writer->window_count; i++)
    print(writer, " _ = arrayLength(&ey_window%u);", i);
  print(writer, " }\n");
}

size_t ey_webgpu_print_shader(const ey_webgpu_shader_t *shader, char *text, size_t capacity) {
  writer_t writer = {shader, text, 0, capacity};
  const ey_webgpu_kernel_t *kernel = shader->kernel;
  if (kernel->flags & EY_WEBGPU_USES_SUBGROUPS) print(&writer, "%s", shader->subgroup_directives);
  print(&writer, "@group(0) @binding(0) var<uniform> ey_arguments: array<vec4u, %" PRIu64 ">;\n",
        ey_webgpu_argument_bytes(kernel) / 16);
  print_bound(&writer);
  print_staged(&writer);
  print_shared(&writer);
  print_status(&writer);
  const char *source = (const char *)ey_webgpu_accesses(kernel) + kernel->binding_count;
  if (shader->is_resumable)
    print(&writer, "%.*s", (int)kernel->resumable_size, source + kernel->source_size);
  else
    print(&writer, "%.*s", (int)kernel->source_size, source);
  return writer.length;
}
