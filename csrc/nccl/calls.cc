// The exported collectives, sends and receives.

#include <limits>

#include "engine/cuda/runtime.h"
#include "nccl/errors.h"
#include "nccl/group.h"
#include "nccl/operators.h"

namespace mycoll::nccl {
namespace {

struct Arguments {
  Collective collective;
  const void* source;
  void* target;
  size_t count;  // Of the elements in one rank's part.
  int type;
  int op;
  int root;  // For a send or a receive, the other rank.
  Handle comm;
  StreamHandle stream;
  const void* config;
};

std::vector<Span> parts_of(const void* buffer, uint64_t bytes, int count = 1) {
  require(buffer != nullptr || bytes == 0, "a buffer is a null pointer");
  std::vector<Span> parts(count, {static_cast<std::byte*>(const_cast<void*>(buffer)), bytes});
  for (int part = 1; part < count; ++part) parts[part].data += part * bytes;
  return parts;
}

// A rank that only reads the buffer of a reduce or a broadcast passes its source in place.
void describe_buffers(Call& call, const Arguments& given, const GroupRanks& members) {
  const size_t element = size_of(call.dtype);
  require(given.count <= std::numeric_limits<size_t>::max() / element / members.ranks,
          "a count of ", given.count, " is too large");
  const uint64_t bytes = given.count * element;
  const bool is_root = given.root == members.rank;
  const auto reads = [&](int parts) { call.inputs = parts_of(given.source, bytes, parts); };
  const auto writes = [&](int parts) { call.outputs = parts_of(given.target, bytes, parts); };
  const bool only_reads = call.collective == Collective::kBroadcast
                              ? is_root
                              : call.collective == Collective::kReduce && !is_root;
  if (only_reads) {
    call.outputs = parts_of(given.source, bytes);
    return;
  }
  switch (call.collective) {
      // clang-format off
    case Collective::kAllGather:     reads(1); writes(members.ranks); break;
    case Collective::kReduceScatter: reads(members.ranks); writes(1); break;
    case Collective::kAllToAll:      reads(members.ranks); writes(members.ranks); break;
    case Collective::kGather:        reads(1); if (is_root) writes(members.ranks); break;
    case Collective::kScatter:       if (is_root) reads(members.ranks); writes(1); break;
    case Collective::kSend:          reads(1); break;
    case Collective::kAllReduce:
    case Collective::kReduce:        if (given.source != given.target) reads(1); writes(1); break;
    default:                         writes(1);
      // clang-format on
  }
}

// Adds what has to be enqueued beside the call's kernel.
void describe_extras(Call& call, const Arguments& given, const std::shared_ptr<Comm>& comm) {
  if (call.collective == Collective::kBroadcast && given.root == comm->engine().members().rank &&
      given.source != given.target) {
    const Span target = parts_of(given.target, call.bytes()).front();
    call.copy_out = [target, source = given.source, device = comm->device(),
                     stream = stream_for(comm, given.stream)] {
      enqueue_copy(device, stream, target.data, source, target.bytes);
    };
  }
  if (given.config == nullptr) return;
  const auto config = read_structure<CallConfig>(given.config);
  if (config.algorithms != nullptr && *config.algorithms != '\0' &&
      config.insists_on_algorithms != 0) {
    refuse_unsupported("forcing one of NCCL's algorithms");
  }
  if (config.launch_event == nullptr) return;
  call.copy_in = [event = config.launch_event, device = comm->device(),
                  stream = stream_for(comm, given.stream)] {
    enqueue_record(device, stream, event);
  };
}

Result make_call(const Arguments& given) {
  return noting_in_group(guarded([&] {
    const std::shared_ptr<Comm> comm = Comm::of(given.comm);
    Call call;
    call.collective = given.collective;
    call.dtype = dtype_of(given.type);
    call.root = given.root;
    require(given.root != kAnyRank, "there is no rank ", given.root);
    if (reduces(call.collective)) call.reduction = reduction_of(given.op, call.dtype, *comm);
    describe_buffers(call, given, comm->engine().members());
    describe_extras(call, given, comm);
    submit(comm, {std::move(call), given.stream});
  }));
}

}  // namespace

// Defines a collective, and its form with a CallConfig. The further parameters follow the type, and
// `op` and `root` are expressions in them.
#define MYCOLL_COLLECTIVE(name, collective, op, root, ...)                                         \
  MYCOLL_EXPORT(Result, name##Config, const void* source, void* target, size_t count, int type,    \
                __VA_ARGS__ __VA_OPT__(, ) Handle comm, StreamHandle stream, const void* config) { \
    return make_call({collective, source, target, count, type, op, root, comm, stream, config});   \
  }                                                                                                \
  MYCOLL_EXPORT(Result, name, const void* source, void* target, size_t count, int type,            \
                __VA_ARGS__ __VA_OPT__(, ) Handle comm, StreamHandle stream) {                     \
    return make_call({collective, source, target, count, type, op, root, comm, stream, nullptr});  \
  }

MYCOLL_COLLECTIVE(AllReduce, Collective::kAllReduce, op, 0, int op)
MYCOLL_COLLECTIVE(Reduce, Collective::kReduce, op, root, int op, int root)
MYCOLL_COLLECTIVE(Broadcast, Collective::kBroadcast, 0, root, int root)
MYCOLL_COLLECTIVE(AllGather, Collective::kAllGather, 0, 0)
MYCOLL_COLLECTIVE(ReduceScatter, Collective::kReduceScatter, op, 0, int op)
MYCOLL_COLLECTIVE(AlltoAll, Collective::kAllToAll, 0, 0)
MYCOLL_COLLECTIVE(Gather, Collective::kGather, 0, root, int root)
MYCOLL_COLLECTIVE(Scatter, Collective::kScatter, 0, root, int root)

MYCOLL_EXPORT(Result, Bcast, void* buffer, size_t count, int type, int root, Handle comm,
              StreamHandle stream) {
  return make_call(
      {Collective::kBroadcast, buffer, buffer, count, type, 0, root, comm, stream, nullptr});
}

MYCOLL_EXPORT(Result, Send, const void* source, size_t count, int type, int peer, Handle comm,
              StreamHandle stream) {
  return make_call(
      {Collective::kSend, source, nullptr, count, type, 0, peer, comm, stream, nullptr});
}

MYCOLL_EXPORT(Result, Recv, void* target, size_t count, int type, int peer, Handle comm,
              StreamHandle stream) {
  return make_call(
      {Collective::kRecv, nullptr, target, count, type, 0, peer, comm, stream, nullptr});
}

}  // namespace mycoll::nccl
