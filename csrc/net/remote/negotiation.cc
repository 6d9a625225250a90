#include "net/remote/negotiation.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace mycoll {
namespace {

// The first byte of a negotiation message: whether the step has succeeded on the sender's side.
constexpr char kResult = '+';
constexpr char kProblem = '-';

// The first byte of a list of rails.
constexpr char kOneRailFirst = '=';
constexpr char kAnyRails = '*';

// The first byte of a side's first message.
constexpr char kOnlyRdma = 'r';
constexpr char kAnyTransport = 'a';

// Long enough for a lost packet to be sent again twice, within limits. After a break, once is
// enough: calls are waiting, and ports that were passed over too soon are tried again later.
Duration time_for_probe(const NetworkSettings& settings, bool follows_break) {
  using namespace std::chrono_literals;
  if (follows_break) return std::clamp<Duration>(settings.time_to_resend() + 400ms, 1500ms, 10s);
  return std::clamp<Duration>(2 * settings.time_to_resend() + 1s, 3s, 10s);
}

}  // namespace

Negotiation::Negotiation(Socket socket, const TransportContext& context, Options options,
                         const Settings& settings)
    : control_(std::move(socket)),
      context_(context),
      options_(std::move(options)),
      settings_(settings) {
  control_.send((options_.insists_on_rdma ? kOnlyRdma : kAnyTransport) + context.flow.arrivals());
}

bool Negotiation::needs_rdma() const {
  return options_.insists_on_rdma || greeting_.value_or("").starts_with(kOnlyRdma);
}

bool Negotiation::advance() {
  bool moved = false;
  while (!is_over()) {
    if (ours_.empty()) {
      try {
        const std::optional<std::string> result = act();
        if (!result) break;
        ours_ = kResult + *result;
      } catch (const Error& error) {
        ours_ = concat(kProblem, step_ == Step::kRails ? "" : port().name + ": ", error.what());
      }
      control_.send(ours_);
      moved = true;
    }
    if (!greeting_) greeting_ = control_.receive();
    const std::optional<std::string> theirs = greeting_ ? control_.receive() : std::nullopt;
    if (!theirs) break;
    if (theirs->empty() || greeting_->empty()) throw Error("a negotiation message is empty");
    conclude(*theirs);
    moved = true;
  }
  if (!moved && socket().is_silent()) throw LinkError("no answer from " + socket().peer_text());
  return moved;
}

std::optional<std::string> Negotiation::act() {
  switch (step_) {
    case Step::kRails: {
      if (options_.ports.empty()) throw Error(options_.why_no_ports);
      std::string rails{options_.keeps_to_rails ? kOneRailFirst : kAnyRails};
      for (const RdmaPort* one : options_.ports) rails += static_cast<char>(one->rail);
      return rails;
    }
    case Step::kEndpoint:
      transport_ = make_rdma_transport(port(), context_, settings_);
      return transport_->endpoint();
    case Step::kAnswer:
      if (!options_.is_lower_rank && !transport_->has_connected(theirs_)) return std::nullopt;
      return transport_->endpoint();
    case Step::kConnect:
      return transport_->has_connected(theirs_) ? std::optional<std::string>("") : std::nullopt;
    case Step::kWrite:
      // The peer's NIC acknowledges the write, so a peer process that is slow cannot make it fail.
      if (transport_->has_written_probe()) return "";
      if (Clock::now() > deadline_) throw Error(transport_->probe_complaint());
      return std::nullopt;
    default:
      if (transport_->has_read_probe()) return "";
      if (Clock::now() > deadline_) throw Error("a test write did not arrive");
      return std::nullopt;
  }
}

void Negotiation::conclude(const std::string& theirs) {
  const std::string ours = std::exchange(ours_, {});
  if (ours[0] == kResult && theirs[0] == kResult) {
    theirs_ = theirs.substr(1);
    if (step_ == Step::kRails) plan_attempts(ours.substr(1), theirs_);
    return enter(static_cast<Step>(static_cast<int>(step_) + 1));
  }

  const std::string problem =
      ours[0] == kProblem ? ours.substr(1) : "at the peer, " + theirs.substr(1);
  if (refusals_.find(problem) == std::string::npos) append_item(refusals_, problem, "; ");
  transport_.reset();
  enter(step_ != Step::kRails && ++attempt_ < attempts_.size() ? Step::kEndpoint : Step::kOver);
}

void Negotiation::enter(Step step) {
  step_ = step;
  deadline_ =
      Clock::now() + time_for_probe(settings_.network, context_.slots != SlotMemory::kEither);
}

void Negotiation::plan_attempts(std::string_view ours, std::string_view theirs) {
  if (theirs.size() < 2) throw Error("a negotiation message lists no ports");
  const bool keeps_to_rails = ours[0] == kOneRailFirst || theirs[0] == kOneRailFirst;
  const bool is_lower = options_.is_lower_rank;
  const std::string_view lower_rails = (is_lower ? ours : theirs).substr(1);
  const std::string_view higher_rails = (is_lower ? theirs : ours).substr(1);
  for (const auto& [lower, higher] : pairs_to_try(lower_rails, higher_rails, keeps_to_rails)) {
    attempts_.push_back(
        {options_.ports[is_lower ? lower : higher], lower_rails[lower] != higher_rails[higher]});
  }
}

}  // namespace mycoll
