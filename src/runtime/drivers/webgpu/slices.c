// Some devices cut long loops short. On those, a kernel runs as a resumable shader, which saves its
// state after a limited number of iterations, and is dispatched until every workgroup has finished.
#include "runtime/drivers/webgpu/device.h"
#include "runtime/hal/command.h"

// The most memory for saved states. It limits how many workgroups run at once.
#define STATE_BUDGET (16u << 20)
#define PROBED_ITERATIONS 70000

// A browser hides which driver it uses, so the device is asked to run a loop that no compiler can
// work out ahead.
static const char probe[] =
    "@group(0) @binding(0) var<storage, read_write> words: array<u32>;\n"
    "@compute @workgroup_size(1) fn main() {\n"
    "  var x = 0u;\n"
    "  for (var i = words[0]; i > 0u; i--) { x = (x ^ i) * 1664525u; }\n"
    "  words[0] = x;\n"
    "}\n";

static ey_status_t run_probe(ey_webgpu_device_t *device, const ey_memory_t *memory,
                             uint32_t *word) {
  ey_webgpu_place_t place = {memory};
  EY_TRY(ey_webgpu_upload(device, word, place, sizeof *word));
  ey_wgpu_window_t window = ey_webgpu_window(device, place, sizeof *word);
  ey_wgpu_pipeline_t *pipeline = ey_wgpu_create_pipeline(device->gpu, probe, sizeof probe - 1);
  ey_status_t status = ey_wgpu_check(device->gpu);
  if (!status) {
    ey_wgpu_group_t *group = ey_wgpu_create_group(device->gpu, pipeline, &window, 1);
    ey_webgpu_launch(device, pipeline, group, 1);
    status = ey_webgpu_download(device, place, word, sizeof *word);
    ey_wgpu_release_group(group);
  }
  ey_wgpu_release_pipeline(pipeline);
  return status;
}

static ey_status_t probe_loops(ey_webgpu_device_t *device) {
  uint32_t word = PROBED_ITERATIONS, expected = 0;
  for (uint32_t i = word; i > 0; i--) expected = (expected ^ i) * 1664525u;
  ey_memory_t memory;
  EY_TRY(ey_webgpu_take_memory(device, sizeof word, &memory));
  ey_status_t status = run_probe(device, &memory, &word);
  ey_webgpu_return_memory(device, &memory);
  if (!status) device->loops = word == expected ? EY_LOOPS_WHOLE : EY_LOOPS_CUT_SHORT;
  return status;
}

ey_status_t ey_webgpu_cuts_loops_short(ey_webgpu_device_t *device, bool *out) {
  if (device->loops == EY_LOOPS_UNKNOWN) EY_TRY(probe_loops(device));
  *out = device->loops == EY_LOOPS_CUT_SHORT;
  return NULL;
}

ey_status_t ey_webgpu_needs_slices(ey_webgpu_device_t *device, const ey_command_t *dispatch,
                                   bool *out) {
  const ey_webgpu_kernel_t *kernel = ey_webgpu_kernel_of(dispatch);
  *out = kernel->resumable_size && device->slice;
  if (*out || !kernel->resumable_size || ey_sizes_are_within(dispatch, kernel->safe_size))
    return NULL;
  return ey_webgpu_cuts_loops_short(device, out);
}

static uint64_t state_bytes(const ey_webgpu_kernel_t *kernel, uint32_t workgroups) {
  return 4 * (EY_WEBGPU_FIRST_STATE + (uint64_t)workgroups * kernel->state_words);
}

static ey_status_t run_to_the_end(ey_webgpu_device_t *device, const ey_webgpu_binding_t *binding,
                                  ey_wgpu_group_t *group, ey_webgpu_place_t state, uint32_t count) {
  EY_TRY(ey_webgpu_fill(device, "", 1, state, state_bytes(binding->kernel, count)));
  for (;;) {
    uint32_t status[EY_WEBGPU_FIRST_STATE] = {0};
    EY_TRY(ey_operation_check_cancelled(binding->operation));
    EY_TRY(ey_webgpu_upload(device, status, state, sizeof status));
    ey_webgpu_launch(device, binding->pipeline, group, count);
    EY_TRY(ey_webgpu_download(device, state, status, sizeof status));
    if (status[EY_WEBGPU_FAULT]) return ey_command_fault(binding->command);
    if (!status[EY_WEBGPU_IS_UNFINISHED]) return NULL;
  }
}

ey_status_t ey_webgpu_run_in_slices(ey_webgpu_device_t *device, const ey_webgpu_binding_t *binding,
                                    ey_webgpu_place_t arguments, uint32_t workgroups) {
  const ey_webgpu_kernel_t *kernel = binding->kernel;
  EY_TRY(ey_webgpu_finish(device, binding->operation));
  uint32_t iterations = EY_MAX(EY_WEBGPU_SAFE_ITERATIONS / kernel->iteration_cost, 1);
  binding->arguments[EY_WEBGPU_ITERATIONS] =
      device->slice ? EY_MIN(device->slice, iterations) : iterations;
  uint32_t together = EY_MIN(workgroups, EY_MAX(STATE_BUDGET / 4 / kernel->state_words, 1));
  ey_memory_t memory;
  EY_TRY(ey_webgpu_take_memory(device, state_bytes(kernel, together), &memory));
  ey_webgpu_place_t state = {&memory};
  ey_wgpu_group_t *group = ey_webgpu_create_group(
      device, binding, arguments, ey_webgpu_window(device, state, state_bytes(kernel, together)));
  ey_status_t status = NULL;
  for (uint32_t first = 0, count; first < workgroups && !status; first += count) {
    count = EY_MIN(workgroups - first, together);
    ey_webgpu_fill_arguments(binding->operation, binding->command, first, count,
                             binding->arguments);
    status =
        ey_webgpu_upload(device, binding->arguments, arguments, ey_webgpu_argument_bytes(kernel));
    if (!status) status = run_to_the_end(device, binding, group, state, count);
  }
  ey_wgpu_release_group(group);
  ey_webgpu_return_memory(device, &memory);
  return status;
}
