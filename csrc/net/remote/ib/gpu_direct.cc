#include "net/remote/ib/gpu_direct.h"

#include <thread>

#include "base/clock.h"
#include "net/secret.h"

namespace mycoll {
namespace {

constexpr int kRemoteAccess = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

}  // namespace

int ordering_of_slots(const NetworkSettings& settings) {
  // Only this newer call takes the flag, and leaves it out for kernels that do not know it.
  const bool is_known = verbs().ibv_reg_mr_iova2 != nullptr;
  return settings.relaxes_ordering && is_known ? IBV_ACCESS_RELAXED_ORDERING : 0;
}

Registration register_memory(const RdmaPort& port, void* data, size_t bytes, int remote_access) {
  ibv_pd* domain = port.adapter->domain.get();
  const int access = IBV_ACCESS_LOCAL_WRITE | remote_access;
  return Registration(checked(
      (access & IBV_ACCESS_RELAXED_ORDERING) != 0
          ? verbs().ibv_reg_mr_iova2(domain, data, bytes, reinterpret_cast<uintptr_t>(data), access)
          : verbs().ibv_reg_mr(domain, data, bytes, access),
      "registering memory"));
}

GpuDirectSlots::GpuDirectSlots(const RdmaPort& port, const Staging& staging,
                               const NetworkSettings& settings)
    : data_(staging.device.data),
      words_(create_shared_memory(sizeof(Words)), sizeof(Words)),
      words_registration_(register_memory(port, words_.data(), sizeof(Words), 0)),
      to_self_(port, settings, 2, 1, 2) {
  register_slots(port, staging, kRemoteAccess | ordering_of_slots(settings));
  to_self_.connect(to_self_.endpoint());

  auto& words = words_.as<Words>();
  words.written = random_word();
  const Clock::time_point deadline = deadline_after(std::chrono::seconds(2));
  // Another stripe may be testing the same word, so a wrong value is retried until the deadline.
  while (words.read != words.written) {
    to_self_.post_write({&words.written, sizeof(uint64_t), words_registration_}, test_word());
    start_flush();
    do {
      if (Clock::now() > deadline) throw Error("a test write to GPU memory did not arrive");
      std::this_thread::yield();
    } while (!has_flushed());
  }
}

void GpuDirectSlots::start_flush() {
  to_self_.post_read({&words_.as<Words>().read, sizeof(uint64_t), words_registration_},
                     test_word());
}

void GpuDirectSlots::register_slots(const RdmaPort& port, const Staging& staging, int access) {
  std::string why_no_dma_buf = "not offered by the GPU's driver or by libibverbs";
  if (staging.device.dma_buf >= 0 && verbs().ibv_reg_dmabuf_mr != nullptr) {
    slots_.reset(
        verbs().ibv_reg_dmabuf_mr(port.adapter->domain.get(), staging.device.dma_buf_offset,
                                  staging.bytes(), reinterpret_cast<uintptr_t>(data_),
                                  staging.device.dma_buf, IBV_ACCESS_LOCAL_WRITE | access));
    method_ = "dma-buf";
    if (slots_) return;
    why_no_dma_buf = std::generic_category().message(errno);
  }
  try {
    slots_ = register_memory(port, data_, staging.bytes(), access);
    method_ = "nvidia-peermem";
  } catch (const Error& error) {
    throw Error(concat("dma-buf: ", why_no_dma_buf, "; nvidia-peermem: ", error.what()));
  }
}

// The last word of the kProbeBytes that an inbox reserves for test writes.
QueuePair::Remote GpuDirectSlots::test_word() const {
  return {reinterpret_cast<uintptr_t>(data_) + kProbeBytes - sizeof(uint64_t), slots_->rkey};
}

}  // namespace mycoll
