#include "nccl/errors.h"

#include <array>
#include <mutex>

#include "base/per_process.h"
#include "base/settings.h"

namespace mycoll::nccl {
namespace {

struct LastError {
  std::mutex mutex;
  std::string text;
};

Result remember(Result result, const std::exception& error) {
  auto& last = per_process<LastError>();
  const std::scoped_lock lock(last.mutex);
  last.text = "mycoll: " + cause_in(error);
  return result;
}

}  // namespace

void refuse_unsupported(const std::string& what) {
  const std::string text = what + " is not supported";
  Settings::from_environment(/*is_for_nccl=*/true).log.warn(text);
  throw Refusal(Result::kInvalidUsage, text);
}

Result record_error(const std::exception_ptr& error) noexcept try {
  try {
    std::rethrow_exception(error);
  } catch (const Refusal& refusal) {
    return remember(refusal.result(), refusal);
  } catch (const UsageError& refusal) {
    return remember(Result::kInvalidArgument, refusal);
  } catch (const Fault& fault) {
    return remember(Result::kRemoteError, fault);
  } catch (const std::exception& other) {
    return remember(Result::kSystemError, other);
  }
} catch (...) {
  return Result::kInternalError;
}

const char* last_error() {
  thread_local std::string copy;
  auto& last = per_process<LastError>();
  const std::scoped_lock lock(last.mutex);
  copy = last.text;
  return copy.c_str();
}

MYCOLL_EXPORT(const char*, GetLastError, Handle /*comm*/) { return last_error(); }

MYCOLL_EXPORT(const char*, GetErrorString, Result result) {
  static constexpr std::array kTexts{
      "no error",
      "unhandled cuda error (see ncclGetLastError)",
      "unhandled system error (see ncclGetLastError)",
      "internal error in mycoll",
      "invalid argument (see ncclGetLastError)",
      "invalid usage (see ncclGetLastError)",
      "the communicator has failed (ncclGetLastError names the rank)",
      "operation in progress",
      "timeout"};
  const auto index = static_cast<size_t>(result);
  return index < kTexts.size() ? kTexts[index] : "unknown result code";
}

}  // namespace mycoll::nccl
