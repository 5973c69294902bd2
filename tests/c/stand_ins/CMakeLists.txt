# Libraries that take the place of a vendor's, so that tests reach the code that calls them.
function(add_stand_in name)
  add_library(stand_in_${name} MODULE ${ARGN})
  set_target_properties(stand_in_${name} PROPERTIES
    OUTPUT_NAME ${name} C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand_ins)
endfunction()

add_stand_in(cuda cuda.c cuda_defaults.c)
set_target_properties(stand_in_cuda PROPERTIES SUFFIX .so.1)
add_stand_in(hip hip_devices.c hip_streams.c)
add_stand_in(nvml nvml.c)
add_stand_in(renderdoc renderdoc.c)
target_link_options(stand_in_renderdoc PRIVATE -Wl,-soname,librenderdoc.so)
add_stand_in(nccl nccl.c)
target_link_libraries(stand_in_nccl PRIVATE eyrie_runtime)
