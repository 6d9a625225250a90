#include "backend/torch_store.h"

#include <cstdlib>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/error.h"

namespace mycoll::backend {

template <class Request>
auto TorchStore::ask(const Request& request) {
  try {
    return request();
  } catch (const c10::DistNetworkError& error) {
    throw Fault(concat("the store on ", host(), " stopped answering during start-up, so the ",
                       "launcher or the global rank 0 that served it has ended (",
                       error.what_without_backtrace(), ')'));
  }
}

void TorchStore::set(const std::string& key, const std::string& value) {
  ask([&] { store_.set(key, value); });
}

void TorchStore::append(const std::string& key, const std::string& value) {
  ask([&] { store_.append(key, {value.begin(), value.end()}); });
}

std::string TorchStore::peek(const std::string& key) {
  return ask([&] { return store_.check({key}) ? store_.get_to_str(key) : ""; });
}

std::string TorchStore::host() {
  auto* prefixed = dynamic_cast<c10d::PrefixStore*>(&store_);
  const c10d::Store* inner =
      prefixed != nullptr ? prefixed->getUnderlyingNonPrefixStore().get() : &store_;
  if (const auto* tcp = dynamic_cast<const c10d::TCPStore*>(inner)) return tcp->getHost();
  const char* named = std::getenv("MASTER_ADDR");
  return named != nullptr ? named : "";
}

}  // namespace mycoll::backend
