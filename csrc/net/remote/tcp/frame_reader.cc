#include "net/remote/tcp/frame_reader.h"

#include <algorithm>
#include <numeric>

namespace mycoll {

bool FrameReader::read(bool is_main_path_readable) {
  const uint64_t before = messages_;
  bool moved = read_further_paths();
  std::span<std::byte>& missing = missing_[0];
  while (is_main_path_readable && !missing.empty() && messages_ == before) {
    std::array buffers{iovec{missing.data(), missing.size()},
                       iovec{read_ahead_.data(), read_ahead_.size()}};
    const size_t received = context_.socket.receive(buffers);
    const size_t in_place = std::min(received, missing.size());
    missing = missing.subspan(in_place);
    unused_ = std::span(read_ahead_).first(received - in_place);
    is_main_path_readable = unused_.size() == read_ahead_.size();
    moved |= received > 0;
    advance();
  }
  return moved;
}

bool FrameReader::read_further_paths() {
  bool moved = false;
  for (int path = 1; path < kMaxPaths && unfinished_further_paths_ > 0; ++path) {
    std::span<std::byte>& missing = missing_.at(path);
    const Socket* socket = missing.empty() ? nullptr : socket_of_(path);
    if (socket == nullptr) continue;
    std::array buffer{iovec{missing.data(), missing.size()}};
    const size_t received = socket->receive(buffer);
    missing = missing.subspan(received);
    moved |= received > 0;
    if (!missing.empty()) continue;
    socket->acknowledge();  // The sender times the path by this, and no credit will carry it.
    --unfinished_further_paths_;
  }
  if (moved) advance();
  return moved;
}

void FrameReader::advance() {
  std::span<std::byte>& missing = missing_[0];
  while (true) {
    const size_t taken = std::min(unused_.size(), missing.size());
    std::copy_n(unused_.begin(), taken, missing.begin());
    unused_ = unused_.subspan(taken);
    missing = missing.subspan(taken);
    if (!missing.empty() || unfinished_further_paths_ > 0) return;

    if (stage_ == Stage::kPayload) {
      end_frame();
    } else if (stage_ == Stage::kFrame && header_.frame.is_split != 0) {
      missing = std::as_writable_bytes(std::span(header_.pieces));
      stage_ = Stage::kPieceSizes;
    } else {
      begin_payload();
    }
  }
}

void FrameReader::begin_payload() {
  const Frame& frame = header_.frame;
  std::byte* next = context_.staging.host + context_.flow.offset_of(frame);
  stage_ = Stage::kPayload;
  if (frame.is_split == 0) {
    missing_[0] = {next, frame.bytes};
    return;
  }
  const PieceSizes& pieces = header_.pieces;
  if (std::accumulate(pieces.begin(), pieces.end(), uint64_t{0}) != frame.bytes) {
    throw Error("the pieces of a frame do not add up to its size");
  }
  for (int path = 0; path < kMaxPaths; next += pieces.at(path++)) {
    missing_.at(path) = {next, pieces.at(path)};
    if (path > 0 && pieces.at(path) > 0) ++unfinished_further_paths_;
  }
}

void FrameReader::end_frame() {
  context_.flow.record(header_.frame);
  if (header_.frame.has_message()) ++messages_;
  missing_[0] = std::as_writable_bytes(std::span(&header_.frame, 1));
  stage_ = Stage::kFrame;
}

}  // namespace mycoll
