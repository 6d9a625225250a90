#pragma once

#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace mycoll {

// A setting as the user wrote it.
struct Variable {
  std::string name;  // Empty if the setting is absent.
  std::string value;
  std::string file;  // The configuration file that sets it. Empty for the process's environment.

  [[nodiscard]] bool is_set() const { return !name.empty(); }
  [[nodiscard]] bool is_nccls() const { return name.starts_with("NCCL_"); }
  // The value without spaces.
  [[nodiscard]] std::string text() const;
  // The value without spaces, in lower case.
  [[nodiscard]] std::string keyword() const;
  // For messages: for example "NCCL_IB_HCA=mlx5_0 in /etc/nccl.conf".
  [[nodiscard]] std::string source() const;
};

// The process's environment, over the NCCL_ variables in NCCL's configuration files.
class Environment {
 public:
  // The files that NCCL reads, with those first that take precedence.
  static std::vector<std::string> nccl_files();

  // Files that cannot be read are passed over, as NCCL does.
  explicit Environment(const std::vector<std::string>& files = nccl_files());

  // The first of these variables that is not blank.
  Variable find(std::initializer_list<std::string_view> names);

  // Notes that `source` has no effect, and why.
  void ignore(std::string_view source, std::string_view reason);
  // Calls ignore() for each MYCOLL_ variable that was never passed to find().
  void ignore_unknown_names();
  // A sentence for each call of ignore().
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void read_file(const std::string& path);
  // The known variable that `name` is probably meant to be. Empty if none is close.
  [[nodiscard]] std::string closest_to(const std::string& name) const;

  std::map<std::string, Variable, std::less<>> variables_;
  std::set<std::string> known_names_;
  std::vector<std::string> warnings_;
};

}  // namespace mycoll
