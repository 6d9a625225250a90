#include "base/settings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

[[noreturn]] void refuse_value(const Variable& variable, std::string_view accepted) {
  throw UsageError(concat(variable.name, " is '", variable.value, "', but must be ", accepted));
}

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
  refuse_value(variable, accepted);
}

// NCCL reads a number as C does, in decimal, octal or hexadecimal, and ignores what follows it.
std::optional<int64_t> number_in(const Variable& variable) {
  const std::string text = variable.text();
  if (!variable.is_nccls()) return parse_number<int64_t>(text);
  char* end = nullptr;
  const int64_t number = std::strtoll(text.c_str(), &end, 0);
  return end != text.c_str() ? std::optional(number) : std::nullopt;
}

// Reads the settings. A bad value is an error in our own variables, but only a warning in NCCL's,
// since job scripts are full of values that NCCL silently ignores.
class SettingsReader {
 public:
  SettingsReader(Environment& environment, bool is_for_nccl)
      : environment_(environment), is_for_nccl_(is_for_nccl) {}

  Settings read() {
    Settings settings;
    settings.algorithm = read_choice(find({"MYCOLL_ALGO"}), kAlgorithms);
    settings.protocol = read_choice(find({"MYCOLL_PROTO"}), kProtocols);
    settings.executor =
        read_choice(find({"MYCOLL_EXECUTOR"}), kExecutors).value_or(Executor::kAuto);
    settings.max_ctas =
        number(find({"MYCOLL_MAX_CTAS"}), 1, Settings::kMaxCtasLimit).value_or(settings.max_ctas);
    settings.is_reproducible = is_on(find({"MYCOLL_REPRODUCIBLE"}));
    settings.compression =
        read_choice(find({"MYCOLL_COMPRESSION"}), kCompressions).value_or(Compression::kAuto);
    settings.ends_process_on_cuda_fault = ends_process_on_cuda_fault();
    settings.nccl_timeout_seconds = number(find({"MYCOLL_NCCL_TIMEOUT"}), 1, 1'000'000'000);
    settings.network = network();
    read_transports(settings);
    settings.log = log(find({"MYCOLL_DEBUG", "NCCL_DEBUG"}));
    settings.topology_file = Settings::topology_file_in(environment_);

    // The build and the tests read these.
    find({"MYCOLL_CUDA", "MYCOLL_VERBS", "MYCOLL_VENV", "MYCOLL_DEV_SET_UP", "MYCOLL_TEST_MODEL"});
    environment_.ignore_unknown_names();
    settings.warnings = environment_.warnings();
    return settings;
  }

 private:
  Variable find(std::initializer_list<std::string_view> names) { return environment_.find(names); }

  void reject(const Variable& variable, std::string_view accepted) {
    if (!variable.is_nccls()) refuse_value(variable, accepted);
    environment_.ignore(variable.source(), concat("it must be ", accepted));
  }

  std::optional<int> number(const Variable& variable, int least, int most) {
    if (!variable.is_set()) return std::nullopt;
    const std::optional<int64_t> number = number_in(variable);
    if (number && *number >= least && *number <= most) return static_cast<int>(*number);
    reject(variable, concat("a whole number from ", least, " to ", most));
    return std::nullopt;
  }

  // For the variables in which NCCL takes -1 for its default.
  std::optional<int> number_or_default(const Variable& variable, int most) {
    const std::optional<int> value = number(variable, -1, most);
    return value == -1 ? std::nullopt : value;
  }

  bool is_on(const Variable& variable) {
    const std::string word = variable.keyword();
    if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
    if (word.empty() || word == "0" || word == "false" || word == "no" || word == "off") {
      return false;
    }
    const std::optional<int64_t> number = variable.is_nccls() ? number_in(variable) : std::nullopt;
    if (!number) reject(variable, "0 or 1");
    return number.value_or(0) != 0;
  }

  NameFilter filter(const Variable& variable, bool has_ports) {
    if (!variable.is_set()) return {};
    std::string text = variable.value;
    if (variable.is_nccls()) text = NameFilter::from_nccl(text, has_ports);
    if (variable.name.starts_with("GLOO_")) text = concat('=', text);  // Gloo takes whole names.
    if (auto filter = NameFilter::parse(variable.source(), text, has_ports)) {
      return std::move(*filter);
    }
    reject(variable,
           concat("a comma-separated list of names such as ", has_ports ? "mlx5_0:1" : "eth0",
                  ", after an optional ^ to exclude them and an optional = for whole names"));
    return {};
  }

  void read_transports(Settings& settings) {
    const Variable ours = find({"MYCOLL_TRANSPORTS"});
    const Variable no_p2p = find({"NCCL_P2P_DISABLE"});
    const Variable no_shm = find({"NCCL_SHM_DISABLE"});
    const Variable no_ib = find({"NCCL_IB_DISABLE"});
    const Variable p2p_level = find({"NCCL_P2P_LEVEL"});
    settings.p2p_reach = reach(p2p_level);
    if (ours.is_set()) {
      settings.transports = transports_in(ours);
      settings.network.ib_disabled_by = ours.source();
      return;
    }
    const bool is_p2p_off = p2p_level.keyword() == "loc" || p2p_level.keyword() == "0";
    const Variable net = find({"NCCL_NET"});
    const bool wants_sockets = net.keyword() == "socket";
    settings.transports = {.p2p = !is_on(no_p2p) && !is_p2p_off,
                           .shm = !is_on(no_shm),
                           .ib = !is_on(no_ib) && !wants_sockets};
    settings.network.ib_disabled_by = (wants_sockets ? net : no_ib).source();
  }

  static AllowedTransports transports_in(const Variable& variable) {
    const std::string list = variable.keyword();
    std::vector<std::string_view> names = split(list, ',');
    std::erase(names, "");
    const bool has_any = !names.empty();
    const auto take = [&](std::string_view name) { return std::erase(names, name) > 0; };
    const AllowedTransports allowed{take("p2p"), take("shm"), take("ib"), take("tcp")};
    if (!has_any || !names.empty()) {
      refuse_value(variable, "a comma-separated list out of p2p, shm, ib, tcp");
    }
    return allowed;
  }

  // NCCL_DEBUG's levels that mycoll lacks count as the nearest one that it has.
  Log log(const Variable& variable) {
    const std::string level = variable.keyword();
    if (level == "none") return {Log::kNone};
    if (level == "info" || level == "abort" || level == "trace") return {Log::kInfo};
    if (!level.empty() && level != "warn" && level != "version" && level != "error") {
      reject(variable, "one of none, warn, info");
    }
    return {};
  }

  // Modes 0 and 2 of torch's variable leave the process alive.
  bool ends_process_on_cuda_fault() {
    if (const Variable ours = find({"MYCOLL_ASYNC_ERROR_HANDLING"}); ours.is_set()) {
      return is_on(ours);
    }
    const std::string mode = find({"TORCH_NCCL_ASYNC_ERROR_HANDLING"}).text();
    return mode != "0" && mode != "2";
  }

  // Under `mycoll run` a group of torch's stands in for Gloo, so Gloo's variable comes before
  // NCCL's.
  NameFilter interfaces() {
    return filter(!is_for_nccl_ && find({"_MYCOLL_RUN"}).is_set()
                      ? find({"MYCOLL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"})
                      : find({"MYCOLL_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}),
                  false);
  }

  // NCCL names its levels after kinds of path, and older scripts number them.
  std::optional<PcieReach> reach(const Variable& variable) {
    using enum PcieReach;
    if (!variable.is_set()) return std::nullopt;
    const std::string level = variable.keyword();
    const int64_t number = number_in(variable).value_or(-1);
    if (level == "loc" || level == "nvl" || level == "nvb" || number == 0) return kNone;
    if (level == "pix" || level == "pxb" || level == "pxn" || number == 1 || number == 2)
      return kPcieSwitch;
    if (level == "phb" || number == 3) return kNumaNode;
    if (level == "sys" || number > 3) return kHost;
    reject(variable, "one of LOC, NVL, PIX, PXB, PHB, SYS");
    return std::nullopt;
  }

  NetworkSettings network() {
    NetworkSettings network;
    network.host_id = find({"MYCOLL_HOSTID", "NCCL_HOSTID"}).text();
    network.interfaces = interfaces();
    network.adapters = filter(find({"MYCOLL_IB_HCA", "NCCL_IB_HCA"}), true);
    const Variable gid_index = find({"MYCOLL_IB_GID_INDEX", "NCCL_IB_GID_INDEX"});
    network.gid_index = number_or_default(gid_index, 255);
    network.gid_index_source = gid_index.source();
    network.traffic_class = number_or_default(find({"NCCL_IB_TC"}), 255).value_or(0);
    network.service_level = number_or_default(find({"NCCL_IB_SL"}), 15).value_or(0);
    network.partition_index = number(find({"NCCL_IB_PKEY"}), 0, 65535).value_or(0);
    network.retries = number(find({"NCCL_IB_RETRY_CNT"}), 0, 7).value_or(network.retries);
    // NCCL takes all values from 32 on for "never", which the hardware writes as 0.
    const int timeout = number(find({"NCCL_IB_TIMEOUT"}), 0, 255).value_or(network.ack_timeout);
    network.ack_timeout = timeout < 32 ? timeout : 0;
    network.queue_pairs = number(find({"NCCL_IB_QPS_PER_CONNECTION"}), 1, 128).value_or(1);
    network.relaxes_ordering = number(find({"NCCL_IB_PCI_RELAXED_ORDERING"}), 0, 2) != 0;
    network.uses_ece = number(find({"NCCL_IB_ECE_ENABLE"}), 0, 1) != 0;
    network.keeps_to_rails = number(find({"NCCL_CROSS_NIC"}), 0, 2) == 0;
    network.gpu_direct_reach =
        reach(find({"NCCL_NET_GDR_LEVEL"})).value_or(network.gpu_direct_reach);
    return network;
  }

  Environment& environment_;
  bool is_for_nccl_;
};

}  // namespace

Settings Settings::from_environment(bool is_for_nccl) {
  Environment environment;
  return SettingsReader(environment, is_for_nccl).read();
}

Variable Settings::topology_file_in(Environment& environment) {
  return environment.find({"MYCOLL_TOPO_FILE", "NCCL_TOPO_FILE"});
}

Compression compression_named(const std::string& name) {
  return read_choice({"the compression mode", name, ""}, kCompressions)
      .value_or(Compression::kAuto);
}

void Settings::check_compression(Compression mode) const {
  require(!is_reproducible || !is_lossy(mode), "the compression mode ", name_of(mode),
          " is lossy, but the group's sums must be reproducible (MYCOLL_REPRODUCIBLE or "
          "torch.use_deterministic_algorithms); use auto, lossless or off");
}

std::string Settings::summary() const {
  std::string text =
      concat("MYCOLL_ALGO=", algorithm ? name_of(*algorithm) : "auto",
             " MYCOLL_PROTO=", protocol ? name_of(*protocol) : "auto",
             " MYCOLL_EXECUTOR=", name_of(executor), " MYCOLL_MAX_CTAS=", max_ctas,
             " MYCOLL_REPRODUCIBLE=", is_reproducible, " MYCOLL_COMPRESSION=",
             is_lossy(compression) ? name_of(compression) : "auto|off|lossless", " tuning=");
  using Values = std::array<uint32_t, sizeof(Tuning) / sizeof(uint32_t)>;
  for (const uint32_t value : std::bit_cast<Values>(tuning)) text += concat(value, ';');
  return text;
}

}  // namespace mycoll
