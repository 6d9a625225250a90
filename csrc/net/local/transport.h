// Transports whose links are memory that both ranks map.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "os/fd.h"

namespace mycoll {

// An inbox, as mapped by its owner or by the peer that writes it.
class Region {
 public:
  virtual ~Region() = default;

  // Valid on the device that the transport serves.
  [[nodiscard]] virtual std::byte* data() const = 0;

  // Access the first word, by the same path that data will take.
  virtual void write_probe(uint64_t value) = 0;
  virtual uint64_t read_probe() = 0;
};

// Every function here throws an Error that says why if the transport does not work.
class LocalTransport {
 public:
  struct Offer {
    std::unique_ptr<Region> inbox;
    Fd handle;
  };

  virtual ~LocalTransport() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  // A zeroed inbox for the rank `writer`, and the handle with which that rank opens it.
  virtual Offer create(size_t bytes, int writer) = 0;
  virtual std::unique_ptr<Region> open(const Fd& handle, size_t bytes, int writer) = 0;
};

// Host memory, for CPU tensors.
std::shared_ptr<LocalTransport> make_shm_transport();

}  // namespace mycoll
