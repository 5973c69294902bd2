// A region that owns all the memory and resources of one job, and ends that job on failure.
//
// Work runs inside ey_arena_run. A failure at any depth, running out of memory included, unwinds
// straight back to it, so the work holds nothing but arena memory and what it gave to
// ey_arena_defer. The compiler and the tools work this way; the runtime does not.
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "base/memory.h"

// A zeroed arena is empty and uses the C library's heap.
typedef struct ey_arena {
  ey_allocator_t heap;
  struct ey_arena_block *blocks;
  char *next;
  size_t room;
  struct ey_arena_cleanup *cleanups;
  jmp_buf *handler;
  ey_status_t failure;
  // If not NULL, this is asked now and then, and true ends the job.
  bool (*should_cancel)(void *user);
  void *user;
  uint64_t next_poll_ns;
} ey_arena_t;

// Calls `work`, and returns the failure that ended it, if any. Calls may nest.
ey_status_t ey_arena_run(ey_arena_t *arena, void (*work)(void *context), void *context);
// Ends the innermost ey_arena_run with `failure`.
_Noreturn void ey_arena_throw(ey_arena_t *arena, ey_status_t failure);
// The same with a new failure.
_Noreturn void ey_arena_fail(ey_arena_t *arena, ey_status_code_t code, const char *format, ...)
    EY_PRINTF(3, 4);
// Ends the innermost ey_arena_run if `status` is a failure.
void ey_arena_check(ey_arena_t *arena, ey_status_t status);
// Asks `should_cancel`, unless it was asked a moment ago. The arena does this as it grows.
void ey_arena_poll(ey_arena_t *arena);
// The same without regard to the time, for work that is about to block.
void ey_arena_poll_now(ey_arena_t *arena);
// Runs the deferred cleanups, newest first, and frees all memory.
void ey_arena_free(ey_arena_t *arena);

// Zeroed memory, aligned to 16 bytes. Never NULL.
void *ey_arena_allocate(ey_arena_t *arena, size_t count, size_t item_size);
void *ey_arena_copy(ey_arena_t *arena, const void *items, size_t count, size_t item_size);
// Has ey_arena_free call `cleanup`. Defer before acquiring, since this can itself fail.
void ey_arena_defer(ey_arena_t *arena, void (*cleanup)(void *resource), void *resource);

char *ey_arena_string(ey_arena_t *arena, const char *text, size_t length);
char *ey_arena_format(ey_arena_t *arena, const char *format, ...) EY_PRINTF(2, 3);
char *ey_arena_format_va(ey_arena_t *arena, const char *format, va_list arguments) EY_PRINTF(2, 0);

#define EY_NEW(arena, type) ((type *)ey_arena_allocate(arena, 1, sizeof(type)))
#define EY_NEW_ARRAY(arena, type, count) \
  ((type *)ey_arena_allocate(arena, (size_t)(count), sizeof(type)))
#define EY_COPY_ARRAY(arena, type, items, count) \
  ((type *)ey_arena_copy(arena, items, (size_t)(count), sizeof(type)))
// A copy of what `pointer` points to. The comma drops any `const` from its type.
#define EY_COPY(arena, pointer) EY_COPY_ARRAY(arena, __typeof__((void)0, *(pointer)), pointer, 1)
// A new value with these initialisers.
#define EY_MAKE(arena, type, ...) EY_COPY_ARRAY(arena, type, (&(type){__VA_ARGS__}), 1)

// A growing array in an arena. A zeroed one is empty. Pushing may move the items.
#define EY_LIST(type) \
  struct {            \
    type *items;      \
    int count;        \
    int capacity;     \
  }

typedef EY_LIST(const char *) ey_strings_t;

// Appends a value, which is evaluated before the list grows.
#define EY_PUSH(arena, list, ...)                                                              \
  do {                                                                                         \
    __typeof__(*(list).items) pushed_item = __VA_ARGS__;                                       \
    if ((list).count == (list).capacity)                                                       \
      (list).items = ey_arena_grow(arena, (list).items, &(list).capacity, sizeof pushed_item); \
    (list).items[(list).count++] = pushed_item;                                                \
  } while (0)

// Appends the items of another list.
#define EY_PUSH_ALL(arena, list, others)                           \
  for (int pushed_at = 0; pushed_at < (others).count; pushed_at++) \
  EY_PUSH(arena, list, (others).items[pushed_at])

void *ey_arena_grow(ey_arena_t *arena, void *items, int *capacity, size_t item_size);

// Growing text or bytes in an arena, followed by a NUL once anything is appended.
typedef struct ey_text {
  ey_arena_t *arena;
  char *data;
  size_t length;
  size_t capacity;
} ey_text_t;

void ey_text_append(ey_text_t *text, const void *bytes, size_t length);
void ey_text_printf(ey_text_t *text, const char *format, ...) EY_PRINTF(2, 3);
static inline const char *ey_text_string(const ey_text_t *text) {
  return text->data ? text->data : "";
}
