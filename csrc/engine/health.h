#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "base/clock.h"
#include "base/status_page.h"
#include "engine/progress_thread.h"
#include "net/neighbours.h"
#include "net/shared_memory.h"

namespace mycoll {

// Whether a group still works, and if not, why. The first rank to notice a fault writes a report
// and aborts every rank, so that all of them raise the same one: those of its host through their
// status pages, and the others by word of mouth. Thread-safe.
class Health {
 public:
  // Called, from any thread, if a kernel gives up for another reason than this rank's own abort.
  // The host has run ahead by then, so later kernels are about to use a wrong result.
  using CudaFaultHandler = std::function<void(const std::string& report)>;

  // Exchanges status pages and doorbells with the ranks of this host.
  Health(Neighbours& neighbours, ProgressThread& progress, Duration timeout,
         CudaFaultHandler on_cuda_fault);
  ~Health();
  Health(const Health&) = delete;
  Health& operator=(const Health&) = delete;

  [[nodiscard]] const Roster& roster() const { return neighbours_.roster(); }
  [[nodiscard]] StatusPage& page() const { return *page_; }
  [[nodiscard]] Doorbell& doorbell_of(int rank) const {
    return members_.at(rank).bell.as<Doorbell>();
  }

  [[nodiscard]] Duration timeout() const;
  void set_timeout(Duration timeout);
  [[nodiscard]] Patience patience();

  [[nodiscard]] bool kernel_gave_up() const {
    return std::atomic_ref(page().cuda_incident.trouble).load() != Trouble::kNone;
  }
  [[nodiscard]] bool has_failed() const {
    return std::atomic_ref(page().aborted_by).load() != 0 || kernel_gave_up();
  }
  void throw_if_failed() {
    if (has_failed()) throw Fault(report());
  }

  // Aborts the group. If it had already failed, the earlier report stands.
  void report_fault(const std::string& report) { publish(report, true); }
  // The same, and throws the report that stands.
  [[noreturn]] void fail(const std::string& report);
  [[noreturn]] void fail(const Incident& incident) { fail(explain(incident)); }

  // Aborts the group on purpose.
  void abort(const std::string& report);
  // Ends this rank's use of the group. Peers mind only if they still wait for it.
  void leave();

  // For kAnyRank, whether all peers are.
  [[nodiscard]] bool is_gone(int peer) const;

  // Ranks that disagree on a collective may share no link, and so never see each other's headers.
  // A stalled rank therefore shows its call, and compares it with those that others show.
  void compare_stalled_cpu_call(uint64_t identity);

  // Turns a kernel's incident into a report, tells a stalled kernel which peers are gone, and
  // passes on a report from this host to the others. To be called regularly. Returns whether a
  // kernel is stalled.
  bool look_around();

 private:
  struct Member {
    Mapping status;
    Mapping bell;
  };

  [[nodiscard]] StatusPage& page_of(int rank) const {
    return members_.at(rank).status.as<StatusPage>();
  }
  // Such as "exited". Empty if the peer is still with us.
  [[nodiscard]] std::string fate_of(int peer) const;
  [[nodiscard]] std::string explain(const Incident& incident) const;
  void compare_stalled_calls(Topic links);
  void publish(const std::string& report, bool to_peers);
  std::string report();

  Neighbours& neighbours_;
  CudaFaultHandler on_cuda_fault_;
  std::map<int, Member> members_;  // The ranks of this host.
  StatusPage* page_ = nullptr;
  std::mutex publishing_;
  std::atomic<bool> is_deliberate_ = false;
  std::atomic<bool> has_left_ = false;
  std::atomic<bool> handled_cuda_fault_ = false;
};

}  // namespace mycoll
