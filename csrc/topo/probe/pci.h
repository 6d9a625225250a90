// PCI bus ids and link speeds, as sysfs, NVML and topology files write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace mycoll {

inline constexpr uint32_t kNvidiaVendor = 0x10de;
// Base classes, which are the top byte of a three-byte PCI class.
inline constexpr uint32_t kNetworkClass = 0x02;
inline constexpr uint32_t kDisplayClass = 0x03;
inline constexpr uint32_t kNvSwitchClass = 0x068000;  // All three bytes.

// A bus id in sysfs's spelling ("0000:3b:00.0"), or empty if `text` is not one. Letter case does
// not matter, and the domain may be missing or have up to eight digits.
std::optional<std::string> parse_bus_id(std::string_view text);

// Whether a bus id is all ones, as a virtual machine shows for a device that it was not given.
bool is_masked_bus_id(std::string_view text);

// Sorts bus ids in numeric order, whatever the length of their domains.
struct BusIdOrder {
  bool operator()(std::string_view a, std::string_view b) const {
    return std::pair(a.size(), a) < std::pair(b.size(), b);
  }
};

struct PcieLink {
  int generation = 0;  // Zero if unknown.
  int width = 0;       // In PCIe lanes. Zero if unknown.

  // A link in which values that cannot be true are replaced by zero.
  static PcieLink plausible(int64_t generation, int64_t width);
  // `speed` is worded as in sysfs, such as "16.0 GT/s PCIe".
  static PcieLink from_speed(std::string_view speed, int64_t width);

  // A lane's raw rate, in GT/s. Zero if unknown.
  [[nodiscard]] double gigatransfers() const;
  // Usable GB/s in each direction. An unknown generation counts as 3, and an unknown width as 16.
  [[nodiscard]] float bandwidth() const;
  // This link, with its unknown fields taken from `other`.
  [[nodiscard]] PcieLink completed_by(const PcieLink& other) const;
  // The lower generation and width of this end and the `port` that it is plugged into.
  [[nodiscard]] PcieLink limited_by(const PcieLink& port) const;
};

}  // namespace mycoll
