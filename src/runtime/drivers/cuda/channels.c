// Collectives on the stream, by NCCL. A channel's native form is its communicator, or NULL if its
// data goes through host memory instead.
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/os/library.h"
#include "runtime/drivers/cuda/device.h"
#include "runtime/hal/channel.h"

typedef ey_cuda_handle_t handle_t;

typedef struct {
  char bytes[128];
} unique_id_t;

// The values that nccl.h gives its enumerators.
enum { I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, NO_TYPE = -1 };
enum { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE };

// X(result, name, parameters...). Most end with a communicator and a stream.
#define NCCL_FUNCTIONS(X)                                                         \
  X(const char *, GetErrorString, int)                                            \
  X(int, GetUniqueId, unique_id_t *)                                              \
  X(int, CommInitRank, handle_t *, int, unique_id_t, int)                         \
  X(int, CommDestroy, handle_t)                                                   \
  X(int, GroupStart, void)                                                        \
  X(int, GroupEnd, void)                                                          \
  X(int, AllGather, uint64_t, uint64_t, size_t, int, handle_t, handle_t)          \
  X(int, AllReduce, uint64_t, uint64_t, size_t, int, int, handle_t, handle_t)     \
  X(int, Broadcast, uint64_t, uint64_t, size_t, int, int, handle_t, handle_t)     \
  X(int, Reduce, uint64_t, uint64_t, size_t, int, int, int, handle_t, handle_t)   \
  X(int, ReduceScatter, uint64_t, uint64_t, size_t, int, int, handle_t, handle_t) \
  X(int, Send, uint64_t, size_t, int, int, handle_t, handle_t)                    \
  X(int, Recv, uint64_t, size_t, int, int, handle_t, handle_t)

static struct {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);  // NOLINT
  NCCL_FUNCTIONS(DECLARE)
#undef DECLARE
} nccl;

#define SYMBOL(result, name, ...) "nccl" #name "\0"
static const char *const files[] = {"libnccl.so.2", NULL};
static ey_library_t library = {"NCCL", "EYRIE_NCCL", files, NCCL_FUNCTIONS(SYMBOL), &nccl};

static bool is_loaded(void) {
  ey_status_free(ey_library_load(&library));
  return !*library.failure;
}

static ey_status_t check(int result, const char *function) {
  if (!result) return NULL;
  return ey_status_make(EY_UNAVAILABLE, "%s failed: %s", function, nccl.GetErrorString(result));
}
#define NCCL(name, ...) check(nccl.name(__VA_ARGS__), "nccl" #name)

// ---- Joining ----

// What each rank tells the others, through the host.
typedef struct {
  bool has_nccl;
  char uuid[EY_CUDA_UUID_TEXT_SIZE];
} member_t;

// NCCL needs every rank to have it, and refuses two ranks on one GPU.
static bool suit_nccl(const member_t *members, int count) {
  for (int i = 0; i < count; i++) {
    if (!members[i].has_nccl) return false;
    for (int j = 0; j < i; j++)
      if (memcmp(members[i].uuid, members[j].uuid, sizeof members->uuid) == 0) return false;
  }
  return true;
}

static ey_status_t agree_on_nccl(const ey_cuda_device_t *device, ey_channel_t *channel, bool *out) {
  member_t own = {device->uses_nccl && is_loaded()};
  memcpy(own.uuid, device->uuid, sizeof own.uuid);
  member_t *members = ey_allocate(device->heap, (size_t)channel->count, sizeof *members);
  if (!members) return ey_out_of_memory("a channel");
  ey_command_t gather = {
      EY_COMMAND_COLLECTIVE,
      .collective = {channel, EY_ALL_GATHER, .dtype = EY_U8, .count = sizeof own}};
  ey_status_t status = ey_collective_run(&gather, &own, members);
  *out = !status && suit_nccl(members, channel->count);
  ey_free(device->heap, members);
  return status;
}

// The first rank shares its failure too, so that the others do not wait for it.
static ey_status_t create_communicator(ey_channel_t *channel, handle_t *out) {
  struct {
    unique_id_t id;
    int result;
  } first = {0};
  if (channel->rank == 0) first.result = nccl.GetUniqueId(&first.id);
  EY_TRY(ey_channel_share(channel, &first, sizeof first));
  EY_TRY(check(first.result, "ncclGetUniqueId"));
  return NCCL(CommInitRank, out, channel->count, first.id, channel->rank);
}

ey_status_t ey_cuda_join(void *state, ey_channel_t *channel, void **native) {
  const ey_cuda_device_t *device = state;
  bool uses_nccl = false;
  *native = NULL;
  EY_TRY(agree_on_nccl(device, channel, &uses_nccl));
  const char *named = getenv(library.variable);
  if (device->uses_nccl && named && *named) EY_TRY(ey_library_load(&library));
  if (!uses_nccl) return NULL;
  handle_t communicator = NULL;
  ey_cuda_enter(device);
  ey_status_t status = create_communicator(channel, &communicator);
  ey_cuda_leave(device);
  *native = communicator;
  return ey_status_annotate(status, "cuda?nccl=0 uses host memory instead");
}

void ey_cuda_leave_channel(void *state, void *native) {
  if (!native) return;
  ey_cuda_enter(state);
  nccl.CommDestroy(native);
  ey_cuda_leave(state);
}

// ---- Collectives ----

static int type_of(ey_dtype_t dtype) {
  switch (dtype) {
    case EY_I8: return I8;
    case EY_U8: return U8;
    case EY_I32: return I32;
    case EY_U32: return U32;
    case EY_I64: return I64;
    case EY_U64: return U64;
    case EY_F16: return F16;
    case EY_BF16: return BF16;
    case EY_F32: return F32;
    case EY_F64: return F64;
    default: return NO_TYPE;
  }
}

static bool reduces(ey_collective_op_t op) {
  return op == EY_ALL_REDUCE || op == EY_REDUCE || op == EY_REDUCE_SCATTER;
}

bool ey_cuda_is_for_nccl(const ey_command_t *command) {
  return command->kind == EY_COMMAND_COLLECTIVE && ey_channel_native(command->collective.channel) &&
         (!reduces(command->collective.op) || type_of(command->collective.dtype) != NO_TYPE);
}

// A collective with its addresses looked up. `size` is what one rank sends in all, in bytes.
typedef struct {
  const ey_command_t *command;
  uint64_t send, receive, size;
  handle_t communicator, stream;
  const ey_cuda_device_t *device;
} call_t;

static ey_status_t reduce(const call_t *call) {
  static const int reductions[] = {[EY_REDUCE_SUM] = SUM,
                                   [EY_REDUCE_PRODUCT] = PRODUCT,
                                   [EY_REDUCE_MINIMUM] = MINIMUM,
                                   [EY_REDUCE_MAXIMUM] = MAXIMUM,
                                   [EY_REDUCE_AVERAGE] = AVERAGE};
  const ey_command_t *command = call->command;
  int type = type_of(command->collective.dtype);
  int reduction = reductions[command->collective.reduction];
  uint64_t count = command->collective.count, ranks = (uint64_t)command->collective.channel->count;
  switch (command->collective.op) {
    case EY_ALL_REDUCE:
      return NCCL(AllReduce, call->send, call->receive, count, type, reduction, call->communicator,
                  call->stream);
    case EY_REDUCE:
      return NCCL(Reduce, call->send, call->receive, count, type, reduction,
                  (int)command->collective.peer, call->communicator, call->stream);
    default:
      return NCCL(ReduceScatter, call->send, call->receive, count / ranks, type, reduction,
                  call->communicator, call->stream);
  }
}

// A rank of -1 means that there is none.
static ey_status_t pass(const call_t *call, int target, int source, uint64_t offset,
                        uint64_t size) {
  if (target >= 0)
    EY_TRY(NCCL(Send, call->send + offset, size, U8, target, call->communicator, call->stream));
  if (source < 0) return NULL;
  return NCCL(Recv, call->receive + offset, size, U8, source, call->communicator, call->stream);
}

static ey_status_t pass_messages(const call_t *call) {
  uint32_t peer = call->command->collective.peer;
  int ranks = call->command->collective.channel->count;
  switch (call->command->collective.op) {
    case EY_SEND: return pass(call, (int)peer, -1, 0, call->size);
    case EY_RECEIVE: return pass(call, -1, (int)peer, 0, call->size);
    case EY_SEND_RECEIVE:
      if (ey_send_receive_source(peer) < 0)
        EY_TRY(EY_CUDA(call->device, MemsetD8Async, call->receive, 0, call->size, call->stream));
      return pass(call, ey_send_receive_target(peer), ey_send_receive_source(peer), 0, call->size);
    default:
      for (int rank = 0; rank < ranks; rank++) {
        uint64_t block = call->size / (uint64_t)ranks;
        EY_TRY(pass(call, rank, rank, block * (uint64_t)rank, block));
      }
      return NULL;
  }
}

// Messages in one group go at the same time, so ranks that send to each other do not deadlock.
static ey_status_t exchange(const call_t *call) {
  EY_TRY(check(nccl.GroupStart(), "ncclGroupStart"));
  ey_status_t status = pass_messages(call);
  return ey_status_join(status, check(nccl.GroupEnd(), "ncclGroupEnd"));
}

// NCCL checks both pointers, even the one that this rank has no use for.
static uint64_t address_or_other(const ey_operation_t *operation, const ey_command_t *command,
                                 int which) {
  return ey_range_address(operation,
                          command->ranges[command->ranges[which].length ? which : !which]);
}

// Whatever is only moved goes as bytes, so its type does not matter.
ey_status_t ey_cuda_launch_collective(const ey_cuda_device_t *device,
                                      const ey_operation_t *operation,
                                      const ey_command_t *command) {
  handle_t stream = device->stream;
  call_t call = {command,
                 address_or_other(operation, command, 0),
                 address_or_other(operation, command, 1),
                 ey_dtype_bytes(command->collective.dtype, command->collective.count),
                 ey_channel_native(command->collective.channel),
                 stream,
                 device};
  if (!call.size) return NULL;
  if (reduces(command->collective.op)) return reduce(&call);
  switch (command->collective.op) {
    case EY_ALL_GATHER:
      return NCCL(AllGather, call.send, call.receive, call.size, U8, call.communicator, stream);
    case EY_BROADCAST:
      return NCCL(Broadcast, call.send, call.receive, call.size, U8, (int)command->collective.peer,
                  call.communicator, stream);
    default: return exchange(&call);
  }
}
