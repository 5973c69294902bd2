// Moves a tensor from one device to another. Devices that share memory need only order their work.
// Otherwise the bytes go through the host, in up to three steps, none of which blocks the caller:
//
//   on the source's timeline:   its own memory -> its host memory
//   on the target's, after it:  that -> its host memory, by a host call;  that -> its own memory
#include "runtime/vm/session.h"

typedef struct {
  ey_allocator_t heap;
  ey_buffer_t *source, *target;  // both in host memory
  uint64_t size;
} crossing_t;

static ey_status_t cross(void *user, const uint64_t arguments[4],
                         const ey_host_call_context_t *context) {
  (void)arguments, (void)context;
  const crossing_t *crossing = user;
  memcpy(crossing->target->memory.host, crossing->source->memory.host, crossing->size);
  return NULL;
}

static void free_crossing(void *user) {
  crossing_t *crossing = user;
  ey_buffer_release(crossing->source);
  ey_buffer_release(crossing->target);
  ey_free(crossing->heap, crossing);
}

// The buffer itself, or new host memory of its device. The caller releases it.
static ey_status_t on_host(ey_buffer_t *buffer, uint64_t size, ey_buffer_t **out) {
  if (!ey_buffer_is_on_host(buffer))
    return ey_buffer_allocate(buffer->device, EY_MEMORY_HOST, size, out);
  ey_buffer_retain(*out = buffer);
  return NULL;
}

static ey_status_t begin_crossing(ey_session_t *from, ey_session_t *to, ey_buffer_t *source,
                                  ey_buffer_t *target, crossing_t *crossing) {
  EY_TRY(on_host(source, crossing->size, &crossing->source));
  EY_TRY(on_host(target, crossing->size, &crossing->target));
  if (crossing->source != source)
    EY_TRY(ey_vm_copy(from, source, crossing->source, crossing->size));
  return ey_timeline_follow(to, from);
}

static ey_status_t copy_across(ey_session_t *from, ey_session_t *to, ey_buffer_t *source,
                               ey_buffer_t *target) {
  crossing_t *crossing = ey_allocate(to->heap, 1, sizeof *crossing);
  if (!crossing) return ey_out_of_memory("a transfer");
  *crossing = (crossing_t){to->heap, .size = target->size};
  ey_status_t status = begin_crossing(from, to, source, target, crossing);
  ey_buffer_t *staged = crossing->target;
  if (staged) ey_buffer_retain(staged);  // the host call may be over, and its part freed, at once
  ey_step_t step;
  if (!status)
    status = ey_queue_host_call(
        to->device, ey_step_begin(to, &step),
        &(ey_host_call_t){cross, crossing, .cleanup = {free_crossing, crossing}});
  if (status) free_crossing(crossing);
  status = ey_step_end(to, status);
  if (!status && staged != target) status = ey_vm_copy(to, staged, target, target->size);
  ey_buffer_release(staged);
  return status;
}

ey_status_t ey_vm_transfer(ey_session_t *session, const uint32_t *instruction) {
  ey_session_t *from = session->members[instruction[4]], *to = session->members[instruction[5]];
  ey_buffer_t *source, *target = NULL;
  EY_TRY(ey_vm_share(session, instruction[2], &source));
  if (ey_device_shares_memory(to->device, source->device)) {
    ey_vm_assign(&session->buffers[instruction[1]], source);
    return ey_timeline_follow(to, from);
  }
  int64_t size = session->integers[instruction[3]];
  EY_TRY(ey_range_check(from->device, &(ey_range_t){source, 0, (uint64_t)size}, false));
  EY_TRY(ey_buffer_check_memory(source));
  ey_status_t status = ey_vm_allocate(to, size, &target);
  if (!status && size) status = copy_across(from, to, source, target);
  if (!status) ey_vm_assign(&session->buffers[instruction[1]], target);
  ey_vm_assign(&target, NULL);
  return status;
}
