#include "watch/gossip/control_messages.h"

#include <utility>

namespace mycoll {
namespace {

// The first byte of a control message.
constexpr char kStatusMessage = 's';
constexpr char kReportMessage = 'r';
constexpr char kEndOfReceivingMessage = 'e';

}  // namespace

void ControlMessages::post_status(std::string_view status) {
  if (network_ != nullptr) network_->publish(concat(kStatusMessage, status));
}

void ControlMessages::spread_report(std::string_view report) {
  if (network_ == nullptr || has_spread_report_.exchange(true)) return;
  network_->broadcast(concat(kReportMessage, report));
}

void ControlMessages::announce_end_of_receiving() {
  if (network_ != nullptr) network_->broadcast(concat(kEndOfReceivingMessage));
}

std::optional<std::string_view> ControlMessages::receive(int peer, std::string_view message) {
  if (message.starts_with(kReportMessage)) return message.substr(1);
  const std::scoped_lock lock(mutex_);
  if (message.starts_with(kStatusMessage)) statuses_[peer] = message.substr(1);
  if (message.starts_with(kEndOfReceivingMessage)) stopped_receivers_.insert(peer);
  return std::nullopt;
}

std::map<int, std::string> ControlMessages::take_statuses() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(statuses_, {});
}

bool ControlMessages::has_stopped_receiving(int peer) const {
  const std::scoped_lock lock(mutex_);
  return stopped_receivers_.contains(peer);
}

}  // namespace mycoll
