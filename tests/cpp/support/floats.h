// Float tensors as bytes, for the tests of compression.
#pragma once

#include <cstring>
#include <random>
#include <vector>

#include "kernels/formats.h"

namespace mycoll::test {

// Calls `action` with the format of float16, bfloat16 or float32.
template <class Action>
auto with_format(Dtype dtype, const Action& action) {
  if (dtype == Dtype::kFloat16) return action(Float16());
  return dtype == Dtype::kBfloat16 ? action(Bfloat16()) : action(Native<float>());
}

inline std::vector<std::byte> stored_as(Dtype dtype, const std::vector<float>& values) {
  return with_format(dtype, [&]<class Format>(Format /*format*/) {
    std::vector<std::byte> bytes(values.size() * sizeof(typename Format::Narrow));
    for (size_t at = 0; at < values.size(); ++at) {
      const auto value = Format::narrow(values[at]);
      std::memcpy(&bytes[at * sizeof(value)], &value, sizeof(value));
    }
    return bytes;
  });
}

inline std::vector<float> values_in(Dtype dtype, const std::vector<std::byte>& bytes) {
  return with_format(dtype, [&]<class Format>(Format /*format*/) {
    std::vector<float> values(bytes.size() / sizeof(typename Format::Narrow));
    for (size_t at = 0; at < values.size(); ++at) {
      typename Format::Narrow value{};
      std::memcpy(&value, &bytes[at * sizeof(value)], sizeof(value));
      values[at] = Format::widen(value);
    }
    return values;
  });
}

// Gaussian values that `dtype` holds exactly.
inline std::vector<float> gaussian(Dtype dtype, size_t count, uint32_t seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> distribution(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random);
  return values_in(dtype, stored_as(dtype, values));
}

}  // namespace mycoll::test
