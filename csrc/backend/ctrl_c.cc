#include "backend/ctrl_c.h"

#include <pybind11/pybind11.h>

#include <atomic>
#include <csignal>

#include "backend/work/callback_pool.h"
#include "base/interrupt.h"

namespace mycoll::backend {
namespace {

std::atomic<void (*)(int)> pythons_handler = nullptr;

void on_sigint(int number) {
  record_interrupt();
  pythons_handler.load()(number);
}

// The present SIGINT action, if on_sigint may be put in front of it. Empty unless its handler is a
// plain function and, once a hook has been installed, the handler of Python's that it replaced.
std::optional<struct sigaction> hookable_action() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const auto handler = action.sa_handler;
  const bool is_plain =
      (action.sa_flags & SA_SIGINFO) == 0 && handler != SIG_DFL && handler != SIG_IGN;
  // Another library's handler may chain to ours, and hooking it would make the two call each other
  // for ever.
  const bool is_pythons = pythons_handler == nullptr || handler == pythons_handler;
  return is_plain && is_pythons ? std::optional(action) : std::nullopt;
}

}  // namespace

void hook_ctrl_c() {
  // Uses the C module `_signal`. The `signal` wrapper runs Python code, which could let another
  // thread set a handler between the check and the sigaction.
  const auto signals = pybind11::module_::import("_signal");
  if (!signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"))) return;
  std::optional<struct sigaction> action = hookable_action();
  if (!action) return;
  pythons_handler = std::exchange(action->sa_handler, on_sigint);
  sigaction(SIGINT, &*action, nullptr);
}

void renew_ctrl_c_hook() {
  static std::atomic<bool> is_asked = false;
  if (!hookable_action() || is_asked.exchange(true)) return;
  CallbackPool::instance().post([] {
    const pybind11::gil_scoped_acquire gil;
    hook_ctrl_c();
    is_asked = false;
  });
}

}  // namespace mycoll::backend
