# Finds Jansson and zlib, which everything but the runtime needs.
if(SKBUILD)
  # A wheel carries them inside itself, so it asks for the static archives first.
  list(PREPEND CMAKE_FIND_LIBRARY_SUFFIXES .a)
endif()
find_package(ZLIB QUIET)
find_path(JANSSON_HEADERS jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(NOT ZLIB_FOUND OR NOT JANSSON_HEADERS OR NOT JANSSON_LIBRARY)
  message(FATAL_ERROR "Eyrie needs Jansson and zlib. Install them, and try again:\n"
                      "  sudo apt-get install libjansson-dev zlib1g-dev  # Debian or Ubuntu\n"
                      "  sudo dnf install jansson-devel zlib-devel       # Fedora\n")
endif()

add_library(jansson INTERFACE)
target_include_directories(jansson SYSTEM INTERFACE ${JANSSON_HEADERS})
target_link_libraries(jansson INTERFACE ${JANSSON_LIBRARY})

# Windows has no regular expressions of its own, which `--benchmark_filter` takes.
if(WIN32)
  find_path(TRE_HEADERS tre/regex.h REQUIRED)
  find_library(TRE_LIBRARY tre REQUIRED)
endif()
