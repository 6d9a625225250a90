#include "engine/cuda/zero_copy/shared_segments.h"

#include <algorithm>
#include <sstream>

#include "engine/cuda/zero_copy/allocator.h"

namespace mycoll {

SharedSegments::SharedSegments(int device, Neighbours& neighbours)
    : device_(device),
      neighbours_(neighbours),
      stream_(cuda::set_up_stream(device)),
      mates_(neighbours.roster().ranks) {}

std::optional<BufferOffer> SharedSegments::offer_for(const Span& buffer) {
  for (uint32_t segment = 0; segment < own_.size(); ++segment) {
    if (own_[segment].news == 0 || !own_[segment].chunk.expired()) continue;
    own_[segment] = {};
    announce(segment);
  }
  const std::shared_ptr<const DeviceChunk> chunk = segment_with(buffer);
  const uint32_t segment = chunk ? number_of(chunk) : kMostSharedSegments;
  send_news();
  read_news();
  if (segment == kMostSharedSegments) return std::nullopt;

  make_table();
  BufferOffer offer{};
  offer.segment = segment;
  offer.offset = buffer.data - chunk->data();
  std::ranges::transform(mates_, offer.news, &Mate::news_read);
  offer.news[neighbours_.roster().rank] = own_[segment].news;
  return offer;
}

uint32_t SharedSegments::number_of(const std::shared_ptr<const DeviceChunk>& chunk) {
  auto entry = std::ranges::find(own_, chunk, [](const Own& own) { return own.chunk.lock(); });
  if (entry != own_.end()) return entry - own_.begin();
  const auto segment = static_cast<uint32_t>(std::ranges::find(own_, 0, &Own::news) - own_.begin());
  if (segment == kMostSharedSegments) return segment;
  own_.resize(std::max<size_t>(own_.size(), segment + 1));
  own_[segment] = {chunk, announce(segment)};
  return segment;
}

uint32_t SharedSegments::announce(uint32_t segment) {
  for (const int peer : neighbours_.roster().peers()) mates_[peer].unsent.push_back(segment);
  return ++news_made_;
}

// A letter tells what the segment is by the time it is sent, so none holds freed memory for long.
void SharedSegments::send_news() {
  for (const int peer : neighbours_.roster().peers()) {
    for (std::deque<uint32_t>& unsent = mates_[peer].unsent; !unsent.empty(); unsent.pop_front()) {
      const std::shared_ptr<const DeviceChunk> chunk = own_[unsent.front()].chunk.lock();
      const Fd shared = chunk ? chunk->share() : Fd();
      Letter letter;
      letter.text = concat(unsent.front(), ' ', chunk ? chunk->bytes() : 0);
      const auto fds = chunk ? std::vector{shared.number()} : std::vector<int>();
      if (!neighbours_.try_send(peer, Topic::kSegments, letter, fds)) break;
    }
  }
}

void SharedSegments::read_news() {
  while (const std::optional<Letter> letter = neighbours_.try_receive(Topic::kSegments)) {
    Mate& mate = mates_.at(letter->sender);
    if (mate.is_out_of_reach) continue;
    try {
      act_on(*letter, mate);
      ++mate.news_read;
    } catch (const Error& error) {
      mate.is_out_of_reach = true;
      const Roster& roster = neighbours_.roster();
      if (neighbours_.settings().log.level < Log::kWarn) continue;
      log_line(roster.name(roster.rank), " cannot map the tensors of ", roster.name(letter->sender),
               ", so they are copied (", error.what(), ')');
    }
  }
}

void SharedSegments::act_on(const Letter& letter, Mate& mate) {
  const cuda::OutsideCapture outside_capture;
  uint32_t segment = kMostSharedSegments;
  size_t bytes = 0;
  std::istringstream(letter.text) >> segment >> bytes;
  if (segment >= kMostSharedSegments || letter.fds.size() != (bytes == 0 ? 0 : 1))
    throw Error("a letter is damaged");
  mate.segments.erase(segment);
  if (bytes == 0) return;

  std::byte* data =
      (mate.segments[segment] = DeviceChunk::open(device_, letter.fds[0], bytes))->data();
  make_table();
  std::byte** entry = static_cast<std::byte**>(table_.get()) +
                      (size_t{kMostSharedSegments} * letter.sender + segment);
  cuda::check(cudaMemcpyAsync(static_cast<void*>(entry), static_cast<void*>(&data), sizeof(data),
                              cudaMemcpyHostToDevice, stream_.get()),
              "cudaMemcpyAsync");
  cuda::check(cudaStreamSynchronize(stream_.get()), "cudaStreamSynchronize");
}

void SharedSegments::make_table() {
  if (table_) return;
  const cuda::OutsideCapture outside_capture;
  table_ = cuda::make_zeroed_buffer(mates_.size() * kMostSharedSegments * sizeof(std::byte*),
                                    stream_.get());
}

}  // namespace mycoll
