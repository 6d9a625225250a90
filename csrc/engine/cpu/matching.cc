#include "engine/cpu/matching.h"

#include <utility>

namespace mycoll {

void PostedReceives::add(Receive receive) {
  const Request& request = *receive.request;
  Source& source = by_source_[static_cast<int>(request.call.root)];
  source.by_tag.emplace(request.call.tag, request.number);
  if (request.is_awaited) source.awaited.insert(request.number);
  source.receives.emplace(request.number, std::move(receive));
}

void PostedReceives::mark_awaited(const Request& request) {
  const auto source = by_source_.find(static_cast<int>(request.call.root));
  if (source == by_source_.end()) return;
  const auto receive = source->second.receives.find(request.number);
  if (receive == source->second.receives.end()) return;
  if (source->second.awaited.insert(request.number).second) receive->second.watch = {};
}

uint64_t PostedReceives::oldest(int source, int tag) const {
  const auto found = by_source_.find(source);
  if (found == by_source_.end()) return UINT64_MAX;
  const auto first = found->second.by_tag.lower_bound({tag, 0});
  return first != found->second.by_tag.end() && first->first == tag ? first->second : UINT64_MAX;
}

std::optional<PostedReceives::Receive> PostedReceives::take(int sender, int tag) {
  const auto [number, rank] =
      std::min(std::pair(oldest(sender, tag), sender), std::pair(oldest(kAnyRank, tag), kAnyRank));
  if (number == UINT64_MAX) return std::nullopt;
  Source& source = by_source_.at(rank);
  Receive receive = std::move(source.receives.extract(number).mapped());
  source.by_tag.erase({tag, number});
  source.awaited.erase(number);
  if (source.receives.empty()) by_source_.erase(rank);
  return receive;
}

void PostedReceives::take_all(std::vector<RequestPtr>& requests) {
  for (auto& [rank, source] : by_source_) {
    for (auto& [number, receive] : source.receives) requests.push_back(std::move(receive.request));
  }
  by_source_.clear();
}

void PostedReceives::watch(Health& health) {
  for (auto& [rank, source] : by_source_) {
    const bool is_awaited = !source.awaited.empty();
    Receive& receive =
        is_awaited ? source.receives.at(*source.awaited.begin()) : source.receives.begin()->second;
    receive.watch.stalled(health, rank, receive.awaited, is_awaited);
  }
}

void UnexpectedMessages::add(Message message) {
  const Key key(message.tag, message.sender, ++arrivals_);
  messages_.emplace(key, std::move(message));
}

std::optional<UnexpectedMessages::Message> UnexpectedMessages::take(int source, int tag) {
  const auto first_from = [&](int sender) { return messages_.lower_bound({tag, sender, 0}); };
  const auto end = first_from(source == kAnyRank ? kMaxRanks : source + 1);
  auto oldest = first_from(source == kAnyRank ? 0 : source);
  if (oldest == end) return std::nullopt;
  for (auto other = oldest; other != end; other = first_from(other->second.sender + 1)) {
    if (std::get<2>(other->first) < std::get<2>(oldest->first)) oldest = other;
  }
  return std::move(messages_.extract(oldest).mapped());
}

}  // namespace mycoll
