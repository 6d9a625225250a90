#include "net/control/control_socket.h"

#include <algorithm>
#include <array>

namespace mycoll {

void ControlSocket::send(std::string_view message) {
  message = message.substr(0, max_message_);
  outgoing_ += to_bytes(static_cast<uint16_t>(message.size()));
  outgoing_ += message;
  flush();
}

std::optional<std::string> ControlSocket::receive() {
  constexpr size_t kPrefix = sizeof(uint16_t);
  flush();
  if (!fill(kPrefix)) return std::nullopt;
  const size_t length = from_bytes<uint16_t>(std::string_view(incoming_).substr(0, kPrefix));
  if (length > max_message_) throw Error(concat("a message of ", length, " bytes is too long"));
  if (!fill(kPrefix + length)) return std::nullopt;
  return std::exchange(incoming_, {}).substr(kPrefix);
}

// Keeps a send error for receive() to throw, so that messages which have arrived are read first.
void ControlSocket::flush() {
  if (outgoing_.empty() || send_error_) return;
  try {
    std::array piece{iovec{outgoing_.data(), outgoing_.size()}};
    outgoing_.erase(0, socket_.send(piece));
  } catch (const Error&) {
    send_error_ = std::current_exception();
  }
}

bool ControlSocket::fill(size_t bytes) {
  std::array<char, kShortMessage> buffer{};
  while (incoming_.size() < bytes) {
    std::array piece{iovec{buffer.data(), std::min(bytes - incoming_.size(), buffer.size())}};
    size_t received = 0;
    try {
      received = socket_.receive(piece);
    } catch (const Error&) {
      if (!send_error_) throw;
    }
    if (received == 0 && send_error_) std::rethrow_exception(send_error_);
    if (received == 0) return false;
    incoming_.append(buffer.data(), received);
  }
  return true;
}

}  // namespace mycoll
