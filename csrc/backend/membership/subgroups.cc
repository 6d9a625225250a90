// The methods of Backend that make groups from a group.

#include <algorithm>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend/backend.h"
#include "backend/errors.h"
#include "backend/torch_store.h"
#include "backend/work/waiting.h"

namespace mycoll::backend {

c10::intrusive_ptr<c10d::Backend> Backend::split(
    const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
    const c10::intrusive_ptr<c10d::Backend::Options>& options) {
  Subgroups& subgroups = communicator().subgroups();
  with_torch_errors([&] { subgroups.check(ranks); });
  if (std::ranges::count(ranks, rank_) == 0) return nullptr;
  if (auto last = last_split_.lock(); last && last_split_store_.lock() == store) return last;

  // `store` is not used: its prefix comes from the number of groups made so far, which may differ
  // by rank.
  auto made = make_child(subgroups.next(ranks), options->timeout, options->group_name);
  last_split_store_ = store;
  last_split_ = made;
  return made;
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(
    const std::vector<int64_t>& excluded, int flags,
    const c10::intrusive_ptr<c10d::Backend::Options>& options) {
  constexpr int kShrinkAbort = 1;
  const std::chrono::milliseconds timeout = (options ? options : getBackendOptions())->timeout;
  Subgroup subgroup = with_torch_errors([&] {
    TorchStore store(*store_);
    return communicator().agree_to_shrink(store, std::vector<int>(excluded.begin(), excluded.end()),
                                          to_duration(timeout));
  });
  // When the world shrinks, global ranks change with it.
  if (communicator().members().global_ranks.empty()) subgroup.members.global_ranks.clear();
  if ((flags & kShrinkAbort) != 0) abort();
  return make_child(subgroup, timeout, "");
}

c10::intrusive_ptr<c10d::Backend> Backend::make_child(const Subgroup& subgroup,
                                                      std::chrono::milliseconds timeout,
                                                      const std::string& name) {
  const GroupRanks& members = subgroup.members;
  c10d::DistributedBackendOptions child;
  child.store =
      c10::make_intrusive<c10d::PrefixStore>(concat("child ", std::hex, subgroup.id), store_);
  child.group_rank = members.rank;
  child.group_size = members.ranks;
  child.global_ranks_in_group.assign(members.global_ranks.begin(), members.global_ranks.end());
  child.timeout = timeout;
  child.group_id = name;
  auto made = c10::make_intrusive<Backend>(child, communicator().settings().tuning,
                                           eager_device_.has_value());
  if (!members.global_ranks.empty()) made->join_world_of(*this);
  if (eager_device_) made->eagerConnectSingleDevice(*eager_device_);
  return made;
}

void Backend::join_world_of(const Backend& parent) {
  world_ = parent.world_;
  if (const auto world = world_.lock()) world->add_dependent(communicator());
}

// Returns a new object each time, since torch writes a child's options into those of its parent.
c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(
      "mycoll", std::chrono::ceil<std::chrono::milliseconds>(communicator().timeout()));
  const std::vector<int>& members = communicator().members().global_ranks;
  options->global_ranks_in_group.assign(members.begin(), members.end());
  options->group_name = getGroupUid();
  return options;
}

void Backend::eagerConnectSingleDevice(at::Device device) {
  if (!communicator().settings().is_bound_to_gpu) return;
  eager_device_ = device;
  with_torch_errors([&] { communicator().connect(device.index()); });
}

}  // namespace mycoll::backend
