// The resumable form of a GPU kernel, for devices that limit how long an invocation may loop.
//
// The kernel is cut into blocks at its loops and barriers, and `ey_at` names the block that a
// thread is to run next. The target wraps the blocks in one loop of a limited number of iterations.
// It then saves whatever outlives a block, and the next dispatch restores that.
#pragma once

#include "compiler/print/printer.h"

#define EY_LAST_BLOCK INT32_MAX

// The most iterations that a prelude's own loops make for one value.
typedef int64_t (*ey_hidden_iterations_t)(const ey_value_t *value);

// The greatest size for which a thread makes at most `limit` iterations in all: INT64_MAX, a power
// of two, or -1 if even sizes of 1 are too great.
int64_t ey_find_safe_size(const ey_kernel_t *kernel, int64_t limit, ey_hidden_iterations_t hidden);
// The most real iterations in one pass through the blocks.
uint32_t ey_iteration_cost(const ey_kernel_t *kernel, ey_hidden_iterations_t hidden);

// Templates that set a loop's counter to zero, test it, and add one to it.
typedef struct {
  const char *start, *test, *step;
} ey_counting_t;

typedef struct {
  ey_printer_t printer;
  ey_counting_t (*counting)(const ey_value_t *loop);
  bool has_barriers;
  EY_LIST(const ey_value_t *) saved;  // the target declares these
} ey_resumable_t;

ey_resumable_t ey_make_resumable(const ey_kernel_t *kernel, const ey_dialect_t *dialect,
                                 ey_counting_t (*counting)(const ey_value_t *loop));
// Prints the body of the target's loop. With barriers it calls the prelude's `ey_wait_for` and
// `ey_meet`, and the threads end together, so that they all leave the loop in the same iteration.
void ey_print_blocks(ey_resumable_t *resumable);
