#include "base/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

// NCCL goes by the user database, not by $HOME.
std::string home_folder() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

// The Levenshtein distance.
size_t edits_between(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t end = 1; end < row.size(); ++end) {
      const size_t replaced = diagonal + (letter == to[end - 1] ? 0 : 1);
      diagonal = std::exchange(row[end], std::min({replaced, row[end] + 1, row[end - 1] + 1}));
    }
  }
  return row.back();
}

std::string stem_of(const std::string& name) {
  return in_lower_case(name.substr(name.find('_') + 1));
}

}  // namespace

std::string Variable::text() const { return without_spaces(value); }

std::string Variable::keyword() const { return in_lower_case(text()); }

std::string Variable::source() const {
  return concat(name, '=', trimmed(value), file.empty() ? "" : " in ", file);
}

std::vector<std::string> Environment::nccl_files() {
  const char* named = std::getenv("NCCL_CONF_FILE");
  return {named != nullptr && *named != '\0' ? named : home_folder() + "/.nccl.conf",
          "/etc/nccl.conf"};
}

Environment::Environment(const std::vector<std::string>& files) {
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.size() < text.size()) {
      variables_.try_emplace(name, name, std::string(text.substr(name.size() + 1)), "");
    }
  }
  for (const std::string& path : files) read_file(path);
}

void Environment::read_file(const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    const std::string name = line.substr(0, line.find('='));
    if (trimmed(line).starts_with('#') || name.find("NCCL_") == std::string::npos) continue;
    if (name == without_spaces(name) && name.size() < line.size()) {
      if (!name.starts_with("NCCL_")) continue;
      variables_.try_emplace(name, name, line.substr(name.size() + 1), path);
    } else {
      ignore(concat('\'', trimmed(line), "' in ", path),
             "as for NCCL, a line must have the form NAME=value, without spaces or `export`");
    }
  }
}

Variable Environment::find(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) known_names_.emplace(name);
  for (const std::string_view name : names) {
    const auto found = variables_.find(name);
    if (found != variables_.end() && !found->second.text().empty()) return found->second;
  }
  return {};
}

void Environment::ignore(std::string_view source, std::string_view reason) {
  warnings_.push_back(concat("ignoring ", source, ": ", reason));
}

void Environment::ignore_unknown_names() {
  for (const auto& [name, variable] : variables_) {
    if (!in_lower_case(name).starts_with("mycoll_") || known_names_.contains(name)) continue;
    const std::string closest = closest_to(name);
    ignore(name, concat("there is no such setting", closest.empty() ? "" : "; did you mean ",
                        closest, closest.empty() ? "" : "?"));
  }
}

// Prefixes do not count, so that MYCOLL_IB_TC leads to NCCL_IB_TC. Of two equally close names, ours
// comes first in the alphabet.
std::string Environment::closest_to(const std::string& name) const {
  const std::string typed = stem_of(name);
  std::string closest;
  size_t fewest = typed.size() / 3 + 2;
  for (const std::string& known : known_names_) {
    if (known.starts_with('_')) continue;  // Private to mycoll.
    const std::string wanted = stem_of(known);
    // A name that is spelt out or cut short, as ALGORITHM for ALGO, is as close as a slip.
    const bool is_stem =
        typed.size() > 2 && (typed.starts_with(wanted) || wanted.starts_with(typed));
    const size_t edits = std::min<size_t>(edits_between(typed, wanted), is_stem ? 1 : SIZE_MAX);
    if (edits < fewest) {
      fewest = edits;
      closest = known;
    }
  }
  return closest;
}

}  // namespace mycoll
