# Builds the npm package into package/ of the build folder, and the example page beside it.
# `make web` runs this. It is a project of its own, since the compiler is clang for WebAssembly.
cmake_minimum_required(VERSION 3.18)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER_TARGET wasm32-wasi)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
find_program(CMAKE_C_COMPILER clang-19 REQUIRED)
get_filename_component(root .. ABSOLUTE)
file(STRINGS ${root}/CMakeLists.txt project REGEX "^project")
string(REGEX MATCH "[0-9.]+" version "${project}")
project(eyrie_web VERSION ${version} LANGUAGES C)
set(CMAKE_C_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

file(GLOB sources CONFIGURE_DEPENDS
  runtime/*.c runtime/system/*.c
  ${root}/src/base/*.c ${root}/src/format/*.c ${root}/src/interpreter/*.c
  ${root}/src/runtime/collectives/*.c ${root}/src/runtime/drivers/local/*.c
  ${root}/src/runtime/drivers/webgpu/*.c ${root}/src/runtime/hal/*.c
  ${root}/src/runtime/loaders/*.c ${root}/src/runtime/vm/*.c)
list(FILTER sources EXCLUDE REGEX
  "/(arena|flags|map|named_files|text|local_sync|local_task|worker_plan|elf_image|library|native_[a-z]+)\\.c$")

# What src/runtime.js calls, and the functions of its own that may answer with a promise.
set(exports
  malloc free __stack_pointer __wasm_init_tls
  ey_web_allocate ey_web_failure ey_web_open_device ey_web_run_thread
  ey_dtype_bits ey_dtype_name ey_status_code ey_status_code_name ey_status_free ey_status_message
  ey_module_find_function ey_module_function ey_module_function_count ey_module_wrap
  ey_device_release ey_session_call ey_session_create
  ey_tensor_byte_size ey_tensor_create ey_tensor_dtype ey_tensor_map ey_tensor_rank
  ey_tensor_release ey_tensor_shape)
set(waiting_imports env.ey_wgpu_open,env.ey_wgpu_check,env.ey_wgpu_read,env.ey_wgpu_create_pipeline)

add_executable(runtime ${sources})
target_include_directories(runtime PRIVATE runtime/system ${root}/include ${root}/src)
target_compile_definitions(runtime PRIVATE _GNU_SOURCE EY_VERSION="${PROJECT_VERSION}")
target_compile_options(runtime PRIVATE
  -O2 -mcpu=mvp -matomics -mbulk-memory -mmutable-globals -msign-ext -mnontrapping-fptoint
  -ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
list(TRANSFORM exports PREPEND LINKER:--export=)
# The C library was built without threads. Only the thread that calls the runtime uses its heap.
target_link_options(runtime PRIVATE
  -mexec-model=reactor ${exports} LINKER:--import-memory,--shared-memory,--max-memory=4294967296
  LINKER:--no-check-features,--export-table,--growable-table,--import-undefined,--strip-all
  LINKER:--stack-first,-z,stack-size=1048576)

set(package ${PROJECT_BINARY_DIR}/package)
find_program(WASM_OPT wasm-opt REQUIRED)
add_custom_command(
  OUTPUT ${package}/eyrie.wasm
  COMMAND ${WASM_OPT} $<TARGET_FILE:runtime> -o ${package}/eyrie.wasm -O2 --enable-threads
          --enable-bulk-memory --enable-mutable-globals --enable-sign-ext
          --enable-nontrapping-float-to-int --asyncify
          --pass-arg=asyncify-imports@${waiting_imports}
  DEPENDS runtime)

# This also checks the types in the scripts' comments.
file(GLOB scripts CONFIGURE_DEPENDS src/*.js)
find_program(TSC tsc REQUIRED)
add_custom_command(
  OUTPUT ${package}/eyrie.d.ts
  COMMAND ${TSC} --project ${PROJECT_SOURCE_DIR} --outDir types
  COMMAND ${CMAKE_COMMAND} -E copy types/src/eyrie.d.ts ${package}
  DEPENDS ${scripts} example/digits.js tsconfig.json)
add_custom_target(package_files ALL DEPENDS ${package}/eyrie.wasm ${package}/eyrie.d.ts)

configure_file(package.json ${package}/package.json @ONLY)
foreach(file ${scripts} README.md ${root}/LICENSE)
  configure_file(${file} ${package} COPYONLY)
endforeach()
foreach(file index.html digits.js)
  configure_file(example/${file} example/${file} COPYONLY)
endforeach()
