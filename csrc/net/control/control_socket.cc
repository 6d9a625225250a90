#include "net/control/control_socket.h"

#include <algorithm>
#include <array>

namespace mycoll {

void Line::send(std::string_view note) {
  note = note.substr(0, max_note_);
  outgoing_ += note_of(static_cast<uint16_t>(note.size()));
  outgoing_ += note;
  flush();
}

std::optional<std::string> Line::receive() {
  constexpr size_t kPrefix = sizeof(uint16_t);
  flush();
  if (!fill(kPrefix)) return std::nullopt;
  const size_t length = record_in<uint16_t>(std::string_view(incoming_).substr(0, kPrefix));
  if (length > max_note_) throw Error(concat("a note of ", length, " bytes is too long"));
  if (!fill(kPrefix + length)) return std::nullopt;
  return std::exchange(incoming_, {}).substr(kPrefix);
}

// A failure waits for receive(), so that the notes which came before it are still read.
void Line::flush() {
  if (outgoing_.empty() || send_error_) return;
  try {
    std::array piece{iovec{outgoing_.data(), outgoing_.size()}};
    outgoing_.erase(0, socket_.send(piece));
  } catch (const Error&) {
    send_error_ = std::current_exception();
  }
}

bool Line::fill(size_t bytes) {
  std::array<char, kShortNote> buffer{};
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
