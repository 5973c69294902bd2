// Child processes, and this process's own environment and exit.
#pragma once

#include <stdio.h>

#include "eyrie/base.h"

typedef intptr_t ey_process_t;  // 0 for none

// Runs the program at the path `arguments[0]`; the list ends with NULL. The child has no input, and
// both of its output streams go to the file `log`.
ey_status_t ey_process_start(const char *const *arguments, const char *log, ey_process_t *out);
// Waits for the child to end. Returns false if a signal interrupted the wait.
bool ey_process_wait(ey_process_t process);
// Waits, and sets `*process` to 0. Gives the exit code, or minus the signal that ended the child.
// That is 0 if it cannot be known, as when the application ignores SIGCHLD.
int ey_process_reap(ey_process_t *process);
// Ends and reaps the child, if there is one.
void ey_process_stop(ey_process_t *process);

// Has `run` called at exit, unless the C library can tell that the exit code is not 0.
void ey_at_successful_exit(void (*run)(void));
// Sets an environment variable unless it is already set.
void ey_environment_set_default(const char *name, const char *value);
bool ey_is_terminal(FILE *stream);
