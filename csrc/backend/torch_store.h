#pragma once

#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "net/bootstrap/store.h"

namespace mycoll::backend {

// Adapts a c10d::Store, which must outlive it, to the engine's Store interface.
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

  c10d::Store& store_;
};

}  // namespace mycoll::backend
