// A HIP runtime with two GPUs, whose memory is the host's. STAND_IN_PROCESSOR names their
// processor, and with STAND_IN_NO_POOLS they have no memory pools. The functions and numbers are
// those of hip_runtime_api.h in ROCm 6.3, and any other number is refused.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_IMAGE = 200 };

int hipGetDevice(int *device);
