#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mycoll {

// Selects network interfaces or RDMA ports by a comma-separated list of prefixes of their names.
// A leading `^` excludes the listed ones, and `=` after that asks for whole names. An RDMA entry
// may end in `:port`. The default filter accepts everything.
class NameFilter {
 public:
  NameFilter() = default;
  // Parses a filter, or returns empty if `text` is malformed. `source` describes the setting that
  // it comes from. `has_ports` allows the `:port` suffix.
  static std::optional<NameFilter> parse(std::string source, std::string_view text, bool has_ports);
  // Rewrites a filter that was written for NCCL, which accepts any text, into one for parse().
  static std::string from_nccl(std::string_view text, bool has_ports);

  [[nodiscard]] bool is_set() const { return !entries_.empty(); }
  [[nodiscard]] bool accepts(std::string_view name, int port = 0) const;
  // The setting that the filter came from, for messages: for example "MYCOLL_IB_HCA=^mlx5_2".
  [[nodiscard]] const std::string& source() const { return source_; }

 private:
  struct Entry {
    std::string name;
    std::optional<int> port;
  };

  std::vector<Entry> entries_;
  bool excludes_ = false;
  bool is_exact_ = false;
  std::string source_;
};

}  // namespace mycoll
