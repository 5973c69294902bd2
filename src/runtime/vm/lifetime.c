// Creating and releasing a session, and taking one over in a forked child.
#include "runtime/hal/channel.h"
#include "runtime/vm/session.h"

#define ALLOCATE_ARRAY(session, field, count) \
  ((session)->field = ey_allocate((session)->heap, count, sizeof *(session)->field))

// All that a call changes, other than the globals.
static ey_status_t allocate_workspace(ey_session_t *session) {
  const ey_code_needs_t *needs = &session->program->needs;
  session->slab = NULL;
  if (!ALLOCATE_ARRAY(session, block_caches, session->view->functions.count) ||
      !ALLOCATE_ARRAY(session, integers, needs->integer_count) ||
      !ALLOCATE_ARRAY(session, buffers, needs->buffer_count) ||
      !ALLOCATE_ARRAY(session, sizes, needs->longest_instruction) ||
      !ALLOCATE_ARRAY(session, ranges, needs->longest_instruction))
    return ey_out_of_memory("a session");
  return NULL;
}

// A member already has its leader's cancellation.
static ey_status_t allocate_state(ey_session_t *session, const ey_session_options_t *options) {
  if (!ALLOCATE_ARRAY(session, globals, session->view->summary->global_count))
    return ey_out_of_memory("a session");
  if (!session->cancellation) {
    if (!ALLOCATE_ARRAY(session, cancellation, 1)) return ey_out_of_memory("a session");
    *session->cancellation =
        (ey_cancellation_t){1, session->heap, 0, options->should_cancel, options->user};
  }
  EY_TRY(allocate_workspace(session));
  return ey_timeline_create(session, &session->timeline.semaphore);
}

static bool is_state_pending(const ey_session_t *session) {
  ey_timepoints_t pending = ey_journal_pending(session);
  return pending.count && !ey_timepoint_was_passed(*pending.items) &&
         !ey_semaphore_has_failed(pending.items->semaphore);
}

// At the fork, the parent's other threads may have been changing the session's objects, or holding
// their locks. So the child replaces those objects, and never frees the old ones.
ey_status_t ey_session_adopt(ey_session_t *session) {
  if (session->generation == ey_process_generation()) return NULL;
  bool was_in_call = atomic_load(&session->is_in_call);
  if (was_in_call ? session->view->summary->global_count != 0 : is_state_pending(session))
    return ey_status_make(EY_FAILED_PRECONDITION,
                          "this process was forked during a call that was changing the session's "
                          "state, so it needs a new session");
  if (was_in_call) EY_TRY(allocate_workspace(session));
  ey_journal_t *journal = &session->journal;
  for (size_t i = journal->first; i < journal->end; i++)
    ey_semaphore_retain(journal->entries[i].call_end.semaphore);
  ey_timepoint_t timeline = {0};
  EY_TRY(ey_timeline_create(session, &timeline.semaphore));
  session->timeline = timeline;
  session->generation = ey_process_generation();
  atomic_store(&session->is_in_call, false);
  return NULL;
}

static ey_status_t join_ranks(ey_session_t *session, ey_channel_t *given) {
  if (!session->program->needs.uses_ranks) return NULL;
  if (!given) return ey_channel_create(session->device, -1, -1, &session->channel);
  ey_retain(&given->references);
  session->channel = given;
  return NULL;
}

static ey_status_t call_each(ey_session_t *session, ey_function_kind_t kind) {
  for (size_t i = 0; i < session->view->functions.count; i++) {
    if (session->view->functions.items[i].kind != kind) continue;
    EY_TRY(ey_session_call(session, &session->program->module->functions[i], NULL, 0, NULL, 0));
  }
  return NULL;
}

// The first session of a program does this for all of them.
static ey_status_t prepare(ey_session_t *session) {
  ey_program_t *program = session->program;
  ey_mutex_lock(&program->preparation);
  ey_status_t status = program->is_prepared ? NULL : call_each(session, EY_FUNCTION_PREPARER);
  program->is_prepared = !status;
  ey_mutex_unlock(&program->preparation);
  ey_vm_assign(&session->slab, NULL);  // which may be far larger than calls need
  return status;
}

static ey_status_t new_session(ey_module_t *module, ey_device_t *device, ey_session_t **out) {
  if (!(*out = ey_allocate(device->heap, 1, sizeof **out))) return ey_out_of_memory("a session");
  **out = (ey_session_t){device->heap, device, .view = &module->view,
                         .generation = ey_process_generation()};
  return NULL;
}

static ey_status_t set_up(ey_session_t *session, ey_module_t *module, size_t role,
                          const ey_session_options_t *options) {
  EY_TRY(
      ey_program_acquire(module, session->device, role, &options->parameters, &session->program));
  EY_TRY(allocate_state(session, options));
  EY_TRY(ey_host_functions_bind(session, options));
  EY_TRY(join_ranks(session, options->channel));
  return prepare(session);
}

static ey_status_t add_members(ey_session_t *session, ey_module_t *module,
                               ey_device_t *const *devices, const ey_session_options_t *options) {
  if (!ALLOCATE_ARRAY(session, members, module->view.devices.count))
    return ey_out_of_memory("a session");
  session->members[0] = session;
  for (size_t i = 1; i < module->view.devices.count; i++) {
    if (!devices[i]) continue;
    EY_TRY(new_session(module, devices[i], &session->members[i]));
    ey_retain(&session->cancellation->references);
    session->members[i]->cancellation = session->cancellation;
    EY_TRY(set_up(session->members[i], module, i, options));
  }
  return NULL;
}

ey_status_t ey_session_create(ey_module_t *module, ey_device_t *device,
                              const ey_session_options_t *given, ey_session_t **out) {
  *out = NULL;
  ey_session_options_t options;
  ey_copy_sized(&options, sizeof options, given);
  ey_device_t *devices[EY_MAX_DEVICES] = {device};
  bool has_several = module->view.devices.count != 0;
  if (has_several) EY_TRY(ey_members_choose(&module->view, device, &options, devices));
  ey_session_t *session;
  EY_TRY(new_session(module, devices[0], &session));
  ey_status_t status = set_up(session, module, 0, &options);
  if (!status && has_several) status = add_members(session, module, devices, &options);
  if (!status) status = call_each(session, EY_FUNCTION_INITIALIZER);
  if (status)
    ey_session_release(session);
  else
    *out = session;
  return status;
}

static void free_recordings(ey_session_t *session) {
  for (size_t i = 0; session->block_caches && i < session->view->functions.count; i++) {
    ey_block_cache_t *caches = session->block_caches[i];
    uint32_t count = ey_module_body(session->view, session->program->variant, i)->block_count;
    for (uint32_t j = 0; caches && j < count; j++) ey_block_cache_clear(&caches[j], session->heap);
    ey_free(session->heap, caches);
  }
}

void ey_session_release(ey_session_t *session) {
  if (!session) return;
  ey_status_t refusal = ey_session_adopt(session);
  if (refusal) {
    ey_status_free(refusal);
    return;
  }
  for (size_t i = 1; session->members && i < session->view->devices.count; i++)
    ey_session_release(session->members[i]);
  free_recordings(session);
  ey_journal_free(session);
  for (uint32_t i = 0; session->globals && i < session->view->summary->global_count; i++)
    ey_vm_assign(&session->globals[i].buffer, NULL);
  ey_vm_assign(&session->slab, NULL);
  ey_rank_groups_free(session);
  ey_channel_release(session->channel);
  ey_semaphore_release(session->timeline.semaphore);
  ey_cancellation_release(session->cancellation);
  ey_device_trim(session->device);
  ey_program_t *program = session->program;
  ey_allocator_t heap = session->heap;
  void *blocks[] = {session->globals,        session->block_caches, session->integers,
                    session->buffers,        session->sizes,        session->ranges,
                    session->host_functions, session->members,      session};
  for (size_t i = 0; i < EY_COUNT_OF(blocks); i++) ey_free(heap, blocks[i]);
  ey_program_release(program);
}
