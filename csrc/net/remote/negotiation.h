#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/control/control_socket.h"
#include "net/remote/rdma_transport.h"

namespace mycoll {

// Settles which wire two ranks use: RDMA between the first pair of ports over which a test write
// arrives both ways, or else TCP on the socket over which they have been talking.
//
// In every step each side sends one note and reads the other's. A note is a result or a problem,
// and either side's problem ends the attempt for both.
class Negotiation {
 public:
  struct Options {
    std::vector<const RdmaPort*> ports;  // In the order of preference.
    std::string why_no_ports;
    bool is_lower_rank;
  };

  // The caller must later move take_socket() to where `ends.socket` refers.
  Negotiation(Socket socket, const TransportContext& context, Options options,
              const Settings& settings);

  // Returns whether anything happened. Throws an Error if the peer hangs up.
  bool advance();

  [[nodiscard]] bool is_over() const { return step_ == Step::kOver; }
  // Once it is over. The wire is null if RDMA did not work.
  std::unique_ptr<NetTransport> take_transport() { return std::move(transport_); }
  Socket take_socket() { return control_.release(); }
  [[nodiscard]] const std::string& refusals() const { return refusals_; }
  [[nodiscard]] bool has_tried_rdma() const { return attempt_ > 0; }

 private:
  enum class Step : uint8_t { kRails, kEndpoint, kConnect, kWrite, kRead, kOver };

  // Our result of the current step, once there is one.
  std::optional<std::string> act();
  std::optional<std::string> await(bool is_done, const char* complaint) const;
  void conclude(const std::string& theirs);
  void enter(Step step);
  void plan_attempts(std::string_view our_rails, std::string_view their_rails);
  [[nodiscard]] const RdmaPort& port() const { return *attempts_[attempt_]; }

  ControlSocket control_;
  TransportContext context_;
  Options options_;
  const Settings& settings_;
  Step step_ = Step::kRails;
  Clock::time_point deadline_;
  std::string ours_;                       // Our note of this step, once sent.
  std::string theirs_;                     // The peer's result of the step before.
  std::vector<const RdmaPort*> attempts_;  // Our port in each.
  size_t attempt_ = 0;
  std::unique_ptr<RdmaTransport> transport_;
  std::string refusals_;
};

}  // namespace mycoll
