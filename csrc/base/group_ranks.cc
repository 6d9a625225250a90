#include "base/group_ranks.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>

#include "base/text.h"

namespace mycoll {
namespace {

std::string in_runs(const std::vector<int>& numbers) {
  constexpr int kMostRuns = 16;
  std::string text;
  size_t first = 0;
  for (int runs = 0; first < numbers.size() && runs < kMostRuns; ++runs) {
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    append_item(text, concat(numbers[first]), ", ");
    if (last > first) text += concat('-', numbers[last]);
    first = last + 1;
  }
  return first < numbers.size() ? concat(text, " and ", numbers.size() - first, " more") : text;
}

}  // namespace

Process Process::current() {
  std::array<char, HOST_NAME_MAX + 1> buffer{};
  gethostname(buffer.data(), HOST_NAME_MAX);
  std::string host = buffer.data();
  // The name is sent to peers as one space-delimited word, and is printed on their terminals.
  std::ranges::replace_if(host, [](unsigned char letter) { return !std::isgraph(letter); }, '?');
  return {host.empty() ? "?" : host, getpid()};
}

std::string GroupRanks::name(int member) const {
  return member == kAnyRank ? "any rank" : names({member});
}

std::string GroupRanks::names(const std::vector<int>& listed) const {
  const char* const noun = listed.size() == 1 ? "rank " : "ranks ";
  std::vector<int> globals = listed;
  for (int& member : globals) member = global_rank_of(member);
  if (globals == listed) return noun + in_runs(listed);
  return concat(noun, in_runs(listed), " (global ", noun, in_runs(globals), ')');
}

std::vector<int> GroupRanks::peers() const {
  std::vector<int> others;
  for (int member = 0; member < ranks; ++member) {
    if (member != rank) others.push_back(member);
  }
  return others;
}

}  // namespace mycoll
