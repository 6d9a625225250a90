#pragma once

#include <string_view>
#include <utility>

#include "os/fd.h"

namespace mycoll {

// Owns a descriptor that forked children do not keep open. Peers learn that this process has died
// when its sockets close, which a forked child such as a DataLoader worker must not delay.
class PrivateFd {
 public:
  PrivateFd() = default;
  // Takes the descriptor that system call `call` returned. Throws, from errno, if it is negative.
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
