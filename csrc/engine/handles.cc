#include "engine/handles.h"

#include <map>
#include <mutex>

#include "base/per_process.h"

namespace mycoll {
namespace {

struct Handles {
  std::mutex mutex;
  std::map<const void*, std::weak_ptr<Communicator>> all;
};

}  // namespace

void publish_handle(const void* handle, const std::shared_ptr<Communicator>& communicator) {
  auto& handles = per_process<Handles>();
  const std::scoped_lock lock(handles.mutex);
  std::erase_if(handles.all, [](const auto& entry) { return entry.second.expired(); });
  handles.all[handle] = communicator;
}

std::shared_ptr<Communicator> find_by_handle(const void* handle) {
  auto& handles = per_process<Handles>();
  const std::scoped_lock lock(handles.mutex);
  const auto found = handles.all.find(handle);
  return found != handles.all.end() ? found->second.lock() : nullptr;
}

}  // namespace mycoll
