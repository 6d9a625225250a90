#include "base/name_filter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {

std::optional<NameFilter> NameFilter::parse(std::string source, std::string_view text,
                                            bool has_ports) {
  const std::string compact = without_spaces(text);
  std::string_view list = compact;
  const auto take = [&](char mark) {
    const bool is_there = list.starts_with(mark);
    if (is_there) list.remove_prefix(1);
    return is_there;
  };

  NameFilter filter;
  filter.source_ = std::move(source);
  filter.excludes_ = take('^');
  filter.is_exact_ = take('=');
  for (const std::string_view item : split(list, ',')) {
    if (item.empty()) continue;
    // An interface's own name may have a colon.
    const size_t colon = has_ports ? item.find(':') : std::string_view::npos;
    Entry entry{std::string(item.substr(0, colon)), std::nullopt};
    if (colon != std::string_view::npos) {
      entry.port = parse_number<uint8_t>(item.substr(colon + 1));
      if (!entry.port) return std::nullopt;
    }
    if (entry.name.empty() || entry.name.find_first_of("^=") != std::string::npos) {
      return std::nullopt;
    }
    filter.entries_.push_back(entry);
  }
  return filter.is_set() ? std::optional(filter) : std::nullopt;
}

std::string NameFilter::from_nccl(std::string_view text, bool has_ports) {
  const std::string compact = without_spaces(text);
  const size_t excludes = compact.starts_with('^') ? 1 : 0;
  const std::string marks = compact.substr(0, excludes + (compact[excludes] == '=' ? 1 : 0));
  std::string list;
  for (std::string_view item : split(std::string_view(compact).substr(marks.size()), ',')) {
    // People repeat the marks on each name. A name that has other marks matches nothing in NCCL.
    item.remove_prefix(std::min(item.find_first_not_of(marks), item.size()));
    const std::vector<std::string_view> fields = split(item, ':');  // name:port:rail:plane
    if (fields[0].empty() || fields[0].find_first_of("^=") != std::string_view::npos) continue;
    const bool has_port = has_ports && fields.size() > 1 && parse_number<uint8_t>(fields[1]);
    append_item(list, has_port ? concat(fields[0], ':', fields[1]) : fields[0], ",");
  }
  return marks + list;
}

bool NameFilter::accepts(std::string_view name, int port) const {
  const bool is_listed = std::ranges::any_of(entries_, [&](const Entry& entry) {
    return (is_exact_ ? name == entry.name : name.starts_with(entry.name)) &&
           entry.port.value_or(port) == port;
  });
  return !is_set() || is_listed != excludes_;
}

}  // namespace mycoll
