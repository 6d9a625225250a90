#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/status_page.h"
#include "net/doorbell.h"
#include "net/neighbours.h"
#include "net/shared_memory.h"

namespace mycoll {

// Whether a group still works, and if not, why. The first rank to notice a fault writes a report
// and aborts every rank, so that all of them raise the same one. Thread-safe.
class Health {
 public:
  // Called, from any thread, if a kernel gives up for another reason than this rank's own abort.
  // The host has run ahead by then, so later kernels are about to use a wrong result.
  using CudaFaultHandler = std::function<void(const std::string& report)>;

  // Exchanges status pages and doorbells with every peer.
  Health(Neighbours& neighbours, const Fd& doorbell, Duration timeout,
         CudaFaultHandler on_cuda_fault);

  [[nodiscard]] const Roster& roster() const { return neighbours_.roster(); }
  [[nodiscard]] StatusPage& page() const { return page_of(roster().rank); }
  [[nodiscard]] Doorbell& doorbell_of(int rank) const { return members_[rank].bell.as<Doorbell>(); }

  [[nodiscard]] Duration timeout() const;
  void set_timeout(Duration timeout);
  [[nodiscard]] Patience patience();

  [[nodiscard]] bool kernel_gave_up() const {
    return std::atomic_ref(page().cuda_incident.trouble).load() != Trouble::kNone;
  }
  void throw_if_failed() {
    if (std::atomic_ref(page().aborted_by).load() != 0 || kernel_gave_up()) throw Fault(report());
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

  // Serves this rank's kernels: turns an incident into a report, and tells a stalled kernel which
  // peers are gone. To be called regularly.
  void watch_kernels();

 private:
  struct Member {
    Mapping status;
    Mapping bell;
  };

  [[nodiscard]] StatusPage& page_of(int rank) const {
    return members_[rank].status.as<StatusPage>();
  }
  [[nodiscard]] std::string explain(const Incident& incident) const;
  void compare_stalled_calls(uint64_t StatusPage::* shown);
  void publish(const std::string& report, bool to_peers);
  std::string report();

  Neighbours& neighbours_;
  CudaFaultHandler on_cuda_fault_;
  std::vector<Member> members_;
  std::mutex publishing_;
  std::atomic<bool> is_deliberate_ = false;
  std::atomic<bool> handled_cuda_fault_ = false;
};

}  // namespace mycoll
