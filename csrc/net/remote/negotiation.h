#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/control/control_socket.h"
#include "net/remote/rdma_transport.h"

namespace mycoll {

// Settles which transport two ranks use for a connection: RDMA between the first pair of ports over
// which a test write arrives both ways, or else TCP on the socket over which they negotiate.
//
// Each side first says what has arrived over the connection's earlier generations, and whether it
// can go on by TCP. In every step after that, each side sends one message and reads the other's. A
// message holds a result or a problem, and either side's problem ends the attempt with that pair of
// ports for both.
class Negotiation {
 public:
  struct Options {
    std::vector<const RdmaPort*> ports;  // Ours, in order of preference.
    std::string why_no_ports;            // Told to the peer if `ports` is empty.
    bool is_lower_rank;                  // Whether our rank is below the peer's.
    bool keeps_to_rails = false;   // Whether to try ports of one rail first. Either side can ask.
    bool insists_on_rdma = false;  // Whether we cannot go on by TCP, after a break.
  };

  // The transport will refer to `context.socket`, so the caller must later move the result of
  // take_socket() there.
  Negotiation(Socket socket, const TransportContext& context, Options options,
              const Settings& settings);

  // Runs what steps it can without blocking, and returns whether anything happened. Throws an Error
  // if the peer closes the socket or sends a malformed message.
  bool advance();

  [[nodiscard]] const Socket& socket() const { return control_.socket(); }
  // The peer's FlowControl::arrivals(), once is_over().
  [[nodiscard]] std::string peers_arrivals() const { return greeting_.value_or("?").substr(1); }
  // Whether either side has Options::insists_on_rdma, once is_over().
  [[nodiscard]] bool needs_rdma() const;
  [[nodiscard]] bool is_over() const { return step_ == Step::kOver; }
  [[nodiscard]] bool has_transport() const { return transport_ != nullptr; }
  // The connected RDMA transport, once is_over(). Null if RDMA did not work.
  std::unique_ptr<NetTransport> take_transport() { return std::move(transport_); }
  // Our port in the present attempt, which is the one that worked if there is a transport.
  [[nodiscard]] const RdmaPort& port() const { return *attempts_[attempt_].port; }
  // Gives the socket back, once is_over().
  Socket take_socket() { return control_.release(); }
  // Why RDMA has failed so far, for messages.
  [[nodiscard]] const std::string& refusals() const { return refusals_; }
  // Whether a pair of ports has been tried and has failed.
  [[nodiscard]] bool has_tried_rdma() const { return attempt_ > 0; }
  // Whether ports of different rails have failed, and two of one rail have then worked. Valid once
  // is_over(), until take_transport().
  [[nodiscard]] bool has_found_rails_apart() const {
    return transport_ && attempts_.front().crosses_rails && !attempts_[attempt_].crosses_rails;
  }

 private:
  // kRails exchanges the lists of ports. kEndpoint to kRead are repeated for each pair of ports.
  // The higher rank connects in kAnswer, and the lower in kConnect.
  enum class Step : uint8_t { kRails, kEndpoint, kAnswer, kConnect, kWrite, kRead, kOver };

  struct Attempt {
    const RdmaPort* port;  // Ours.
    bool crosses_rails;
  };

  // Does our part of the current step, and returns the result to send. Empty while it is pending.
  std::optional<std::string> act();
  void conclude(const std::string& theirs);
  void enter(Step step);
  void plan_attempts(std::string_view ours, std::string_view theirs);

  ControlSocket control_;
  TransportContext context_;
  Options options_;
  const Settings& settings_;
  Step step_ = Step::kRails;
  Clock::time_point deadline_;
  std::string ours_;               // Our message of this step, once sent.
  std::string theirs_;             // The peer's result of the step before.
  std::vector<Attempt> attempts_;  // The pairs of ports to try.
  size_t attempt_ = 0;
  std::unique_ptr<RdmaTransport> transport_;
  std::string refusals_;
  std::optional<std::string> greeting_;  // The peer's first message, which is never empty.
};

}  // namespace mycoll
