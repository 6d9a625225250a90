// The exported functions for what mycoll does not offer: windows, signals, the device API, growing,
// NCCL's parameters and encryption. They exist because clients fail to load without them.

#include "nccl/errors.h"
#include "nccl/group.h"

namespace mycoll::nccl {
namespace {

constexpr Team kOnlyThisRank{1, 0, 1};

Team all_ranks_of(Handle handle) {
  Team team = kOnlyThisRank;
  guarded([&] {
    const std::shared_ptr<Comm> comm = Comm::of(handle);
    team = {comm->engine().members().ranks, comm->engine().members().rank, 1};
  });
  return team;
}

}  // namespace

// The caller's arguments are left unread, which C's calling conventions allow.
#define MYCOLL_UNSUPPORTED(name)                                               \
  MYCOLL_EXPORT(Result, name) {                                                \
    return noting_in_group(guarded([] { refuse_unsupported("nccl" #name); })); \
  }

MYCOLL_UNSUPPORTED(CommGetUniqueId)
MYCOLL_UNSUPPORTED(CommGrow)
MYCOLL_UNSUPPORTED(CommWindowDeregister)
MYCOLL_UNSUPPORTED(CommWindowRegister)
MYCOLL_UNSUPPORTED(DevCommCreate)
MYCOLL_UNSUPPORTED(DevCommDestroy)
MYCOLL_UNSUPPORTED(GetCftDeviceLeInfo)
MYCOLL_UNSUPPORTED(GetLsaDevicePointer)
MYCOLL_UNSUPPORTED(GetLsaMultimemDevicePointer)
MYCOLL_UNSUPPORTED(GetMultimemDeviceLeInfo)
MYCOLL_UNSUPPORTED(GetMultimemDevicePointer)
MYCOLL_UNSUPPORTED(GetPeerDeviceLeInfo)
MYCOLL_UNSUPPORTED(GetPeerDevicePointer)
MYCOLL_UNSUPPORTED(GinBarrierCreateRequirement)
MYCOLL_UNSUPPORTED(GinInboxA2ACreateRequirement)
MYCOLL_UNSUPPORTED(GinOutboxCreateRequirement)
MYCOLL_UNSUPPORTED(LLA2ACreateRequirement)
MYCOLL_UNSUPPORTED(LsaBarrierCreateRequirement)
MYCOLL_UNSUPPORTED(ParamBind)
MYCOLL_UNSUPPORTED(ParamGet)
MYCOLL_UNSUPPORTED(ParamGetAllParameterKeys)
MYCOLL_UNSUPPORTED(ParamGetI16)
MYCOLL_UNSUPPORTED(ParamGetI32)
MYCOLL_UNSUPPORTED(ParamGetI64)
MYCOLL_UNSUPPORTED(ParamGetI8)
MYCOLL_UNSUPPORTED(ParamGetParameter)
MYCOLL_UNSUPPORTED(ParamGetStr)
MYCOLL_UNSUPPORTED(ParamGetU16)
MYCOLL_UNSUPPORTED(ParamGetU32)
MYCOLL_UNSUPPORTED(ParamGetU64)
MYCOLL_UNSUPPORTED(ParamGetU8)
MYCOLL_UNSUPPORTED(PutSignal)
MYCOLL_UNSUPPORTED(Signal)
MYCOLL_UNSUPPORTED(WaitSignal)
MYCOLL_UNSUPPORTED(WinGetUserPtr)

MYCOLL_EXPORT(Result, SetEncryption, const void* config) {
  struct Encryption {
    Preamble preamble;
    int mode = 0;
  };
  return guarded([&] {
    if (read_structure<Encryption>(config).mode != 0) refuse_unsupported("encryption");
  });
}

// These have no result with which to refuse. Each rank can address only its own memory.
MYCOLL_EXPORT(Team, TeamWorld, Handle handle) { return all_ranks_of(handle); }
MYCOLL_EXPORT(Team, TeamRail, Handle handle) { return all_ranks_of(handle); }
MYCOLL_EXPORT(Team, TeamLsa) { return kOnlyThisRank; }
MYCOLL_EXPORT(Team, TeamCft) { return kOnlyThisRank; }
MYCOLL_EXPORT(Team, TeamCftMultimem) { return kOnlyThisRank; }
MYCOLL_EXPORT(int, TeamRankToWorld, Handle handle, Team team, int rank) {
  return all_ranks_of(handle).rank + (rank - team.rank) * team.stride;
}
MYCOLL_EXPORT(int, TeamRankToLsa, Handle /*comm*/, Team team, int rank) {
  return (rank - team.rank) * team.stride;
}
MYCOLL_EXPORT(int, LLA2ACalcSlots) { return 0; }

// There are no parameters to print, and each communicator reads its log level anew.
MYCOLL_EXPORT(void, ParamDumpAll) {}
MYCOLL_EXPORT(void, ResetDebugInit) {}
// NOLINTNEXTLINE(readability-identifier-naming): NCCL exports it, and has no pnccl form of it.
extern "C" void ncclResetDebugInitInternal() noexcept {}

}  // namespace mycoll::nccl
