// The target `vmvx`: instructions for the interpreter, which runs anywhere and checks every access.
#include "compiler/kernel/interpreted.h"
#include "compiler/targets/targets.h"

static const ey_pass_t passes[] = {
    {"decompose", ey_pass_decompose, .is_required = true},
    {"widen-halves", ey_pass_widen_halves, .is_required = true},
    {"isolate-reads", ey_pass_isolate_reads},
    {"fuse", ey_pass_fuse},
    {"layout", ey_pass_layout},
    {"quantise-weights", ey_pass_quantise_weights},
    {"precision", ey_pass_precision},
    {0},
};

static ey_text_t encode(ey_target_t *target, ey_kernel_t *kernel) {
  (void)target;
  return ey_encode_interpreted(kernel);
}

static ey_text_t link_kernels(const ey_target_t *target, const ey_text_t *kernels, int count) {
  return ey_link_interpreted(target->options->arena, kernels, count);
}

void ey_add_vmvx_target(const ey_options_t *options, ey_targets_t *targets) {
  EY_PUSH(options->arena, *targets,
          {"vmvx", "vmvx", "", options, passes, .encode = encode, .link = link_kernels});
}
