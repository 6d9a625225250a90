#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "net/control/network.h"

namespace mycoll {

// Carries encoded rank statuses and fault reports to other hosts, as the Network's control
// messages. Without a network, sending does nothing. Thread-safe.
class ControlMessages {
 public:
  // `network` is null if the group does not use one.
  explicit ControlMessages(Network* network) : network_(network) {}

  // Sends this rank's status to the remote ranks that watch it.
  void post_status(std::string_view status);
  // Sends a report to every peer that has a control socket, or gets one later. Only the first
  // report is sent.
  void spread_report(std::string_view report);
  // Tells the peers that this rank is leaving, and will take no more CUDA messages.
  void announce_end_of_receiving();

  // Takes a message from the Network. Returns the encoded report, as a view into `message`, if it
  // is a report. Keeps a status for take_statuses().
  std::optional<std::string_view> receive(int peer, std::string_view message);
  // By rank, the latest status of each peer that has posted one since the last call.
  std::map<int, std::string> take_statuses();
  // Whether `peer` has called announce_end_of_receiving().
  [[nodiscard]] bool has_stopped_receiving(int peer) const;

 private:
  Network* network_;
  std::atomic<bool> has_spread_report_ = false;
  mutable std::mutex mutex_;
  std::set<int> stopped_receivers_;
  std::map<int, std::string> statuses_;
};

}  // namespace mycoll
