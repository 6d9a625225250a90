// Access to rdma-core, which is loaded on first use so that one build runs with or without it.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <memory>
#include <string_view>

#include "base/clock.h"
#include "base/log.h"

namespace mycoll {

// The functions that libibverbs must have. Posting and polling are not listed: those are inline
// functions that go straight to the device's driver.
#define MYCOLL_VERBS_FUNCTIONS(X) \
  X(ibv_ack_async_event)          \
  X(ibv_alloc_pd)                 \
  X(ibv_close_device)             \
  X(ibv_create_cq)                \
  X(ibv_create_qp)                \
  X(ibv_dealloc_pd)               \
  X(ibv_dereg_mr)                 \
  X(ibv_destroy_cq)               \
  X(ibv_destroy_qp)               \
  X(ibv_event_type_str)           \
  X(ibv_fork_init)                \
  X(ibv_free_device_list)         \
  X(ibv_get_async_event)          \
  X(ibv_get_device_list)          \
  X(ibv_modify_qp)                \
  X(ibv_open_device)              \
  X(ibv_query_device)             \
  X(ibv_query_gid)                \
  X(ibv_query_port)               \
  X(ibv_reg_mr)                   \
  X(ibv_wc_status_str)

// Functions that older versions of libibverbs lack. Their pointers are then null.
#define MYCOLL_OPTIONAL_VERBS_FUNCTIONS(X) \
  X(_ibv_query_gid_ex)                     \
  X(ibv_query_ece)                         \
  X(ibv_reg_dmabuf_mr)                     \
  X(ibv_reg_mr_iova2)                      \
  X(ibv_set_ece)

// verbs.h defines ibv_query_port and ibv_reg_mr as macros for inline functions that need linking.
#undef ibv_query_port
#undef ibv_reg_mr

struct Verbs {
#define MYCOLL_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  MYCOLL_VERBS_FUNCTIONS(MYCOLL_DECLARE)
  MYCOLL_OPTIONAL_VERBS_FUNCTIONS(MYCOLL_DECLARE)
#undef MYCOLL_DECLARE
};

// The entry points of libibverbs, loaded on first use. Throws an Error if it is missing or too old.
const Verbs& verbs();

// Throws an Error that names `call`, unless `result` is zero. `result` is an error number, or
// negative if errno holds that.
void check_verbs(int result, std::string_view call);
// Throws an Error for errno that names `call`, and `ulimit -l` where that is a likely cause.
[[noreturn]] void throw_verbs_errno(std::string_view call);

template <auto kRelease>
struct VerbsReleaser {
  void operator()(auto* handle) const { (verbs().*kRelease)(handle); }
};

// Returns `handle`, the result of `call`. Throws an Error for errno if it is null.
template <class Handle>
Handle* checked(Handle* handle, std::string_view call) {
  if (handle == nullptr) throw_verbs_errno(call);
  return handle;
}

using Registration = std::unique_ptr<ibv_mr, VerbsReleaser<&Verbs::ibv_dereg_mr>>;

// An open RDMA device with its protection domain.
struct Adapter {
  explicit Adapter(ibv_device* device);

  [[nodiscard]] ibv_port_attr query_port(uint8_t number) const;
  // Takes the device's asynchronous events, and warns of those that mean trouble. Cheap to call
  // often, since it asks the kernel only ten times a second. Thread-safe.
  void read_events(const Log& log);

  std::unique_ptr<ibv_context, VerbsReleaser<&Verbs::ibv_close_device>> context;
  std::unique_ptr<ibv_pd, VerbsReleaser<&Verbs::ibv_dealloc_pd>> domain;
  ibv_device_attr limits{};
  std::atomic<bool> has_failed = false;               // Set once an event has said so.
  std::array<std::atomic<bool>, 256> is_port_down{};  // By number, as the latest event has said.

 private:
  std::atomic<Clock::time_point> next_read_;
};

}  // namespace mycoll
