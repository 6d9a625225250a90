#include "net/remote/tcp/stream_writer.h"

#include <algorithm>
#include <array>

namespace mycoll {

uint64_t StreamWriter::post(const TcpHeader* header, std::span<std::byte> slot,
                            const std::byte* source) {
  const size_t header_bytes = header != nullptr ? header->bytes().size() : 0;
  queue_.push_back({header != nullptr ? *header : TcpHeader{},
                    header_bytes,
                    {source != nullptr ? source : slot.data(), slot.size()}});
  if (!is_corked_) flush();
  if (!queue_.empty() && source != nullptr) {
    const size_t gone = queue_.size() == 1 ? std::max(begun_, header_bytes) - header_bytes : 0;
    std::copy(source + gone, source + slot.size(), slot.data() + gone);
    queue_.back().piece = slot;
  }
  return posted_ += header_bytes + slot.size();
}

bool StreamWriter::flush() {
  constexpr size_t kBatch = 16;
  if (queue_.empty()) return false;
  std::array<iovec, 2 * kBatch> buffers;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  size_t count = 0;
  size_t skip = begun_;
  size_t offered = 0;
  const auto add = [&](const void* data, size_t bytes) {
    const size_t skipped = std::min(skip, bytes);
    skip -= skipped;
    offered += bytes - skipped;
    if (skipped == bytes) return;
    buffers[count++] = {static_cast<std::byte*>(const_cast<void*>(data)) + skipped,
                        bytes - skipped};
  };
  for (size_t at = 0; at < std::min(queue_.size(), kBatch); ++at) {
    add(&queue_[at].header, queue_[at].header_bytes);
    add(queue_[at].piece.data(), queue_[at].piece.size());
  }

  const size_t sent = send(std::span(buffers).first(count), offered);
  is_corked_ = sent < offered;
  written_ += sent;
  for (begun_ += sent; !queue_.empty() && begun_ >= queue_.front().size(); queue_.pop_front()) {
    begun_ -= queue_.front().size();
  }
  return sent > 0;
}

bool StreamWriter::has_dispatched(uint64_t position) {
  if (dispatched_ < position && position <= written_) {
    dispatched_ = written_ - std::min<uint64_t>(socket_.unsent_bytes(), written_);
  }
  return position <= dispatched_;
}

uint64_t StreamWriter::delivered() const {
  return written_ - std::min<uint64_t>(socket_.unacknowledged_bytes(), written_);
}

// Returns how many bytes were sent. After an error it claims all `bytes`, and so discards them: a
// FrameReader reports the end of the connection, after it has read the last frames before it.
size_t StreamWriter::send(std::span<iovec> buffers, size_t bytes) {
  try {
    return socket_.send(buffers);
  } catch (const Error& error) {
    if (failure_.empty()) failure_ = error.what();
    socket_.stop_sending();  // Whatever the cause, nothing may follow a gap in the stream.
    return bytes;
  }
}

}  // namespace mycoll
