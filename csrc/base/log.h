#pragma once

#include <cstdint>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "base/error.h"
#include "base/per_process.h"

namespace mycoll {

// Prints a line to stderr in one write, so that the lines of ranks sharing a terminal do not
// interleave.
template <class... Pieces>
void log_line(const Pieces&... pieces) {
  const std::string line = concat("mycoll: ", pieces..., '\n');
  std::fputs(line.c_str(), stderr);
}

// Prints the messages that the level set by MYCOLL_DEBUG allows.
struct Log {
  enum Level : uint8_t { kNone, kWarn, kInfo };

  template <class... Pieces>
  void info(const Pieces&... pieces) const {
    if (level >= kInfo) log_line(pieces...);
  }

  // Prints "effect (cause)", but only once per process for each cause, since most causes hit all of
  // a process's connections alike.
  template <class... Pieces>
  void warn(const std::string& cause, const Pieces&... effect) const {
    if (level >= kWarn && is_new(cause)) log_line(effect..., " (", cause, ')');
  }

  // Prints `text`, but only once per process.
  void warn(const std::string& text) const {
    if (level >= kWarn && is_new(text)) log_line(text);
  }

  // For an event that is news each time that it happens.
  template <class... Pieces>
  void warn_each_time(const Pieces&... pieces) const {
    if (level >= kWarn) log_line(pieces...);
  }

  Level level = kWarn;

 private:
  static bool is_new(const std::string& cause) {
    struct Mentioned {
      std::mutex mutex;
      std::set<std::string> causes;
    };
    auto& mentioned = per_process<Mentioned>();
    const std::scoped_lock lock(mentioned.mutex);
    return mentioned.causes.insert(cause).second;
  }
};

}  // namespace mycoll
