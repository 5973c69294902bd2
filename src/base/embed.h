// Makes a file's text part of the program, through the assembler.
#pragma once

#if defined(_WIN32)
#define EY_EMBED_START(name) ".section .rdata,\"dr\"\n.globl " name "\n" name ":\n"
#define EY_EMBED_END ".text"
#elif defined(__APPLE__)
#define EY_EMBED_START(name) ".pushsection __TEXT,__const\n.private_extern _" name "\n_" name ":\n"
#define EY_EMBED_END ".popsection"
#else
#define EY_EMBED_START(name) ".pushsection .rodata\n.globl " name "\n.hidden " name "\n" name ":\n"
#define EY_EMBED_END ".popsection"
#endif

// Defines `name` as a string. In the compiler, where these are the preludes that generated code
// begins with, the path is relative to src/compiler.
#define EY_EMBED(name, path) \
  extern const char name[];  \
  __asm__(EY_EMBED_START(#name) ".incbin \"" path "\"\n.byte 0\n" EY_EMBED_END)
