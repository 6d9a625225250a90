#include "engine/cuda/rank_label.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/per_process.h"
#include "base/portable.h"
#include "net/secret.h"
#include "os/cuda_api.h"

namespace mycoll {
namespace {

// Asks for CU_DEVICE_ATTRIBUTE_MPS_ENABLED by number, since toolkits before 12.3 lack the name.
// Drivers of that age reject the query, and then the daemon's control pipe decides.
bool is_mps_enabled(int device) {
  constexpr int kMpsEnabled = 133;
  int answer = 0;
  if (cuda::driver().cuDeviceGetAttribute(&answer, bits_as<CUdevice_attribute>(kMpsEnabled),
                                          device) != CUDA_SUCCESS) {
    const char* folder = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
    const std::string pipe = concat(folder != nullptr ? folder : "/tmp/nvidia-mps", "/control");
    return access(pipe.c_str(), F_OK) == 0;
  }
  return answer != 0;
}

}  // namespace

RankLabel RankLabel::of(int device, const Gpu& gpu, uint32_t blocks, PcieReach p2p_reach) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    cuda::check(cuda::driver().cuDeviceGetAttribute(&value, which, device), "cuDeviceGetAttribute");
    return static_cast<uint32_t>(value);
  };
  struct Token {
    uint64_t value = random_word();
  };
  CUuuid uuid{};
  cuda::check(cuda::driver().cuDeviceGetUuid_v2(&uuid, device), "cuDeviceGetUuid");
  return {.process = per_process<Token>().value,
          .uuid = std::to_array(uuid.bytes),
          .gpu = gpu,
          .blocks = blocks,
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .p2p_reach = static_cast<uint32_t>(p2p_reach),
          .is_under_mps = static_cast<uint16_t>(is_mps_enabled(device)),
          .has_stream_waits =
              static_cast<uint16_t>(attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS))};
}

RankLabel RankLabel::read(const std::string& text) {
  if (text.size() != sizeof(RankLabel)) throw Error("a peer's description of its GPU is malformed");
  RankLabel label{};
  std::memcpy(&label, text.data(), sizeof(label));
  label.blocks = std::clamp<uint32_t>(label.blocks, 1, Settings::kMaxCtasLimit);
  return label;
}

std::string RankLabel::text() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }

bool RankLabel::suits_p2p_with(const RankLabel& other) const {
  return suits_p2p(gpu, other.gpu, static_cast<PcieReach>(std::min(p2p_reach, other.p2p_reach)));
}

}  // namespace mycoll
