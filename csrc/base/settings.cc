#include "base/settings.h"

#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "base/error.h"

namespace mycoll {
namespace {

// A variable's value in lower case and without spaces; empty if it is unset.
std::string keyword_from(const char* variable) {
  const char* value = std::getenv(variable);
  std::string keyword;
  for (const unsigned char letter : std::string_view(value != nullptr ? value : "")) {
    if (std::isspace(letter) == 0) keyword += static_cast<char>(std::tolower(letter));
  }
  return keyword;
}

[[noreturn]] void reject(const char* variable, std::string_view accepted) {
  const char* value = std::getenv(variable);
  throw UsageError(
      concat(variable, " is '", value != nullptr ? value : "", "', but must be ", accepted));
}

std::optional<Algorithm> read_algorithm(const char* variable) {
  std::string keyword = keyword_from(variable);
  std::erase_if(keyword, [](char letter) { return letter == '-' || letter == '_'; });
  if (keyword.empty() || keyword == "auto") return std::nullopt;
  for (const Algorithm algorithm : kAlgorithms) {
    if (keyword == name_of(algorithm)) return algorithm;
  }
  reject(variable, "one of auto, oneshot, twoshot, ring");
}

int read_count(const char* variable, int fallback, int limit) {
  const std::string digits = keyword_from(variable);
  if (digits.empty()) return fallback;
  int count = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, count).ptr != end || count < 1 || count > limit) {
    reject(variable, concat("a whole number from 1 to ", limit));
  }
  return count;
}

AllowedTransports read_transports(const char* variable) {
  const std::string list = keyword_from(variable);
  if (list.empty()) return {};
  AllowedTransports allowed{.p2p = false, .shm = false};
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == "p2p") {
      allowed.p2p = true;
    } else if (name == "shm") {
      allowed.shm = true;
    } else if (name != "ib" && name != "tcp" && !name.empty()) {
      reject(variable, "a comma-separated list out of p2p, shm, ib, tcp");
    }
  }
  if (!allowed.p2p && !allowed.shm) {
    reject(variable, "a list that includes p2p or shm: this version has no ib or tcp transport");
  }
  return allowed;
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  settings.algorithm = read_algorithm("MYCOLL_ALGO");
  settings.max_ctas = read_count("MYCOLL_MAX_CTAS", settings.max_ctas, kMaxCtasLimit);
  settings.transports = read_transports("MYCOLL_TRANSPORTS");
  return settings;
}

std::string Settings::summary() const {
  std::string text =
      concat("MYCOLL_ALGO=", algorithm ? name_of(*algorithm) : "auto",
             " MYCOLL_MAX_CTAS=", max_ctas, " MYCOLL_TRANSPORTS=", transports.p2p ? "p2p" : "",
             transports.p2p && transports.shm ? "," : "", transports.shm ? "shm" : "", " tuning=");
  using Values = std::array<uint32_t, sizeof(Tuning) / sizeof(uint32_t)>;
  for (const uint32_t value : std::bit_cast<Values>(tuning)) text += concat(value, ';');
  return text;
}

}  // namespace mycoll
