#pragma once

#include <map>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "net/bootstrap/store.h"

namespace mycoll::backend {

// Adapts a c10d::Store, which must outlive it, to the engine's Store interface.
//
// Some stores, such as etcd's, can neither append nor compare and set. There, each appended piece
// gets a key of its own, numbered by a counter, and peek() joins those since the last set().
class TorchStore final : public Store {
 public:
  explicit TorchStore(c10d::Store& store) : store_(store) {}

  void set(const std::string& key, const std::string& value) override;
  void append(const std::string& key, const std::string& value) override;
  std::string peek(const std::string& key) override;
  std::string host() override;

 private:
  template <class Request>
  auto ask(const Request& request);

  bool can_append();
  // Empty if the key is not set.
  std::string get_if_set(const std::string& key);
  // The pieces that have been appended to the key since its last set(), if !can_append().
  std::string pieces_of(const std::string& key);

  c10d::Store& store_;
  std::optional<bool> can_append_;
  std::map<std::string, std::string> pieces_;  // By key. They never change, so are read only once.
};

}  // namespace mycoll::backend
