#include "base/settings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

std::string in_lower_case(std::string word) {
  for (char& letter : word) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return word;
}

// The first of some environment variables that is not blank.
class Variable {
 public:
  Variable(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      const char* value = std::getenv(name);
      if (value == nullptr || without_spaces(value).empty()) continue;
      name_ = name;
      value_ = value;
      return;
    }
  }

  // A value that was passed to a function, which errors call `name`.
  static Variable argument(std::string name, std::string value) {
    Variable variable(std::initializer_list<const char*>{});
    variable.name_ = std::move(name);
    variable.value_ = std::move(value);
    return variable;
  }

  [[nodiscard]] bool is_set() const { return !name_.empty(); }
  [[nodiscard]] std::string text() const { return without_spaces(value_); }

  [[nodiscard]] std::string keyword() const { return in_lower_case(text()); }

  [[nodiscard]] int number(int fallback, int least, int most) const {
    if (!is_set()) return fallback;
    const std::optional<int> number = parse_number<int>(text());
    if (!number || *number < least || *number > most) {
      reject(concat("a whole number from ", least, " to ", most));
    }
    return *number;
  }

  [[nodiscard]] bool is_on() const {
    const std::string word = keyword();
    if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
    if (word.empty() || word == "0" || word == "false" || word == "no" || word == "off") {
      return false;
    }
    reject("0 or 1");
  }

  [[nodiscard]] NameFilter filter(bool has_ports) const {
    if (!is_set()) return {};
    if (auto filter = NameFilter::parse(name_, value_, has_ports)) return std::move(*filter);
    reject(concat("a comma-separated list of names such as ", has_ports ? "mlx5_0:1" : "eth0",
                  ", after an optional ^ to exclude them and an optional = for whole names"));
  }

  [[noreturn]] void reject(std::string_view accepted) const {
    throw UsageError(concat(name_, " is '", value_, "', but must be ", accepted));
  }

 private:
  std::string name_;
  std::string value_;
};

// The choice that the variable names. Empty if it is unset or "auto"; throws for any other text.
template <class Choice, size_t kCount>
std::optional<Choice> read_choice(const Variable& variable,
                                  const std::array<Choice, kCount>& choices) {
  std::string keyword = variable.keyword();
  std::erase_if(keyword, [](char letter) { return letter == '-' || letter == '_'; });
  if (keyword.empty() || keyword == "auto") return std::nullopt;
  std::string accepted = "one of auto";
  for (const Choice choice : choices) {
    const std::string name = in_lower_case(std::string(name_of(choice)));
    if (keyword == name) return choice;
    if (name != "auto") append_item(accepted, name, ", ");
  }
  variable.reject(accepted);
}

AllowedTransports read_transports(const Variable& variable) {
  if (!variable.is_set()) {
    return {.p2p = !Variable{"NCCL_P2P_DISABLE"}.is_on(),
            .shm = !Variable{"NCCL_SHM_DISABLE"}.is_on(),
            .ib = !Variable{"NCCL_IB_DISABLE"}.is_on()};
  }
  const std::string list = variable.keyword();
  std::vector<std::string_view> names = split(list, ',');
  std::erase(names, "");
  const bool has_any = !names.empty();
  const auto take = [&](std::string_view name) { return std::erase(names, name) > 0; };
  const AllowedTransports allowed{take("p2p"), take("shm"), take("ib"), take("tcp")};
  if (!has_any || !names.empty())
    variable.reject("a comma-separated list out of p2p, shm, ib, tcp");
  return allowed;
}

// NCCL_DEBUG's levels that mycoll lacks count as the nearest one that it has.
Log read_log(const Variable& variable) {
  const std::string level = variable.keyword();
  if (level == "none") return {Log::kNone};
  if (level.empty() || level == "warn" || level == "version" || level == "error") return {};
  if (level == "info" || level == "abort" || level == "trace") return {Log::kInfo};
  variable.reject("one of none, warn, info");
}

// Whether a CUDA fault ends the process. Modes 0 and 2 of torch's variable leave it alive.
bool read_async_error_handling() {
  if (const Variable ours{"MYCOLL_ASYNC_ERROR_HANDLING"}; ours.is_set()) return ours.is_on();
  const std::string mode = Variable{"TORCH_NCCL_ASYNC_ERROR_HANDLING"}.text();
  return mode != "0" && mode != "2";
}

NetworkSettings read_network() {
  NetworkSettings network;
  network.host_id = Variable{"MYCOLL_HOSTID", "NCCL_HOSTID"}.text();
  network.interfaces = Variable{"MYCOLL_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}.filter(false);
  network.adapters = Variable{"MYCOLL_IB_HCA", "NCCL_IB_HCA"}.filter(true);
  // NCCL takes -1 for its default.
  const int gid_index = Variable{"MYCOLL_IB_GID_INDEX", "NCCL_IB_GID_INDEX"}.number(-1, -1, 255);
  if (gid_index >= 0) network.gid_index = gid_index;
  network.traffic_class = std::max(Variable{"NCCL_IB_TC"}.number(0, -1, 255), 0);
  network.service_level = std::max(Variable{"NCCL_IB_SL"}.number(0, -1, 15), 0);
  return network;
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  settings.algorithm = read_choice({"MYCOLL_ALGO"}, kAlgorithms);
  settings.protocol = read_choice({"MYCOLL_PROTO"}, kProtocols);
  settings.executor = read_choice({"MYCOLL_EXECUTOR"}, kExecutors).value_or(Executor::kAuto);
  settings.max_ctas = Variable{"MYCOLL_MAX_CTAS"}.number(settings.max_ctas, 1, kMaxCtasLimit);
  settings.is_reproducible = Variable{"MYCOLL_REPRODUCIBLE"}.is_on();
  settings.compression =
      read_choice({"MYCOLL_COMPRESSION"}, kCompressions).value_or(Compression::kAuto);
  settings.transports = read_transports({"MYCOLL_TRANSPORTS"});
  settings.ends_process_on_cuda_fault = read_async_error_handling();
  settings.network = read_network();
  settings.log = read_log({"MYCOLL_DEBUG", "NCCL_DEBUG"});
  return settings;
}

Compression compression_named(const std::string& name) {
  return read_choice(Variable::argument("the compression mode", name), kCompressions)
      .value_or(Compression::kAuto);
}

void Settings::check_compression(Compression mode) const {
  require(!is_reproducible || !is_lossy(mode), "the compression mode ", name_of(mode),
          " is lossy, but the group's sums must be reproducible (MYCOLL_REPRODUCIBLE or "
          "torch.use_deterministic_algorithms); use auto, lossless or off");
}

std::string Settings::summary() const {
  std::string allowed;
  if (transports.p2p) append_item(allowed, "p2p", ",");
  if (transports.shm) append_item(allowed, "shm", ",");
  // Each pair of ranks negotiates ib or tcp for itself, so ranks need to agree on those only when
  // the network also replaces shm within a host.
  if (!transports.shm && transports.has_network())
    append_item(allowed, transports.tcp ? "tcp" : "ib", ",");

  std::string text = concat("MYCOLL_ALGO=", algorithm ? name_of(*algorithm) : "auto",
                            " MYCOLL_PROTO=", protocol ? name_of(*protocol) : "auto",
                            " MYCOLL_EXECUTOR=", name_of(executor), " MYCOLL_MAX_CTAS=", max_ctas,
                            " MYCOLL_REPRODUCIBLE=", is_reproducible, " MYCOLL_COMPRESSION=",
                            is_lossy(compression) ? name_of(compression) : "auto|off|lossless",
                            " MYCOLL_TRANSPORTS=", allowed, " tuning=");
  using Values = std::array<uint32_t, sizeof(Tuning) / sizeof(uint32_t)>;
  for (const uint32_t value : std::bit_cast<Values>(tuning)) text += concat(value, ';');
  return text;
}

}  // namespace mycoll
