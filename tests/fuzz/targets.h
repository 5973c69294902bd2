// One function for each reader of files. Each takes any bytes through the reader and through the
// code that relies on what it checked, and returns the first refusal.
#pragma once

#include "eyrie/base.h"

typedef ey_status_t fuzz_target_t(const uint8_t *data, size_t size);

fuzz_target_t fuzz_onnx, fuzz_mlir, fuzz_bytecode, fuzz_tflite, fuzz_pt2, fuzz_llm, fuzz_npy,
    fuzz_safetensors, fuzz_gguf, fuzz_irpa, fuzz_module, fuzz_profile, fuzz_replay;
