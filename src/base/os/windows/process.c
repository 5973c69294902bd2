// Children are started with CreateProcess, and an ey_process_t is the handle of one.
#include "base/os/process.h"

#include "base/os/windows/win32.h"
#include "base/status.h"

enum { LONGEST_COMMAND = 32767 };

// A child splits its own command line. Within quotes, backslashes are special only before a quote.
static char *append_quoted(char *end, const char *argument) {
  *end++ = '"';
  for (size_t backslashes = 0;; argument++) {
    if (*argument == '"' || !*argument) {
      size_t count = backslashes + (*argument == '"');
      end = (char *)memset(end, '\\', count) + count;
    }
    if (!*argument) break;
    backslashes = *argument == '\\' ? backslashes + 1 : 0;
    *end++ = *argument;
  }
  *end++ = '"';
  *end++ = ' ';
  return end;
}

// The caller frees it. NULL if it is too long, or if there is no memory.
static wchar_t *command_line(const char *const *arguments) {
  size_t size = 1;
  for (const char *const *at = arguments; *at; at++) size += 2 * strlen(*at) + 3;
  char *text = malloc(size), *end = text;
  wchar_t *wide = malloc(LONGEST_COMMAND * sizeof *wide);
  for (; text && *arguments; arguments++) end = append_quoted(end, *arguments);
  if (text) *end = '\0';
  bool is_made = text && wide && MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, LONGEST_COMMAND);
  free(text);
  if (!is_made) free(wide);
  return is_made ? wide : NULL;
}

ey_status_t ey_process_start(const char *const *arguments, const char *log, ey_process_t *out) {
  *out = 0;
  HANDLE output = ey_open_handle(log, GENERIC_WRITE, CREATE_ALWAYS, FILE_ATTRIBUTE_NORMAL);
  if (output == INVALID_HANDLE_VALUE) {
    ey_windows_fail();
    return ey_status_from_errno(errno, "cannot write '%s'", log);
  }
  SetHandleInformation(output, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  STARTUPINFOW start = {.cb = sizeof start,
                        .dwFlags = STARTF_USESTDHANDLES,
                        .hStdOutput = output,
                        .hStdError = output};
  PROCESS_INFORMATION child;
  wchar_t *command = command_line(arguments);
  errno = E2BIG;
  if (command && CreateProcessW(ey_widen_path(arguments[0]).text, command, NULL, NULL, TRUE, 0,
                                NULL, NULL, &start, &child)) {
    CloseHandle(child.hThread);
    *out = (ey_process_t)child.hProcess;
  } else if (command) {
    ey_windows_fail();
  }
  ey_status_t status = *out ? NULL : ey_status_from_errno(errno, "cannot run %s", arguments[0]);
  free(command);
  CloseHandle(output);
  return status;
}

bool ey_process_wait(ey_process_t process) {
  WaitForSingleObject((HANDLE)process, INFINITE);
  return true;
}

int ey_process_reap(ey_process_t *process) {
  DWORD code = 1;
  ey_process_wait(*process);
  GetExitCodeProcess((HANDLE)*process, &code);
  CloseHandle((HANDLE)*process);
  *process = 0;
  return (int)(code & INT32_MAX);  // a crash's code has the top bit set
}

void ey_process_stop(ey_process_t *process) {
  if (!*process) return;
  TerminateProcess((HANDLE)*process, 1);
  ey_process_reap(process);
}

void ey_at_successful_exit(void (*run)(void)) { atexit(run); }

void ey_environment_set_default(const char *name, const char *value) {
  if (!getenv(name)) _putenv_s(name, value);
}

bool ey_is_terminal(FILE *stream) { return _isatty(_fileno(stream)); }
