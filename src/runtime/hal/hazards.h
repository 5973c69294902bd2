// Finds the kernels of one submission that may run side by side: those that share no memory that
// either writes, as with the three projections of an attention.
#pragma once

#include "eyrie/driver.h"

// Goes through an operation's commands in turn.
typedef struct {
  const ey_operation_t *operation;
  // A bit for each binding that a direct dispatch writes, or none if that is not known.
  uint32_t (*written_bindings)(const ey_command_t *dispatch);
  size_t first_running;  // the commands from this one on may still run when the next starts
} ey_hazards_t;

// Whether the next command may start while those before it run. If not, it is taken to wait.
bool ey_hazards_allow(ey_hazards_t *hazards, size_t position);
