#include "base/interrupt.h"

#include <atomic>

namespace mycoll {
namespace {

constinit std::atomic<Clock::time_point> latest_interrupt = Clock::time_point::min();
static_assert(decltype(latest_interrupt)::is_always_lock_free);

}  // namespace

void record_interrupt() { latest_interrupt = Clock::now(); }

Clock::time_point last_interrupt() { return latest_interrupt; }

}  // namespace mycoll
