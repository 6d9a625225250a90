#pragma once

#include <string_view>
#include <utility>

#include "os/fd.h"

namespace mycoll {

// A descriptor that forked children do not get. Peers learn of our death when our sockets close,
// which a data loader's worker must not delay.
class PrivateFd {
 public:
  PrivateFd() = default;
  // Takes what a system call returned, and throws if that failed.
  PrivateFd(int number, std::string_view call);
  PrivateFd(PrivateFd&&) noexcept = default;
  PrivateFd& operator=(PrivateFd&&) noexcept = default;
  ~PrivateFd();

  [[nodiscard]] bool is_open() const { return fd_.is_open(); }
  [[nodiscard]] int number() const { return fd_.number(); }

 private:
  Fd fd_;
};

}  // namespace mycoll
