#include <atomic>
#include <utility>

#include "net/local/transport.h"
#include "os/shared_memory.h"

namespace mycoll {
namespace {

class HostRegion final : public Region {
 public:
  HostRegion(const Fd& memory, size_t bytes) : mapping_(memory, bytes) {}

  [[nodiscard]] std::byte* data() const override { return mapping_.data(); }
  void write_probe(uint64_t value) override { probe().store(value); }
  uint64_t read_probe() override { return probe().load(); }

 private:
  std::atomic_ref<uint64_t> probe() { return std::atomic_ref(mapping_.as<uint64_t>()); }

  Mapping mapping_;
};

class ShmTransport final : public LocalTransport {
 public:
  [[nodiscard]] std::string_view name() const override { return "shm"; }

  Offer create(size_t bytes, int writer) override {
    Fd memory = create_shared_memory(bytes);
    return {open(memory, bytes, writer), std::move(memory)};
  }

  std::unique_ptr<Region> open(const Fd& handle, size_t bytes, int /*writer*/) override {
    return std::make_unique<HostRegion>(handle, bytes);
  }
};

}  // namespace

std::shared_ptr<LocalTransport> make_shm_transport() { return std::make_shared<ShmTransport>(); }

}  // namespace mycoll
