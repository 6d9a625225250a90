// The exported functions that make, inspect and end communicators.

#include <numeric>

#include "engine/cuda/runtime.h"
#include "nccl/errors.h"
#include "nccl/group.h"
#include "net/bootstrap/store_server.h"

namespace mycoll::nccl {
namespace {

// Gives the caller its handle at once. A blocking call that fails takes it back.
template <class Start>
Result hand_out(Handle* handle, const Start& start) {
  return noting_in_group(guarded([&] {
    pointee(handle) = nullptr;
    const std::shared_ptr<Comm> comm = start();
    *handle = comm.get();
    return complete_task(comm, [comm, handle] {
      comm->destroy(Duration::zero());
      *handle = nullptr;
    });
  }));
}

Result join(Handle* handle, const UniqueId* id, int rank, int ranks, const void* config) {
  return hand_out(handle, [&] {
    return Comm::join(pointee(id), rank, ranks, Comm::Options{current_gpu()}.with(config));
  });
}

// Runs a Communicator's function that waits for all ranks.
Result run_as_task(Handle handle, void (Communicator::*function)()) {
  const std::shared_ptr<Comm> comm = Comm::of(handle);
  comm->start_task([&engine = comm->open_engine(), function] { (engine.*function)(); });
  return complete_task(comm);
}

}  // namespace

MYCOLL_EXPORT(Result, GetVersion, int* version) {
  return guarded([&] { pointee(version) = kVersion; });
}

MYCOLL_EXPORT(Result, GetUniqueId, void* id) {
  return guarded([&] {
    const UniqueId made = open_store(Settings::from_environment(/*is_for_nccl=*/true));
    std::memcpy(&pointee(static_cast<char*>(id)), &made, sizeof(made));  // It may be unaligned.
  });
}

MYCOLL_EXPORT(Result, CommInitRank, Handle* handle, int ranks, UniqueId id, int rank) {
  return join(handle, &id, rank, ranks, nullptr);
}

MYCOLL_EXPORT(Result, CommInitRankConfig, Handle* handle, int ranks, UniqueId id, int rank,
              const void* config) {
  return join(handle, &id, rank, ranks, config);
}

// One store serves any number of ranks, so only the first id is used.
MYCOLL_EXPORT(Result, CommInitRankScalable, Handle* handle, int ranks, int rank, int id_count,
              const void* ids, const void* config) {
  UniqueId first;
  const bool has_id = id_count > 0 && ids != nullptr;
  if (has_id) std::memcpy(&first, ids, sizeof(first));
  return join(handle, has_id ? &first : nullptr, rank, ranks, config);
}

MYCOLL_EXPORT(Result, CommInitAll, Handle* handles, int ranks, const int* listed) {
  return guarded([&] {
    require(handles != nullptr && ranks > 0 && ranks <= kMaxRanks, "cannot make ", ranks,
            " communicators");
    std::vector<int> devices(ranks);
    std::iota(devices.begin(), devices.end(), 0);
    if (listed != nullptr) devices.assign(listed, listed + ranks);
    for (const int device : devices) {
      require(device >= 0 && device < gpu_count(), "there is no GPU ", device);
    }
    const UniqueId id = open_store(Settings::from_environment(/*is_for_nccl=*/true));
    std::vector<std::shared_ptr<Comm>> comms;
    try {
      for (int rank = 0; rank < ranks; ++rank)
        comms.push_back(Comm::join(id, rank, ranks, {devices[rank]}));
      for (const auto& comm : comms) comm->engine();
    } catch (const std::exception&) {
      for (const auto& comm : comms) comm->destroy(Duration::zero());
      throw;
    }
    std::ranges::transform(comms, handles, &std::shared_ptr<Comm>::get);
  });
}

MYCOLL_EXPORT(Result, CommSplit, Handle handle, int colour, int key, Handle* child,
              const void* config) {
  const auto split = [&] {
    const std::shared_ptr<Comm> parent = Comm::of(handle);
    require(colour >= 0 || colour == kNoColour, "a colour cannot be ", colour);
    return parent->split(colour, key, parent->options().with(config));
  };
  if (colour != kNoColour) return hand_out(child, split);
  return noting_in_group(guarded([&] {
    pointee(child) = nullptr;
    // With no handle, a non-blocking caller would have nothing to poll.
    const Result result = complete_task(split());
    return result == Result::kInProgress ? Result::kSuccess : result;
  }));
}

MYCOLL_EXPORT(Result, CommShrink, Handle handle, const int* excluded, int count, Handle* child,
              const void* config, int flags) {
  return hand_out(child, [&] {
    constexpr int kAbortsParent = 1;
    const std::shared_ptr<Comm> parent = Comm::of(handle);
    require(excluded != nullptr && count > 0, "shrinking needs ranks to exclude");
    const auto made = parent->shrink({excluded, excluded + count}, parent->options().with(config));
    if ((flags & kAbortsParent) != 0) parent->engine().abort();
    return made;
  });
}

MYCOLL_EXPORT(Result, CommFinalize, Handle handle) {
  if (handle == nullptr) return Result::kSuccess;
  return guarded([&] {
    const std::shared_ptr<Comm> comm = Comm::of(handle);
    comm->finalize();
    return complete_task(comm);
  });
}

MYCOLL_EXPORT(Result, CommDestroy, Handle handle) {
  if (handle == nullptr) return Result::kSuccess;
  return guarded([&] { Comm::of(handle)->destroy(Comm::kNoTimeout); });
}

// Clients also end healthy communicators this way. So peers are aborted only if calls are
// unfinished.
MYCOLL_EXPORT(Result, CommAbort, Handle handle) {
  if (handle == nullptr) return Result::kSuccess;
  return guarded([&] { Comm::of(handle)->destroy(Duration::zero()); });
}

MYCOLL_EXPORT(Result, CommRevoke, Handle handle, int flags) {
  return guarded([&] {
    require(flags == 0, "revoking takes no flags");
    const std::shared_ptr<Comm> comm = Comm::of(handle);
    comm->revoke();
    return complete_task(comm);
  });
}

MYCOLL_EXPORT(Result, CommGetAsyncError, Handle handle, Result* state) {
  return guarded([&] {
    const std::shared_ptr<Comm> comm = Comm::of(handle);
    pointee(state) = guarded([&] { return comm->state(); });
  });
}

MYCOLL_EXPORT(Result, CommCount, Handle handle, int* ranks) {
  return guarded([&] { pointee(ranks) = Comm::of(handle)->engine().members().ranks; });
}

MYCOLL_EXPORT(Result, CommUserRank, Handle handle, int* rank) {
  return guarded([&] { pointee(rank) = Comm::of(handle)->engine().members().rank; });
}

MYCOLL_EXPORT(Result, CommCuDevice, Handle handle, int* device) {
  return guarded([&] { pointee(device) = Comm::of(handle)->device(); });
}

MYCOLL_EXPORT(Result, CommQueryProperties, Handle handle, Properties* properties) {
  return guarded([&] {
    const std::shared_ptr<Comm> comm = Comm::of(handle);
    check_preamble(properties, sizeof(Properties));
    const GroupRanks& members = comm->engine().members();
    std::memset(reinterpret_cast<std::byte*>(properties) + sizeof(Properties), 0,
                properties->preamble.size - sizeof(Properties));
    *properties = {properties->preamble, members.rank, members.ranks,
                   comm->options().device.value_or(-1), -1};
  });
}

MYCOLL_EXPORT(Result, CommSuspend, Handle handle, int flags) {
  return guarded([&] {
    constexpr int kFreesMemory = 1;
    if ((flags & kFreesMemory) != 0) return run_as_task(handle, &Communicator::suspend);
    Comm::of(handle);
    return Result::kSuccess;
  });
}

MYCOLL_EXPORT(Result, CommResume, Handle handle) {
  return guarded([&] { return run_as_task(handle, &Communicator::resume); });
}

}  // namespace mycoll::nccl
