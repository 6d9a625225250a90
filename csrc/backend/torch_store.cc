#include "backend/torch_store.h"

#include <cstdlib>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/error.h"
#include "base/text.h"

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
  ask([&] {
    if (!can_append()) store_.set(key + "/dropped", concat(store_.add(key + "/count", 0)));
    store_.set(key, value);
  });
}

void TorchStore::append(const std::string& key, const std::string& value) {
  ask([&] {
    if (can_append()) return store_.append(key, {value.begin(), value.end()});
    store_.set(concat(key, '/', store_.add(key + "/count", 1)), value);
  });
}

std::string TorchStore::peek(const std::string& key) {
  return ask([&] { return get_if_set(key) + (can_append() ? "" : pieces_of(key)); });
}

// A store cannot be asked: many that lack the extended API, such as FileStore, append all the same.
bool TorchStore::can_append() {
  if (can_append_) return *can_append_;
  try {
    if (!store_.hasExtendedApi()) store_.append("mycoll/can append", {});
    can_append_ = true;
  } catch (const c10::DistError&) {
    throw;
  } catch (const std::exception&) {
    can_append_ = false;
  }
  return *can_append_;
}

std::string TorchStore::get_if_set(const std::string& key) {
  return store_.check({key}) ? store_.get_to_str(key) : "";
}

std::string TorchStore::pieces_of(const std::string& key) {
  const int64_t count = store_.add(key + "/count", 0);
  const int64_t dropped = parse_number<int64_t>(get_if_set(key + "/dropped")).value_or(0);
  std::string joined;
  for (int64_t number = dropped + 1; number <= count; ++number) {
    const std::string piece_key = concat(key, '/', number);
    std::string& piece = pieces_[piece_key];
    if (piece.empty()) piece = get_if_set(piece_key);  // Its writer may not have set it yet.
    joined += piece;
  }
  return joined;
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
