#include "topo/probe/pci.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

constexpr std::array kGigatransfersByGeneration{0.0, 2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0};

}  // namespace

std::optional<std::string> parse_bus_id(std::string_view text) {
  const std::string lower = in_lower_case(std::string(text));
  std::vector<std::string_view> fields = split(lower, ':');
  if (fields.size() == 2) fields.insert(fields.begin(), "0");
  if (fields.size() != 3 || fields[0].size() > 8) return std::nullopt;
  const std::vector<std::string_view> slot = split(fields[2], '.');
  const auto has_digits = [](std::string_view field, size_t count) {
    return field.size() == count && parse_number<uint8_t>(field, 16);
  };
  const std::optional<uint32_t> domain = parse_number<uint32_t>(fields[0], 16);
  if (!domain || !has_digits(fields[1], 2) || slot.size() != 2 || !has_digits(slot[0], 2) ||
      !has_digits(slot[1], 1)) {
    return std::nullopt;
  }
  return concat(std::hex, std::setfill('0'), std::setw(4), *domain, ':', fields[1], ':', fields[2]);
}

bool is_masked_bus_id(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of('0'), text.size()));
  const std::vector<std::string_view> fields = split(text.substr(0, text.find('.')), ':');
  return fields.size() == 3 && std::ranges::all_of(fields, [](std::string_view field) {
           return !field.empty() && field.find_first_not_of("fF") == std::string_view::npos;
         });
}

PcieLink PcieLink::plausible(int64_t generation, int64_t width) {
  // Emulated bridges report generation 1 x1, whatever their real speed.
  if (generation == 1 && width == 1) return {};
  const bool is_generation = generation > 0 && generation < std::ssize(kGigatransfersByGeneration);
  return {is_generation ? static_cast<int>(generation) : 0,
          width > 0 && width <= 32 ? static_cast<int>(width) : 0};
}

PcieLink PcieLink::from_speed(std::string_view speed, int64_t width) {
  const auto& rates = kGigatransfersByGeneration;
  return plausible(std::ranges::find(rates, leading_number(speed)) - rates.begin(), width);
}

double PcieLink::gigatransfers() const { return kGigatransfersByGeneration.at(generation); }

float PcieLink::bandwidth() const {
  const PcieLink assumed = completed_by({3, 16});
  return std::ldexp(12.0F, assumed.generation - 3) * assumed.width / 16;
}

PcieLink PcieLink::completed_by(const PcieLink& other) const {
  return plausible(generation != 0 ? generation : other.generation,
                   width != 0 ? width : other.width);
}

PcieLink PcieLink::limited_by(const PcieLink& port) const {
  const PcieLink ours = completed_by(port);
  const PcieLink theirs = port.completed_by(*this);
  return plausible(std::min(ours.generation, theirs.generation),
                   std::min(ours.width, theirs.width));
}

}  // namespace mycoll
