// Disturbs the TCP connections between ranks that are threads of this process.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <vector>

#include "base/text.h"

namespace mycoll::test {

inline std::vector<int> open_descriptors() {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    numbers.push_back(parse_number<int>(entry.path().filename().string()).value_or(-1));
  return numbers;
}

// Resets the TCP connection at `number`, if there is one. The raw system calls hide from the
// thread sanitizer that other threads close descriptors meanwhile.
inline bool reset_connection(int number) {
  const int64_t copy = syscall(SYS_dup, number);
  tcp_info info{};
  socklen_t size = sizeof(info);
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  const bool has_reset = syscall(SYS_getsockopt, copy, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
                         info.tcpi_state == TCP_ESTABLISHED &&
                         syscall(SYS_connect, copy, &nowhere, sizeof(nowhere)) == 0;
  syscall(SYS_close, copy);
  return has_reset;
}

// Has the socket at `number`, if there is one, take only a few kilobytes at once.
inline void shrink_send_buffer(int number) {
  const int bytes = 8 << 10;
  syscall(SYS_setsockopt, number, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}

}  // namespace mycoll::test
