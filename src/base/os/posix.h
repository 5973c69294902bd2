// The POSIX calls on files that this folder uses. On Windows they come from windows/posix.c, so
// that the rules for reading and replacing a file are written once.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"

#if defined(_WIN32)
#include "base/os/windows/posix.h"
#else
#include <sys/file.h>

// Opens the folder that holds `path`. Returns -1 on failure.
int ey_open_folder_of(const char *path, int flags);
#endif
