#pragma once

#include <c10/util/Exception.h>

#include <exception>

#include "base/error.h"

namespace mycoll::backend {

// Runs `action`, turning the engine's exceptions into those that Python programs expect.
template <class Action>
auto with_torch_errors(const Action& action) {
  try {
    return action();
  } catch (const UsageError& error) {
    C10_THROW_ERROR(ValueError, concat("mycoll: ", error.what()));
  } catch (const Error& error) {
    C10_THROW_ERROR(DistBackendError, concat("mycoll: ", error.what()));
  }
}

// Runs `action`, and returns its exception as with_torch_errors() converts it. Null if it succeeds.
template <class Action>
std::exception_ptr torch_error_from(const Action& action) {
  try {
    with_torch_errors(action);
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace mycoll::backend
