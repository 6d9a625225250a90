// Turns exceptions into NCCL's results.
#pragma once

#include <exception>
#include <string>
#include <type_traits>

#include "nccl/abi.h"

namespace mycoll::nccl {

// An error whose type would not give the right Result. A UsageError gives kInvalidArgument, a Fault
// kRemoteError, and any other Error kSystemError.
class Refusal : public Error {
 public:
  Refusal(Result result, const std::string& text) : Error(text), result_(result) {}

  [[nodiscard]] Result result() const { return result_; }

 private:
  Result result_;
};

// Throws the Refusal for something that NCCL offers and mycoll does not, and warns of it once.
[[noreturn]] void refuse_unsupported(const std::string& what);

// The result for `error`, whose text becomes last_error().
Result record_error(const std::exception_ptr& error) noexcept;
// The text of the process's latest error. Valid until this thread asks again.
const char* last_error();

// Runs the body of an exported function, which may return a Result or nothing.
template <class Body>
Result guarded(const Body& body) noexcept try {
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return Result::kSuccess;
  } else {
    return body();
  }
} catch (...) {
  return record_error(std::current_exception());
}

// What an output argument points to. Throws a UsageError if it is null.
template <class T>
T& pointee(T* argument) {
  require(argument != nullptr, "an argument is a null pointer");
  return *argument;
}

}  // namespace mycoll::nccl
