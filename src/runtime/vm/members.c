// A session on several devices. It has a member session for each further device, with that device's
// kernels, constants and timeline. The first device's program calls the parts that run there.
#include "runtime/vm/session.h"

// ---- Choosing devices ----

static bool can_run(const ey_module_view_t *view, ey_device_record_t role, ey_device_t *device) {
  for (size_t i = role.first_variant; i < role.first_variant + role.variant_count; i++) {
    const ey_variant_record_t *variant = &view->variants.items[i];
    ey_status_t refusal =
        device->driver.check_format(device->state, ey_module_string(view, variant->format),
                                    ey_module_string(view, variant->features));
    if (!refusal) return true;
    ey_status_free(refusal);
  }
  return false;
}

static bool is_among(const ey_device_t *device, ey_device_t *const *devices, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (devices[i] == device) return true;
  return false;
}

// With no ordinal, it takes the first device that is still free, or else shares one.
static ey_device_t *choose(const ey_module_view_t *view, size_t index, ey_device_t *first,
                           const ey_session_options_t *options, ey_device_t *const *chosen) {
  ey_device_record_t role = view->devices.items[index];
  ey_device_t *shared = NULL;
  for (size_t i = 0, ordinal = 0; i <= options->other_device_count; i++) {
    ey_device_t *device = i ? options->other_devices[i - 1] : first;
    if (!can_run(view, role, device)) continue;
    if (role.ordinal >= 0 ? ordinal++ == (size_t)role.ordinal : !is_among(device, chosen, index))
      return device;
    if (role.ordinal < 0 && !shared) shared = device;
  }
  return shared;
}

ey_status_t ey_members_choose(const ey_module_view_t *view, ey_device_t *first,
                              const ey_session_options_t *options, ey_device_t **out) {
  for (size_t i = 0; i < view->devices.count; i++) {
    const ey_device_record_t *role = &view->devices.items[i];
    if ((i && !role->variant_count) || (out[i] = choose(view, i, first, options, out))) continue;
    uint32_t format = role->variant_count ? view->variants.items[role->first_variant].format : 0;
    int needed = EY_MAX(role->ordinal, 0) % INT32_MAX + 1;
    return ey_status_make(EY_NOT_FOUND,
                          "the module has work for its device '%s', so it needs %d device%s that "
                          "can run %s code; give one more, as with another --device",
                          ey_module_string(view, role->name), needed, needed == 1 ? "" : "s",
                          ey_module_string(view, format));
  }
  return NULL;
}

// ---- Calls ----

// A member's timeline lasts for the whole call, so a failure there reaches all that follows it.
ey_status_t ey_members_begin_call(ey_session_t *session) {
  for (size_t i = 1; i < session->view->devices.count; i++) {
    ey_session_t *member = session->members[i];
    if (!member) continue;
    EY_TRY(ey_session_adopt(member));
    member->submit_flags = 0;  // so that its work runs beside the caller's
    EY_TRY(ey_timeline_begin_call(member, (ey_timepoints_t){0}));
  }
  return NULL;
}

ey_status_t ey_members_end_call(ey_session_t *session) {
  for (size_t i = 1; i < session->view->devices.count; i++)
    if (session->members[i]) EY_TRY(ey_timeline_follow(session, session->members[i]));
  return NULL;
}

static ey_status_t call_part(ey_session_t *session, const uint32_t *instruction) {
  ey_session_t *member = session->members[instruction[1]];
  member->caller = session;
  member->request = instruction;
  ey_status_t status = ey_session_run(member, &session->program->module->functions[instruction[2]]);
  member->caller = NULL;
  uint32_t name = session->view->devices.items[instruction[1]].name;
  return ey_status_annotate(status, "on device '%s'", ey_module_string(session->view, name));
}

static ey_status_t does_not_fit(void) {
  return ey_status_make(EY_DATA_LOSS, "a part of the program does not fit its call");
}

enum { CALL_HEAD = 5 };  // the words of a CALL_PART before its sizes

static ey_status_t enter_part(ey_session_t *session, const uint32_t *instruction) {
  const ey_session_t *caller = session->caller;
  const uint32_t *given = session->request + CALL_HEAD, *own = instruction + 2;
  uint32_t size_count = session->request[3], count = size_count + session->request[4];
  if (instruction[1] != size_count || EY_BYTECODE_LENGTH(*instruction) - 2 != count)
    return does_not_fit();
  for (uint32_t i = 0; i < size_count; i++) session->integers[own[i]] = caller->integers[given[i]];
  for (uint32_t i = size_count; i < count; i++)
    ey_vm_assign(&session->buffers[own[i]], caller->buffers[given[i]]);
  return NULL;
}

static ey_status_t leave_part(ey_session_t *session, const uint32_t *instruction) {
  const uint32_t *request = session->request;
  uint32_t first = CALL_HEAD + request[3] + request[4],
           count = EY_BYTECODE_LENGTH(*request) - first;
  if (EY_BYTECODE_LENGTH(*instruction) - 1 != count) return does_not_fit();
  for (uint32_t i = 0; i < count; i++) {
    ey_buffer_t *buffer;
    EY_TRY(ey_vm_share(session, instruction[1 + i], &buffer));
    ey_vm_assign(&session->caller->buffers[request[first + i]], buffer);
  }
  return NULL;
}

ey_status_t ey_vm_between_devices(ey_session_t *session, const uint32_t *instruction) {
  uint32_t opcode = EY_BYTECODE_OPCODE(*instruction);
  if (opcode <= EY_VM_CALL_PART ? !session->members : !session->caller) return does_not_fit();
  switch (opcode) {
    case EY_VM_TRANSFER: return ey_vm_transfer(session, instruction);
    case EY_VM_CALL_PART: return call_part(session, instruction);
    case EY_VM_ENTER_PART: return enter_part(session, instruction);
    default: return leave_part(session, instruction);
  }
}
