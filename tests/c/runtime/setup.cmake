# The runtime's tests load real kernels.
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/test_kernels.so)
set(kernel_compiler ${CMAKE_C_COMPILER})
if(WIN32)
  set(kernel_compiler clang --target=x86_64-linux-gnu -fuse-ld=lld -mno-red-zone)
endif()
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  list(FILTER tests EXCLUDE REGEX "/topology_test\\.c$")  # it describes machines as Linux does
endif()
add_custom_command(
  OUTPUT ${kernels}
  COMMAND ${kernel_compiler} -O2 -shared -nostdlib -fPIC -Wl,-z,defs -Wl,--hash-style=sysv
          $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>:-mno-outline-atomics>
          -I${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_LIST_DIR}/programs/kernels.c -o ${kernels}
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/programs/kernels.c
  COMMAND_EXPAND_LISTS)
target_sources(runtime_test_support PRIVATE ${kernels})
target_compile_definitions(runtime_test_support PRIVATE TEST_KERNELS_PATH="${kernels}")

find_program(GLSLANG NAMES glslang glslangValidator REQUIRED)
set(prelude ${PROJECT_SOURCE_DIR}/src/compiler/targets/vulkan/prelude)
foreach(number 0 1)
  set(shader ${CMAKE_CURRENT_BINARY_DIR}/test_kernel_${number}.spv)
  add_custom_command(
    OUTPUT ${shader}
    COMMAND ${GLSLANG} --target-env vulkan1.2 --quiet -I${prelude} -DKERNEL=${number} -o ${shader}
            ${CMAKE_CURRENT_LIST_DIR}/programs/kernels.comp
    DEPENDS ${CMAKE_CURRENT_LIST_DIR}/programs/kernels.comp ${prelude}/vulkan.glsl)
  target_sources(runtime_test_support PRIVATE ${shader})
endforeach()
target_compile_definitions(runtime_test_support
  PRIVATE TEST_SHADERS_PATH="${CMAKE_CURRENT_BINARY_DIR}/test_kernel_")
