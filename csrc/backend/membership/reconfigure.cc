// The methods of Backend that give a group other ranks.
//
// A rank's handle is its present rank, a colon, and the address of a store that it serves. The new
// ranks meet in the store of the first of them, so they need not have met before, and no other
// process need live.

#include <algorithm>
#include <bit>
#include <iomanip>

#include "backend/backend.h"
#include "backend/errors.h"
#include "backend/lifetime.h"
#include "backend/work/waiting.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "net/bootstrap/store_client.h"
#include "net/bootstrap/store_server.h"

#ifdef C10D_BACKEND_HAS_RECONFIGURE

namespace mycoll::backend {
namespace {

using AddressBytes = std::array<uint8_t, sizeof(StoreAddress)>;

std::string in_hex(const StoreAddress& address) {
  std::string text;
  for (const int byte : std::bit_cast<AddressBytes>(address))
    text += concat(std::hex, std::setfill('0'), std::setw(2), byte);
  return text;
}

std::string_view digits_in(std::string_view handle) { return split(handle, ':').back(); }

StoreAddress store_in(std::string_view handle) {
  const std::string_view digits = digits_in(handle);
  AddressBytes bytes{};
  for (size_t at = 0; at < bytes.size(); ++at) {
    const std::optional<uint8_t> byte = digits.size() == 2 * bytes.size()
                                            ? parse_number<uint8_t>(digits.substr(2 * at, 2), 16)
                                            : std::nullopt;
    if (!byte) throw UsageError("a handle was not made by mycoll's get_reconfigure_handle()");
    bytes.at(at) = *byte;
  }
  return std::bit_cast<StoreAddress>(bytes);
}

// By new rank. A set keeps the ranks in their old order.
std::vector<std::string> handles_in(const c10d::ReconfigureOptions& options) {
  if (const auto* list = std::get_if<std::vector<std::string>>(&options.handles)) return *list;
  const auto& set = std::get<std::unordered_set<std::string>>(options.handles);
  std::vector<std::string> handles(set.begin(), set.end());
  std::ranges::sort(handles);
  return handles;
}

}  // namespace

c10d::ReconfigureHandle Backend::get_reconfigure_handle() const {
  with_torch_errors([&] {
    std::call_once(opens_own_store_,
                   [&] { own_store_ = in_hex(open_store(communicator().settings())); });
  });
  return concat(std::setfill('0'), std::setw(5), rank_, ':', own_store_);
}

Backend::WorkPtr Backend::reconfigure(const c10d::ReconfigureOptions& options) {
  with_torch_errors([&] {
    const std::vector<std::string> handles = handles_in(options);
    std::ranges::for_each(handles, store_in);
    const auto is_own = [&](const std::string& handle) { return digits_in(handle) == own_store_; };
    require(std::ranges::count_if(handles, is_own) == 1,
            "the handles must include this rank's own, once");
    const GroupRanks members{
        static_cast<int>(std::ranges::find_if(handles, is_own) - handles.begin()),
        static_cast<int>(handles.size()),
        {}};
    const Duration usual_timeout = communicator().timeout();
    const Duration timeout = options.timeout ? to_duration(*options.timeout) : usual_timeout;

    communicator().close(Duration::zero());
    StoreAddress address = store_in(handles[0]);
    address.space += options.uuid;
    // Later than the rendezvous's own deadline, so that it can name the ranks that are late.
    const Clock::time_point deadline = deadline_after(std::min(timeout, Duration::max() / 2) * 2);
    StoreClient store(address, [deadline, interrupt = InterruptWatch()] {
      return Clock::now() > deadline || interrupt.is_due();
    });
    Group group = join_group(store, members, timeout, communicator().settings().tuning, false);
    if (members.rank == 0) store.clear();

    group.communicator->set_timeout(usual_timeout);
    group.abort_hooks->take_from(*dispatcher_->group().abort_hooks);
    dispatcher_ = std::make_shared<Dispatcher>(std::move(group));
    if (onCompletionHook_) dispatcher_->completion_hooks().set_hook(onCompletionHook_);
    world_ = shared_communicator();
    eager_device_.reset();
    awaits_reconfigure_ = false;
    rank_ = members.rank;
    size_ = members.ranks;
  });
  return barrier({});
}

}  // namespace mycoll::backend

#endif
