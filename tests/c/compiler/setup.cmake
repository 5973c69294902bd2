# A module is compiled, and then loaded and called, in one test.
list(APPEND libraries eyrie_runtime)
add_compile_definitions(DIGITS_MODEL_PATH="${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx")
