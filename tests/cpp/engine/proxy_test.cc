// Tests of the proxy, with threads standing in for kernels and host memory for the GPU's.

#include "engine/cuda/proxy/proxy.h"

#include "engine/group_context.h"
#include "support/threads.h"

#if __has_include(<infiniband/verbs.h>)
#include "net/remote/ib/verbs_api.h"
#endif

namespace mycoll::test {
namespace {

constexpr LinkLayout kLayout{kProbeBytes, 3, 8192, 0};
constexpr uint32_t kFlagBits = 2;

template <class T>
std::atomic_ref<T> word_at(std::byte* address) {
  return std::atomic_ref(*reinterpret_cast<T*>(address));
}

template <class Condition>
void spin_until(const Condition& is_met) {
  const Clock::time_point deadline = deadline_after(kTimeout);
  while (!is_met()) {
    if (Clock::now() > deadline) throw Error("waited in vain");
    std::this_thread::yield();
  }
}

// Follows the kernels' protocol on one lane.
class Worker {
 public:
  Worker(std::byte* inbox, uint32_t lane)
      : inbox_(inbox), outbox_(inbox + kLayout.end()), lane_(lane) {
    const auto shown =
        word_at<std::byte*>(inbox + kLayout.credit(lane) + offsetof(ProxyCredit, slots));
    spin_until([&] { return (slots_ = shown.load()) != nullptr; });
  }

  [[nodiscard]] std::byte* slots() const { return slots_; }

  void send(uint64_t message, const Signature& signature, std::byte value) const {
    const auto credit = word_at<uint64_t>(inbox_ + kLayout.credit(lane_));
    spin_until([&] { return message < credit.load() + kSlotDepth; });
    std::fill_n(slots_ + kLayout.end() + kLayout.slot(lane_, message), signature.bytes, value);
    ProxyHeader& header = header_in(outbox_, message);
    size_in(outbox_, message) = size_for(message, signature);
    const ProxyHeader::Words words = words_for(message, signature);
    for (size_t at = 0; at < words.size(); ++at) std::atomic_ref(header.words[at]).store(words[at]);
  }

  void expect(uint64_t message, const Signature& signature, std::byte value) const {
    spin_until([&] {
      return std::ranges::equal(header_in(inbox_, message).words, words_for(message, signature), {},
                                [](uint64_t& word) { return std::atomic_ref(word).load(); });
    });
    EXPECT_EQ(size_in(inbox_, message).coded, size_for(message, signature).coded);
    const std::span payload(slots_ + kLayout.slot(lane_, message), signature.bytes);
    EXPECT_EQ(std::ranges::count(payload, value), std::ssize(payload));
    word_at<uint64_t>(outbox_ + kLayout.credit(lane_)).store(message + 1);
  }

 private:
  // Every third message claims to be coded, from a slice that would not fit its slot.
  static PayloadSize size_for(uint64_t message, const Signature& signature) {
    const auto bytes = static_cast<uint32_t>(signature.bytes);
    return message % 3 == 1 ? PayloadSize{4 * kLayout.slot_bytes, bytes} : PayloadSize{bytes, 0};
  }
  [[nodiscard]] PayloadSize& size_in(std::byte* box, uint64_t message) const {
    return *reinterpret_cast<PayloadSize*>(box + kLayout.payload_size(lane_, message));
  }
  static ProxyHeader::Words words_for(uint64_t message, const Signature& signature) {
    return ProxyHeader::words_of(signature, flag_of((1 << kFlagBits) - 1, message));
  }
  [[nodiscard]] ProxyHeader& header_in(std::byte* box, uint64_t message) const {
    return *reinterpret_cast<ProxyHeader*>(box + kLayout.header(lane_, message));
  }

  std::byte* inbox_;
  std::byte* outbox_;
  uint32_t lane_;
  std::byte* slots_ = nullptr;
};

// One of two ranks, with its proxy and its staging memory.
class Rig {
 public:
  Rig(Store& store, const GroupRanks& members, const std::string& transport)
      : context_(store, members, settings_for(transport), kTimeout), peer_(1 - members.rank) {}
  ~Rig() {
    while (!proxy_->shut_down()) std::this_thread::yield();
    proxy_->close();
    ProxyThread::number(0).remove(*proxy_);
  }
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  // Offers `data` as GPU memory for GPUDirect RDMA, as if the GPU shared a PCIe switch with every
  // port.
  void offer_device_memory(std::byte* data) {
    staging_.device = {data, -1, {}, true};
    for (const RdmaPort& port : context_.group().rdma.usable) {
      staging_.device.ports.push_back({port.name, PathKind::kPcieSwitch});
    }
  }

  // Exchanges messages with the peer on every lane, and returns the address at which the proxy put
  // the slots. Calls `before_lane` with each lane's number.
  std::byte* exchange(const std::function<void(uint32_t)>& before_lane = [](uint32_t) {}) {
    proxy_->add({peer_, Topic::kCudaLinks}, staging_, host());
    ProxyThread::number(0).add(proxy_);
    std::byte* slots = nullptr;
    for (uint32_t lane = 0; lane < kLayout.lanes; ++lane) {
      const Worker worker(host(), lane);
      before_lane(lane);
      for (uint64_t message = 0; message < 12; ++message) {
        const Signature signature{~message, (message * 2731 + lane) % (kLayout.slot_bytes + 1)};
        worker.send(message, signature, std::byte(message + 1 - peer_));
        worker.expect(message, signature, std::byte(message + peer_));
      }
      slots = worker.slots();
    }
    spin_until([&] { return proxy_->has_dispatched_all(); });
    return slots;
  }

  [[nodiscard]] uint64_t outages() const { return context_.network()->outages(); }
  [[nodiscard]] std::byte* host() const { return memory_.data(); }
  [[nodiscard]] std::string_view transport() const { return proxy_->transport_to(peer_); }

  static Mapping make_memory() {
    return {create_shared_memory(Staging::bytes_for(kLayout)), Staging::bytes_for(kLayout)};
  }

 private:
  static Settings settings_for(const std::string& transport) {
    Settings settings = only(transport);
    settings.tuning.ll_flag_bits = kFlagBits;
    settings.tuning.net_stripes = 1;
    return settings;
  }

  GroupContext context_;
  int peer_;
  Mapping memory_ = make_memory();
  Staging staging_{kLayout, memory_.data(), {}};
  std::shared_ptr<Proxy> proxy_ = std::make_shared<Proxy>(context_.group(), *context_.network(),
                                                          context_.cuda_meter(), context_.health());
};

void on_two_rigs(const std::string& transport, const std::function<void(Rig&, int rank)>& body) {
  MemoryStore store;
  on_threads(2, [&](const GroupRanks& members) {
    Rig rig(store, members, transport);
    body(rig, members.rank);
    EXPECT_EQ(rig.transport(), transport);
  });
}

TEST(Proxy, StagesThroughHostMemoryOverTcpEvenIfTheGpusIsOffered) {
  const std::array device{Rig::make_memory(), Rig::make_memory()};
  on_two_rigs("tcp", [&](Rig& rig, int rank) {
    rig.offer_device_memory(device.at(rank).data());
    EXPECT_EQ(rig.exchange(), rig.host());
  });
}

// Rank 1's memory cannot be registered, as a GPU's cannot without dma-buf or nvidia-peermem.
TEST(Proxy, UsesDeviceMemoryOverIbWhereItCanBeRegistered) {
  if (!has_rdma()) GTEST_SKIP() << "there is no RDMA device";
  const Mapping device = Rig::make_memory();
  ::testing::internal::CaptureStderr();
  on_two_rigs("ib", [&](Rig& rig, int rank) {
    rig.offer_device_memory(rank == 0 ? device.data() : bits_as<std::byte*>(uintptr_t{4096}));
    EXPECT_EQ(rig.exchange(), rank == 0 ? device.data() : rig.host());
  });
  EXPECT_THAT(
      ::testing::internal::GetCapturedStderr(),
      HasSubstr("cannot reach the GPU's memory, so data passes through the host's (dma-buf:"));
}

#if __has_include(<infiniband/verbs.h>)
TEST(Proxy, KeepsItsSlotsInDeviceMemoryOverIbWhenAPortFails) {
  const RdmaPorts ports = has_rdma() ? find_rdma_ports({}) : RdmaPorts();
  if (ports.usable.size() < 2) GTEST_SKIP() << "it needs two RDMA devices";
  const std::array device{Rig::make_memory(), Rig::make_memory()};
  std::atomic<uint64_t> outages = 0;
  on_two_rigs("ib", [&](Rig& rig, int rank) {
    rig.offer_device_memory(device.at(rank).data());
    const auto fail_first_port = [&](uint32_t lane) {
      if (rank == 0 && lane == 1) ports.usable[0].adapter->has_failed = true;
    };
    EXPECT_EQ(rig.exchange(fail_first_port), device.at(rank).data());
    outages += rig.outages();
  });
  EXPECT_GT(outages, 0U);
}
#endif

TEST(ProxyThread, PollsEverMoreRarelyUntilItIsWoken) {
  struct Counter final : ProxyThread::Client {
    bool poll(bool may_sleep) override {
      ++(may_sleep ? rare : eager);
      return false;
    }
    std::atomic<int> rare = 0;
    std::atomic<int> eager = 0;
  };
  const auto counter = std::make_shared<Counter>();
  ProxyThread& thread = ProxyThread::number(1);
  thread.add(counter);
  spin_until([&] { return counter->rare > 10; });
  counter->eager = 0;
  spin_until([&] { return counter->rare > 20; });
  EXPECT_EQ(counter->eager, 0);
  spin_until([&] {
    thread.wake();
    return counter->eager > 0;
  });
  thread.remove(*counter);
}

}  // namespace
}  // namespace mycoll::test
