#pragma once

#include <functional>

#include "net/bootstrap/store.h"
#include "net/bootstrap/store_protocol.h"
#include "os/epoll.h"

namespace mycoll {

// A connection to a StoreServer, in this process or another.
class StoreClient final : public Store {
 public:
  // Connects. Throws a UsageError if `address` is not one, and a Fault if its server cannot be
  // reached or has another wire version. Every wait throws a Fault once `is_cancelled` holds.
  StoreClient(const StoreAddress& address, std::function<bool()> is_cancelled);

  // A value of more than kStorePieceBytes is not written atomically.
  void set(const std::string& key, const std::string& value) override;
  void append(const std::string& key, const std::string& value) override;
  std::string peek(const std::string& key) override;
  std::string host() override { return host_; }
  // Erases all keys of the space.
  void clear();

 private:
  Socket connect(const StoreAddress& address);
  void request(StoreRequest::Kind kind, const std::string& key, std::string_view value = "");
  void await_event();

  std::function<bool()> is_cancelled_;
  uint64_t space_;
  Epoll epoll_;
  std::string host_;
  ControlSocket control_;
};

}  // namespace mycoll
