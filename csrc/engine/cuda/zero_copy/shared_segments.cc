#include "engine/cuda/zero_copy/shared_segments.h"

#include <algorithm>
#include <sstream>

#include "engine/cuda/zero_copy/allocator.h"

namespace mycoll {

SharedSegments::SharedSegments(int device, const GroupInfo& group, LocalPeers& local_peers)
    : device_(device),
      group_(group),
      local_peers_(local_peers),
      stream_(cuda::set_up_stream(device)),
      peers_(group.members.ranks) {}

std::optional<BufferOffer> SharedSegments::offer_for(const Span& buffer) {
  for (uint32_t segment = 0; segment < own_.size(); ++segment) {
    if (own_[segment].announced_in == 0 || !own_[segment].chunk.expired()) continue;
    own_[segment] = {};
    announce(segment);
  }
  const std::shared_ptr<const DeviceChunk> chunk = segment_with(buffer);
  const uint32_t segment = chunk ? number_of(chunk) : kMostSharedSegments;
  send_updates();
  read_updates();
  if (segment == kMostSharedSegments) return std::nullopt;

  make_table();
  BufferOffer offer{};
  offer.segment = segment;
  offer.offset = buffer.data - chunk->data();
  std::ranges::transform(peers_, offer.updates, &PeerSegments::updates_read);
  offer.updates[group_.members.rank] = own_[segment].announced_in;
  return offer;
}

uint32_t SharedSegments::number_of(const std::shared_ptr<const DeviceChunk>& chunk) {
  auto entry = std::ranges::find(own_, chunk, [](const Own& own) { return own.chunk.lock(); });
  if (entry != own_.end()) return entry - own_.begin();
  const auto segment =
      static_cast<uint32_t>(std::ranges::find(own_, 0, &Own::announced_in) - own_.begin());
  if (segment == kMostSharedSegments) return segment;
  own_.resize(std::max<size_t>(own_.size(), segment + 1));
  own_[segment] = {chunk, announce(segment)};
  return segment;
}

uint32_t SharedSegments::announce(uint32_t segment) {
  for (const int peer : group_.members.peers()) peers_[peer].unsent.push_back(segment);
  return ++updates_made_;
}

// An update describes its segment as it is when sent, not when queued. So the queues hold no
// descriptors, which would keep freed memory alive.
void SharedSegments::send_updates() {
  for (const int peer : group_.members.peers()) {
    for (std::deque<uint32_t>& unsent = peers_[peer].unsent; !unsent.empty(); unsent.pop_front()) {
      const std::shared_ptr<const DeviceChunk> chunk = own_[unsent.front()].chunk.lock();
      const Fd shared = chunk ? chunk->share() : Fd();
      IpcMessage message;
      message.text = concat(unsent.front(), ' ', chunk ? chunk->bytes() : 0);
      const auto fds = chunk ? std::vector{shared.number()} : std::vector<int>();
      if (!local_peers_.try_send(peer, Topic::kSegments, message, fds)) break;
    }
  }
}

void SharedSegments::read_updates() {
  while (const std::optional<IpcMessage> message = local_peers_.try_receive(Topic::kSegments)) {
    PeerSegments& peer = peers_.at(message->sender);
    if (peer.cannot_be_mapped) continue;
    try {
      apply_update(*message, peer);
      ++peer.updates_read;
    } catch (const Error& error) {
      peer.cannot_be_mapped = true;
      const GroupRanks& members = group_.members;
      if (group_.settings.log.level < Log::kWarn) continue;
      log_line(members.name(members.rank), " cannot map the tensors of ",
               members.name(message->sender), ", so they are copied (", error.what(), ')');
    }
  }
}

void SharedSegments::apply_update(const IpcMessage& message, PeerSegments& peer) {
  const cuda::OutsideCapture outside_capture;
  uint32_t segment = kMostSharedSegments;
  size_t bytes = 0;
  std::istringstream(message.text) >> segment >> bytes;
  if (segment >= kMostSharedSegments || message.fds.size() != (bytes == 0 ? 0 : 1))
    throw Error("a segment update is malformed");
  peer.segments.erase(segment);
  if (bytes == 0) return;

  std::byte* data =
      (peer.segments[segment] = DeviceChunk::open(device_, message.fds[0], bytes))->data();
  make_table();
  std::byte** entry = static_cast<std::byte**>(table_.get()) +
                      (size_t{kMostSharedSegments} * message.sender + segment);
  cuda::check(cudaMemcpyAsync(static_cast<void*>(entry), static_cast<void*>(&data), sizeof(data),
                              cudaMemcpyHostToDevice, stream_.get()),
              "cudaMemcpyAsync");
  cuda::check(cudaStreamSynchronize(stream_.get()), "cudaStreamSynchronize");
}

void SharedSegments::make_table() {
  if (table_) return;
  const cuda::OutsideCapture outside_capture;
  table_ = cuda::make_zeroed_buffer(peers_.size() * kMostSharedSegments * sizeof(std::byte*),
                                    stream_.get());
}

}  // namespace mycoll
