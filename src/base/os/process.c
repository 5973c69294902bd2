// Children are started with posix_spawn, which is safe in a program that has threads.
#include "base/os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/status.h"

#if defined(__APPLE__)
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#endif

ey_status_t ey_process_start(const char *const *arguments, const char *log, ey_process_t *out) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, 1, 2);
  pid_t process;
  int error =
      posix_spawn(&process, arguments[0], &actions, NULL, (char *const *)arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  *out = error ? 0 : process;
  return error ? ey_status_from_errno(error, "cannot run %s", arguments[0]) : NULL;
}

bool ey_process_wait(ey_process_t process) {
  siginfo_t info;
  return waitid(P_PID, (id_t)process, &info, WEXITED | WNOWAIT) == 0 || errno != EINTR;
}

int ey_process_reap(ey_process_t *process) {
  int status = 0;
  while (waitpid((pid_t)*process, &status, 0) < 0 && errno == EINTR) continue;
  *process = 0;
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

void ey_process_stop(ey_process_t *process) {
  if (!*process) return;
  kill((pid_t)*process, SIGTERM);
  ey_process_reap(process);
}

#ifdef __GLIBC__
static void run_on_success(int exit_code, void *run) {
  if (exit_code == 0) ((void (*)(void))run)();
}
void ey_at_successful_exit(void (*run)(void)) { on_exit(run_on_success, (void *)run); }
#else
void ey_at_successful_exit(void (*run)(void)) { atexit(run); }
#endif

void ey_environment_set_default(const char *name, const char *value) { setenv(name, value, false); }

bool ey_is_terminal(FILE *stream) { return isatty(fileno(stream)); }
