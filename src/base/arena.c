// The arena is a bump allocator over a list of heap blocks; a large request gets a block of its
// own. Failure unwinds by longjmp to the innermost ey_arena_run.
#include "base/arena.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/os/clock.h"
#include "base/status.h"

enum { ALIGNMENT = 16, POLL_INTERVAL_NS = 100000000 };

// AddressSanitizer sees only whole blocks, unless it is told which bytes have been given out.
// It is also slow to make large ones.
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { BLOCK_SIZE = 16 * 1024, GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(memory, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, size) ((void)0)
enum { BLOCK_SIZE = 256 * 1024, GAP = 0 };
#endif

struct ey_arena_block {
  _Alignas(ALIGNMENT) struct ey_arena_block *previous;
};

struct ey_arena_cleanup {
  struct ey_arena_cleanup *previous;
  void (*cleanup)(void *resource);
  void *resource;
};

ey_status_t ey_arena_run(ey_arena_t *arena, void (*work)(void *context), void *context) {
  jmp_buf handler;
  jmp_buf *outer = arena->handler;
  arena->handler = &handler;
  if (!setjmp(handler)) work(context);
  arena->handler = outer;
  ey_status_t failure = arena->failure;
  arena->failure = NULL;
  return failure;
}

void ey_arena_throw(ey_arena_t *arena, ey_status_t failure) {
  arena->failure = failure;
  longjmp(*arena->handler, 1);
}

void ey_arena_fail(ey_arena_t *arena, ey_status_code_t code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ey_status_t failure = ey_status_make_va(code, format, arguments);
  va_end(arguments);
  ey_arena_throw(arena, failure);
}

void ey_arena_check(ey_arena_t *arena, ey_status_t status) {
  if (status) ey_arena_throw(arena, status);
}

// After a cancellation the next poll asks again at once, in case an inner ey_arena_run drops the
// failure.
void ey_arena_poll_now(ey_arena_t *arena) {
  arena->next_poll_ns = 0;
  if (arena->should_cancel && arena->should_cancel(arena->user))
    ey_arena_fail(arena, EY_CANCELLED, "the work was cancelled");
  arena->next_poll_ns = ey_clock_ns() + POLL_INTERVAL_NS;
}

void ey_arena_poll(ey_arena_t *arena) {
  if (arena->should_cancel && ey_clock_ns() >= arena->next_poll_ns) ey_arena_poll_now(arena);
}

void ey_arena_free(ey_arena_t *arena) {
  for (struct ey_arena_cleanup *entry = arena->cleanups; entry; entry = entry->previous)
    entry->cleanup(entry->resource);
  while (arena->blocks) {
    struct ey_arena_block *block = arena->blocks;
    arena->blocks = block->previous;
    ey_free(arena->heap, block);
  }
  *arena = (ey_arena_t){.heap = arena->heap, .handler = arena->handler};
}

static _Noreturn void exhausted(ey_arena_t *arena) {
  ey_arena_throw(arena, ey_out_of_memory("working data"));
}

static char *add_block(ey_arena_t *arena, size_t size) {
  ey_arena_poll(arena);
  struct ey_arena_block *block = ey_allocate(arena->heap, 1, sizeof *block + size);
  if (!block) exhausted(arena);
  block->previous = arena->blocks;
  arena->blocks = block;
  return (char *)(block + 1);
}

void *ey_arena_allocate(ey_arena_t *arena, size_t count, size_t item_size) {
  size_t size;
  if (__builtin_mul_overflow(count, item_size, &size) || size > SIZE_MAX / 2) exhausted(arena);
  if (size > BLOCK_SIZE / 4) return add_block(arena, size);
  size_t taken = ey_align_up(size ? size : 1, ALIGNMENT) + GAP;
  if (taken > arena->room) {
    arena->next = add_block(arena, BLOCK_SIZE);
    arena->room = BLOCK_SIZE;
    ASAN_POISON_MEMORY_REGION(arena->next, BLOCK_SIZE);
  }
  void *memory = arena->next;
  ASAN_UNPOISON_MEMORY_REGION(memory, size);
  arena->next += taken;
  arena->room -= taken;
  return memory;
}

void *ey_arena_copy(ey_arena_t *arena, const void *items, size_t count, size_t item_size) {
  void *copy = ey_arena_allocate(arena, count, item_size);
  return count ? memcpy(copy, items, count * item_size) : copy;
}

void ey_arena_defer(ey_arena_t *arena, void (*cleanup)(void *resource), void *resource) {
  arena->cleanups = EY_MAKE(arena, struct ey_arena_cleanup, arena->cleanups, cleanup, resource);
}

char *ey_arena_string(ey_arena_t *arena, const char *text, size_t length) {
  char *copy = ey_arena_allocate(arena, length + 1, 1);
  return length ? memcpy(copy, text, length) : copy;
}

static size_t formatted_length(const char *format, va_list arguments) {
  va_list measured;
  va_copy(measured, arguments);
  int length = vsnprintf(NULL, 0, format, measured);
  va_end(measured);
  return length < 0 ? 0 : (size_t)length;
}

char *ey_arena_format_va(ey_arena_t *arena, const char *format, va_list arguments) {
  size_t size = formatted_length(format, arguments) + 1;
  char *text = ey_arena_allocate(arena, size, 1);
  vsnprintf(text, size, format, arguments);
  return text;
}

char *ey_arena_format(ey_arena_t *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = ey_arena_format_va(arena, format, arguments);
  va_end(arguments);
  return text;
}

void *ey_arena_grow(ey_arena_t *arena, void *items, int *capacity, size_t item_size) {
  if (*capacity > INT_MAX / 2) exhausted(arena);
  int grown = *capacity ? *capacity * 2 : 4;
  void *moved = ey_arena_allocate(arena, (size_t)grown, item_size);
  if (*capacity) memcpy(moved, items, (size_t)*capacity * item_size);
  *capacity = grown;
  return moved;
}

// Returns room for `length` more bytes and a NUL, and counts the bytes as appended.
static char *extend(ey_text_t *text, size_t length) {
  if (text->capacity - text->length <= length) {
    size_t capacity = EY_MAX(text->capacity * 2, text->length + length + 64);
    char *moved = ey_arena_allocate(text->arena, capacity, 1);
    if (text->length) memcpy(moved, text->data, text->length);
    text->data = moved;
    text->capacity = capacity;
  }
  char *end = text->data + text->length;
  text->length += length;
  text->data[text->length] = '\0';
  return end;
}

void ey_text_append(ey_text_t *text, const void *bytes, size_t length) {
  char *end = extend(text, length);
  if (length) memcpy(end, bytes, length);
}

void ey_text_printf(ey_text_t *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = formatted_length(format, arguments);
  vsnprintf(extend(text, length), length + 1, format, arguments);
  va_end(arguments);
}
