# What systems other than GNU/Linux need.
set(EYRIE_DROP_UNUSED_CODE LINKER:--gc-sections)
if(WIN32 OR APPLE OR ANDROID)
  add_compile_options("SHELL:-include ${PROJECT_SOURCE_DIR}/src/base/os/libc.h")
endif()
if(APPLE)
  set(EYRIE_DROP_UNUSED_CODE LINKER:-dead_strip)
endif()
if(WIN32)
  # MinGW's own printf, files of over 2 GB, the interface of Windows 10, and a stack as on Linux.
  add_compile_definitions(__USE_MINGW_ANSI_STDIO=1 _FILE_OFFSET_BITS=64 _WIN32_WINNT=0x0A00)
  add_link_options(-static LINKER:--stack,8388608)
  enable_language(RC)
endif()
