#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "base/interrupt.h"
#include "watch/fault_detector.h"
#include "watch/health_hooks.h"
#include "watch/stream_watch.h"
#include "watch/watchdog.h"

namespace mycoll {

// Whether a group still works, and if not, why. A rank that notices a fault has the roll called.
// The first to have the answers writes a report and aborts every rank, so that all of them raise
// the same one: those of its host through their pages, and the others by word of mouth.
// Thread-safe.
class Health final : Watchdog::Client {
 public:
  // How Health wakes the engine's sleeping threads, of which it knows nothing. Neither may block.
  struct Wakers {
    // `rank`, which is on this host, has just been marked as aborted.
    std::function<void(int rank)> on_abort;
    // One of our kernels has been waiting for a peer for milliseconds.
    std::function<void()> on_kernel_stall;
  };

  // Returns when the ranks of this host have exchanged their status pages. `network` is null if the
  // group does not use one.
  Health(const GroupInfo& group, LocalPeers& local_peers, Network* network, Duration timeout,
         HealthHooks hooks, Wakers wakers);
  ~Health() override;
  Health(const Health&) = delete;
  Health& operator=(const Health&) = delete;

  [[nodiscard]] const GroupRanks& members() const { return group_.members; }
  [[nodiscard]] StatusPage& page() const { return pages_.own().status; }
  [[nodiscard]] StatusPage& page_of(int local_peer) const { return pages_.of(local_peer)->status; }
  [[nodiscard]] FaultDetector& detector() { return detector_; }

  // The thread that made the group. While another waits, such as a checkpoint's, calls may go on.
  [[nodiscard]] bool is_creating_thread() const { return std::this_thread::get_id() == creator_; }

  [[nodiscard]] Duration timeout() const;
  void set_timeout(Duration timeout);
  // For connecting.
  [[nodiscard]] WaitPolicy wait_policy(const AwaitedCall& awaited);

  // Both enter a call that is beginning into the history. One that needs a rank which has ended
  // fails the group: a CPU call at once, and a CUDA call as it would on the GPU.
  [[nodiscard]] std::optional<History::Ticket> begin_cpu_call(const Signature& summary,
                                                              uint64_t bytes);
  void begin_cuda_call(const Signature& summary, uint64_t bytes);

  [[nodiscard]] bool kernel_gave_up() const {
    return std::atomic_ref(page().cuda_error.kind).load() != ErrorKind::kNone ||
           stream_watch_.has_given_up();
  }
  [[nodiscard]] bool has_failed() const { return is_aborted() || kernel_gave_up(); }
  void throw_if_failed() {
    if (has_failed()) throw Fault(await_report().text);
  }
  // The group must have failed, or be about to.
  Report await_report();

  // Aborts the group. If it had already failed, the earlier report stands.
  void report_fault(const std::string& text) { publish({text}); }
  // The same, and throws the report that stands.
  [[noreturn]] void fail(const std::string& text);
  // The same, after the roll call, which can take a second.
  [[noreturn]] void fail(const ErrorRecord& error);

  // Both abort the group on purpose.
  void abort(const Report& report);
  void abort_for_interrupt();
  // Ends this rank's use of the group. Peers mind only if they still need it.
  void leave();
  // What remote peers must be told when this rank closes its network: its last call.
  [[nodiscard]] std::string goodbye() const { return to_bytes(pages_.own().last_call()); }
  // Takes a control message that `peer` has sent over the network.
  void receive_control(int peer, std::string_view message);

  // For kAnyRank, whether all peers are.
  [[nodiscard]] bool is_gone(int peer) const;

 private:
  [[nodiscard]] bool is_aborted() const { return std::atomic_ref(page().aborted_by).load() != 0; }

  bool check() override;
  // With the size that all ranks know, whereas the GPU knows only that of a part.
  [[nodiscard]] Signature summary_of(uint64_t identity);
  void check_kernels();
  void check_stream();
  void check_interrupt();
  void let_failed_kernels_end(const Report& report);
  void publish(const Report& report, bool to_peers = true);
  // Passes it on to other hosts and prints it, if that is still to be done.
  Report final_report();

  const GroupInfo& group_;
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
  std::atomic<bool> is_deliberate_ = false;
  std::atomic<bool> has_left_ = false;
  InterruptWatch interrupt_;
  bool was_stalled_ = false;  // The watchdog's own.
};

}  // namespace mycoll
