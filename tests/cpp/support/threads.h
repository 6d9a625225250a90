// Ranks as threads of the test process.
#pragma once

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/communicator.h"
#include "net/rdma_ports.h"

namespace mycoll::test {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

inline constexpr Duration kTimeout = 60s;

class MemoryStore final : public Store {
 public:
  void set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
  }
  void append(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    values_[key] += value;
  }
  std::string host() override { return ""; }
  std::string peek(const std::string& key) override {
    const std::scoped_lock lock(mutex_);
    return values_[key];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
};

// A Region that forwards every call to another, whose ownership it shares.
class ForwardingRegion : public Region {
 public:
  explicit ForwardingRegion(std::shared_ptr<Region> inner) : inner_(std::move(inner)) {}
  [[nodiscard]] std::byte* data() const override { return inner_->data(); }
  void write_probe(uint64_t value) override { inner_->write_probe(value); }
  uint64_t read_probe() override { return inner_->read_probe(); }

 private:
  std::shared_ptr<Region> inner_;
};

// Shared memory that both ranks see at one address. The thread sanitizer goes by address, so with
// two mappings it would check nothing that happens between ranks.
class SameAddressTransport final : public LocalTransport {
 public:
  [[nodiscard]] std::string_view name() const override { return "same address"; }

  Offer create(size_t bytes, int writer) override {
    Offer offer = shm_->create(bytes, writer);
    const std::scoped_lock lock(mutex_);
    const auto& region = regions_[inode_of(offer.handle)] = std::move(offer.inbox);
    return {std::make_unique<ForwardingRegion>(region), std::move(offer.handle)};
  }
  std::unique_ptr<Region> open(const Fd& handle, size_t /*bytes*/, int /*writer*/) override {
    const std::scoped_lock lock(mutex_);
    return std::make_unique<ForwardingRegion>(regions_.at(inode_of(handle)));
  }

 private:
  static ino_t inode_of(const Fd& handle) {
    struct stat status{};
    fstat(handle.number(), &status);
    return status.st_ino;
  }

  std::shared_ptr<LocalTransport> shm_ = make_shm_transport();
  std::mutex mutex_;
  std::map<ino_t, std::shared_ptr<Region>> regions_;
};

inline void on_threads(int ranks, const std::function<void(const GroupRanks&)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&body, rank, ranks] {
      try {
        body({rank, ranks, {}});
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
      }
    });
  }
}

// Runs `body` on a thread for each rank of a new group. `hosts` has a letter for each rank, and
// equal letters share a host.
inline void on_hosts(const std::string& hosts, const Settings& settings,
                     const std::function<void(Communicator&)>& body) {
  MemoryStore store;
  const auto transport = std::make_shared<SameAddressTransport>();
  std::atomic<size_t> joined = 0;
  on_threads(static_cast<int>(hosts.size()), [&](const GroupRanks& members) {
    Settings own = settings;
    own.network.host_id = hosts[members.rank];
    Communicator group(store, {members, kTimeout, own, {}, transport});
    // Waits until all ranks have joined, so that a fault which `body` provokes cannot reach a rank
    // that is still joining.
    ++joined;
    const Clock::time_point deadline = deadline_after(kTimeout);
    while (joined < hosts.size() && Clock::now() < deadline) std::this_thread::sleep_for(100us);
    body(group);
  });
}

inline void in_group(int ranks, const Settings& settings,
                     const std::function<void(Communicator&)>& body) {
  on_hosts(std::string(ranks, 'a'), settings, body);
}

inline Settings only(const std::string& transport) {
  Settings settings;
  settings.transports = {false, transport == "shm", transport == "ib", transport == "tcp"};
  return settings;
}

inline bool has_rdma() { return !find_rdma_ports({}).usable.empty(); }

template <class T>
Span span_of(std::vector<T>& values) {
  return {reinterpret_cast<std::byte*>(values.data()), values.size() * sizeof(T)};
}

inline Call call_of(Collective collective, Dtype dtype, std::vector<Span> inputs,
                    std::vector<Span> outputs, int root = 0) {
  const Reduction sum{reduces(collective) ? ReduceOp::kSum : ReduceOp::kNone};
  return {collective, dtype, std::move(inputs), std::move(outputs), sum, root};
}

inline Call all_reduce(std::vector<int32_t>& values) {
  return call_of(Collective::kAllReduce, Dtype::kInt32, {}, {span_of(values)});
}

}  // namespace mycoll::test
