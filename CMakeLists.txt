cmake_minimum_required(VERSION 3.18)
project(eyrie VERSION 0.1.0 LANGUAGES C)

option(EYRIE_BUILD_TESTS "Build the C tests (needs cmocka)" OFF)
option(EYRIE_WERROR "Treat warnings as errors" OFF)
set(EYRIE_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE EY_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wno-missing-field-initializers
                    -ffp-contract=off -ffunction-sections -fdata-sections)
if(EYRIE_WERROR)
  add_compile_options(-Werror)
endif()
if(EYRIE_SANITIZE)
  add_compile_options(-fsanitize=${EYRIE_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${EYRIE_SANITIZE})
endif()
include_directories(include src)
find_package(Threads REQUIRED)

# A static library of every C file below the calling folder, linked to the given libraries.
function(eyrie_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

foreach(folder src/base src/format src/interpreter src/io src/runtime src/compiler src/tools
        examples bench)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(EYRIE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
