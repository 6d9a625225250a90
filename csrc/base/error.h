#pragma once

#include <cerrno>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace mycoll {

template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::ostringstream text;
  (text << ... << pieces);
  return text.str();
}

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The caller asked for something impossible. Nothing was sent and the group stays usable.
class UsageError : public Error {
 public:
  using Error::Error;
};

// The group is broken, and every later call on it fails with the same report.
class Fault : public Error {
 public:
  using Error::Error;
};

// An exception's text, in words that a user understands.
inline std::string cause_in(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
}

// Throws a UsageError, with the pieces of `complaint` as its text, unless `condition` holds.
template <class... Pieces>
void require(bool condition, const Pieces&... complaint) {
  if (!condition) throw UsageError(concat(complaint...));
}

[[noreturn]] inline void throw_errno(std::string_view call) {
  const std::error_code code(errno, std::generic_category());
  throw Error(concat(call, " failed: ", code.message(),
                     code.value() == EMFILE ? "; raise `ulimit -n`" : ""));
}

}  // namespace mycoll
