// Loading a program takes the first variant whose kernels the device will load, verifies its
// bytecode, and loads the constants that it uses.
#include "runtime/vm/program.h"

#include <string.h>

#include "runtime/hal/device.h"

static ey_status_t load_executable(ey_program_t *program) {
  const ey_module_view_t *view = &program->module->view;
  const ey_variant_record_t *variant = &view->variants.items[program->variant];
  if (variant->kernel_count == 0) return NULL;
  ey_kernel_info_t *kernels =
      ey_allocate(program->module->heap, variant->kernel_count, sizeof *kernels);
  if (!kernels) return ey_out_of_memory("a list of kernels");
  for (uint32_t i = 0; i < variant->kernel_count; i++) {
    const ey_kernel_record_t *kernel = &view->kernels.items[variant->first_kernel + i];
    kernels[i] = (ey_kernel_info_t){ey_module_string(view, kernel->name), kernel->binding_count,
                                    2 * kernel->size_count};
  }
  ey_executable_info_t info = {.size = sizeof info,
                               .format = ey_module_string(view, variant->format),
                               .features = ey_module_string(view, variant->features),
                               .data = view->executables.items + variant->executable_offset,
                               .data_size = variant->executable_size,
                               .kernels = kernels,
                               .kernel_count = variant->kernel_count,
                               .cleanup = ey_module_hold(program->module)};
  ey_status_t status = ey_executable_load(program->device, &info, &program->executable);
  if (status) ey_cleanup_run(info.cleanup);
  ey_free(program->module->heap, kernels);
  return status;
}

static ey_status_t load_variant(ey_program_t *program, const char *format) {
  const ey_module_view_t *view = &program->module->view;
  memset(program->needs.uses_constant, 0, view->constants.count * sizeof(bool));
  program->needs = (ey_code_needs_t){program->needs.uses_constant};
  program->is_untrusted = strcmp(format, "vmvx") == 0;
  EY_TRY(ey_verify_variant(view, program->variant, program->module->heap, &program->needs));
  return load_executable(program);
}

// A device may accept a variant's format and still refuse its code, as an older driver does.
static ey_status_t choose_variant(ey_program_t *program) {
  const ey_module_view_t *view = &program->module->view;
  const ey_device_t *device = program->device;
  ey_status_t refusals = NULL;
  ey_device_record_t role = ey_module_device(view, program->role);
  for (size_t i = role.first_variant; i < role.first_variant + role.variant_count; i++) {
    const char *format = ey_module_string(view, view->variants.items[i].format);
    const char *features = ey_module_string(view, view->variants.items[i].features);
    ey_status_t refusal = device->driver.check_format(device->state, format, features);
    if (!refusal) {
      program->variant = i;
      refusal = load_variant(program, format);
      if (ey_status_code(refusal) != EY_INCOMPATIBLE) {
        ey_status_free(refusals);
        return refusal;
      }
    }
    if (!refusals)
      refusals = ey_status_make(EY_INCOMPATIBLE, "the module has no code for '%s'", device->uri);
    if (!strstr(ey_status_message(refusals), ey_status_message(refusal)))
      refusals = ey_status_annotate(refusals, "%s: %s", format, ey_status_message(refusal));
    ey_status_free(refusal);
  }
  return refusals ? refusals : ey_status_make(EY_INCOMPATIBLE, "the module has no code at all");
}

static ey_status_t load(ey_program_t *program) {
  ey_module_t *module = program->module;
  EY_TRY(choose_variant(program));
  for (size_t i = 0; i < module->view.constants.count; i++) {
    if (!program->needs.uses_constant[i]) continue;
    EY_TRY(ey_constant_load(program, i, &program->constants[i]));
  }
  return NULL;
}

static void destroy(ey_program_t *program) {
  ey_module_t *module = program->module;
  for (size_t i = 0; i < module->view.constants.count; i++)
    ey_buffer_release(program->constants[i]);
  ey_executable_release(program->executable);
  ey_fork_guard_remove(&program->fork_guard);
  ey_mutex_destroy(&program->preparation);
  if (program->parameters.release) program->parameters.release(program->parameters.user);
  ey_device_release(program->device);
  ey_free(module->heap, program);
  ey_module_release(module);
}

static ey_status_t create(ey_module_t *module, ey_device_t *device, size_t role,
                          const ey_parameter_source_t *parameters, ey_program_t **out) {
  size_t count = module->view.constants.count;
  ey_program_t *program = ey_allocate(
      module->heap, 1, sizeof *program + count * (sizeof *program->constants + sizeof(bool)));
  if (!program) return ey_out_of_memory("a program");
  *program = (ey_program_t){module->programs, 0, module, device, *parameters, role};
  program->needs.uses_constant = (bool *)(program->constants + count);
  ey_mutex_initialize(&program->preparation);
  ey_fork_guard_unlock_in_child(&program->fork_guard, &program->preparation);
  ey_retain(&module->references);
  ey_device_retain(device);
  if (parameters->retain) parameters->retain(parameters->user);
  ey_status_t status = load(program);
  if (status)
    destroy(program);
  else
    *out = module->programs = program;
  return status;
}

ey_status_t ey_program_acquire(ey_module_t *module, ey_device_t *device, size_t role,
                               const ey_parameter_source_t *parameters, ey_program_t **out) {
  ey_mutex_lock(&module->lock);
  ey_program_t *program = module->programs;
  while (program && (program->device != device || program->role != role ||
                     program->parameters.find != parameters->find ||
                     program->parameters.user != parameters->user))
    program = program->next;
  ey_status_t status = program ? NULL : create(module, device, role, parameters, &program);
  if (program) program->users++;
  ey_mutex_unlock(&module->lock);
  *out = program;
  return status;
}

void ey_program_release(ey_program_t *program) {
  if (!program) return;
  ey_module_t *module = program->module;
  ey_mutex_lock(&module->lock);
  bool is_last = --program->users == 0;
  if (is_last) {
    ey_program_t **link = &module->programs;
    while (*link != program) link = &(*link)->next;
    *link = program->next;
  }
  ey_mutex_unlock(&module->lock);
  if (is_last) destroy(program);
}
