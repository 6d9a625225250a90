#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/interrupt.h"
#include "watch/fault_detector.h"
#include "watch/health_hooks.h"
#include "watch/stream_watch.h"
#include "watch/watchdog.h"

namespace mycoll {

// Stalled calls are looked at many times a second, unless their process is stopped.
inline constexpr std::chrono::seconds kShortestSuspension(1);

// Tracks whether a group still works, and if not, why. A rank that notices a fault starts a
// StatusQuery. The first rank to have the replies writes a Report and aborts every rank, so that
// all raise the same error: ranks of its host through their pages, and the others through control
// messages that each rank passes on. Thread-safe.
class Health final : Watchdog::Client {
 public:
  // Callbacks by which Health wakes the engine's sleeping threads. They must not block.
  struct Wakers {
    // `rank`, which is on this host, has just been marked as aborted.
    std::function<void(int rank)> on_abort;
    // One of our kernels has been waiting for a peer for milliseconds.
    std::function<void()> on_kernel_stall;
  };

  // Returns when the ranks of this host have exchanged their status pages. `network` is null if the
  // group does not use one. The timeout of `start_up` becomes the group's.
  Health(const GroupInfo& group, LocalPeers& local_peers, Network* network,
         const WaitPolicy& start_up, HealthHooks hooks, Wakers wakers);
  ~Health() override;
  Health(const Health&) = delete;
  Health& operator=(const Health&) = delete;

  [[nodiscard]] const GroupRanks& members() const { return group_.members; }
  // This rank's status page.
  [[nodiscard]] StatusPage& page() const { return pages_.own().status; }
  // The status page of a rank on this host. The pointer keeps it mapped.
  [[nodiscard]] std::shared_ptr<StatusPage> share_page(int rank) const {
    return {pages_.share(rank), &pages_.of(rank)->status};
  }
  [[nodiscard]] FaultDetector& detector() { return detector_; }

  // Whether the current thread made the group. Only a wait on that thread blocks the program: while
  // another waits, such as a checkpoint's, the program may go on making calls.
  [[nodiscard]] bool is_creating_thread() const { return std::this_thread::get_id() == creator_; }

  // The group's timeout with its extensions.
  [[nodiscard]] Duration timeout() const;
  // The group's timeout as it was set.
  [[nodiscard]] Duration base_timeout() const { return base_timeout_; }
  // The timeout of the CUDA call with this identity: its own, or else the group's.
  [[nodiscard]] Duration timeout_of(uint64_t identity) const;
  void set_timeout(Duration timeout);
  // Adds to timeout(). A negative value takes an extension back.
  void extend_timeout(Duration extension);
  // The policy for connecting to local peers on behalf of `awaited`. It shows the wait as a stall,
  // ends it if the group fails, and fails the group if a peer ends or is late.
  [[nodiscard]] WaitPolicy wait_policy(const AwaitedCall& awaited);

  // Enters a CPU call that is beginning into the history, and returns the ticket for
  // History::end(); empty if the history is turned off. If the call needs a rank that has ended,
  // fails the group and throws a Fault.
  [[nodiscard]] std::optional<History::Ticket> begin_cpu_call(const Signature& summary,
                                                              uint64_t bytes);
  // Enters a CUDA call that is beginning into the history. If the call needs a rank that has ended,
  // the group fails asynchronously, as if the kernel had found that out. `timeout` is the call's
  // own, or zero.
  void begin_cuda_call(const Signature& summary, uint64_t bytes, Duration timeout);
  // Notes that the program waits for the ticket's CUDA messages and for the earlier ones on their
  // links, so that they can time out.
  void mark_awaited(const MessageTicket& ticket);

  // Whether a kernel or a stream of this rank has given up a wait, so that a CUDA call has no
  // result.
  [[nodiscard]] bool kernel_gave_up() const {
    return std::atomic_ref(page().cuda_error.kind).load() != ErrorKind::kNone ||
           stream_watch_.has_given_up();
  }
  // Whether a kernel has given up and may since have ended, so that work behind it has run.
  [[nodiscard]] bool has_released_failed_kernels() const {
    return kernel_gave_up() && std::atomic_ref(page().kernels_may_end).load() != 0;
  }
  // Whether the group has been aborted, or is about to be because a CUDA call has given up.
  [[nodiscard]] bool has_failed() const { return is_aborted() || kernel_gave_up(); }
  [[nodiscard]] bool has_left() const { return has_left_; }
  // See Network::last_slow_progress().
  [[nodiscard]] Clock::time_point last_slow_progress() const {
    return network_ != nullptr ? network_->last_slow_progress() : Clock::time_point::min();
  }
  // If has_failed(), waits for the group's report and throws it as a Fault.
  void throw_if_failed() {
    if (has_failed()) throw Fault(await_report().text);
  }
  // Waits until the group is aborted, and returns its report. The group must have failed, or a
  // fault must have been raised; otherwise this never returns.
  Report await_report();

  // Aborts the group with `text` as its report. If it has already failed, the earlier report
  // stands.
  void report_fault(const std::string& text) { publish({text}); }
  // Aborts the group for an exception on this rank. A Fault's text stands as it is; any other is
  // blamed on this rank, by name.
  void report_fault(const std::exception& error);
  // Each calls report_fault(), and throws the group's report as a Fault.
  [[noreturn]] void fail(const std::string& text);
  [[noreturn]] void fail(const std::exception& error);
  // Queries all ranks about `error`, which can take a second, and throws the group's report as a
  // Fault. `timeout` is the call's own, if it has one.
  [[noreturn]] void fail(const ErrorRecord& error, std::optional<Duration> timeout = std::nullopt);

  // Aborts the group on purpose. Unlike after a fault, this rank neither logs the report nor calls
  // HealthHooks::on_cuda_fault.
  void abort(const Report& report);
  // Aborts the group on purpose, with a report that this rank was interrupted by Ctrl-C.
  void abort_for_interrupt();
  // Notes that this rank only waits for its last calls before it leaves. From now on, a CUDA
  // message that nothing waits for is no fault, even if its peer has left.
  void begin_leaving();
  // Tells the peers that this leaving rank will take no more CUDA messages.
  void stop_receiving();
  // Whether `peer` has ended, or has called stop_receiving().
  [[nodiscard]] bool has_stopped_receiving(int peer) const;
  // Ends this rank's use of the group, so that its later calls fail. Peers fail only if they still
  // need this rank. Remote peers learn of it when the network is closed with goodbye(). Returns
  // false if another call has done this, or is doing it.
  bool leave();
  // The argument for Network::close(): this rank's last call, which remote peers need to know.
  [[nodiscard]] std::string goodbye() const { return to_bytes(pages_.own().last_call()); }
  // Takes a control message that `peer` has sent over the network.
  void receive_control(int peer, std::string_view message);

  // Whether `peer` has ended and no more data can come from it. For kAnyRank, whether all peers
  // have.
  [[nodiscard]] bool is_gone(int peer) const;

 private:
  [[nodiscard]] bool is_aborted() const { return std::atomic_ref(page().aborted_by).load() != 0; }

  bool check() override;
  // The history's signature for the call with this identity, which has the whole call's size; the
  // GPU knows only a part's. The size is Signature::kSizedByPart if the history lacks the call.
  [[nodiscard]] Signature summary_of(uint64_t identity);
  // Starts the query that leads to a report on `error`, or reports at once if it needs none.
  void raise(const ErrorRecord& error, std::optional<Duration> timeout = std::nullopt);
  // How long the process has been running without any slow link moving.
  [[nodiscard]] Duration time_that_counts() const;
  void check_kernels();
  void check_stream();
  void check_interrupt();
  void let_failed_kernels_end(const Report& report);
  // Aborts the group with `report`, unless it is aborted already. Without `to_peers`, aborts only
  // this rank.
  void publish(const Report& report, bool to_peers = true);
  // Returns the report of the aborted group. The first call also forwards it to other hosts and
  // logs it, unless this rank has left.
  Report final_report();

  const GroupInfo& group_;
  const Network* network_;  // Null if the group uses none.
  HealthHooks hooks_;
  Wakers wakers_;
  std::thread::id creator_ = std::this_thread::get_id();
  bool keeps_history_;
  HostPages pages_;
  ControlMessages control_;
  FaultDetector detector_;
  StreamWatch stream_watch_;
  std::mutex reporting_;
  std::optional<Report> report_;
  std::atomic<bool> is_deliberate_ = false;  // This rank has called abort() or leave().
  std::atomic<bool> has_left_ = false;
  InterruptWatch interrupt_;
  std::atomic<Duration> base_timeout_ = Duration::zero();
  mutable std::mutex own_timeouts_mutex_;
  std::deque<std::pair<uint64_t, Duration>> own_timeouts_;  // Of the latest calls that had one.
  // Only the watchdog's thread uses these.
  Clock::time_point checked_at_ = Clock::now();
  Clock::time_point resumed_at_;  // When the process last went on after having been stopped.
  std::optional<Duration> expired_timeout_;  // While kernels may time out.
  bool was_stalled_ = false;
  bool has_announced_failure_ = false;
};

}  // namespace mycoll
