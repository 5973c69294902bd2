add_executable(call EXCLUDE_FROM_ALL call.c ${PROJECT_SOURCE_DIR}/src/io/npy.c)
target_link_libraries(call PRIVATE eyrie_runtime)
