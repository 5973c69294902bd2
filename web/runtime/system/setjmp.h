// base/arena.h names this type, though only the compiler unwinds. WASI's C library has no setjmp.
#pragma once

typedef int jmp_buf[1];
