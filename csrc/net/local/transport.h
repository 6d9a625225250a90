// The interface of transports within a host, whose links are memory that both ranks map. A
// transport only provides the memory: the Connector passes it to peers, and the executors move the
// data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "os/fd.h"

namespace mycoll {

// A mapping of an inbox, by its owner or by the peer that writes it. Destroying it unmaps the
// memory, which must stay valid for the other side.
class Region {
 public:
  virtual ~Region() = default;

  // The inbox's address, for the processor that uses it: a device pointer for CUDA tensors.
  [[nodiscard]] virtual std::byte* data() const = 0;

  // Writes the inbox's first word, by the path that data will take, and returns once the write is
  // complete. The inbox's writer calls it to test the transport.
  virtual void write_probe(uint64_t value) = 0;
  // Reads the inbox's first word, by the path that data will take. The inbox's owner calls it to
  // check that the test write has arrived.
  virtual uint64_t read_probe() = 0;

  // Gives up the region's GPU memory, if it has any, but keeps its address. The owner's side saves
  // the contents.
  virtual void suspend() {}
  // Puts the saved contents into new memory. Returns the descriptor for resume_as_writer(), which
  // is not open if suspend() gave up nothing.
  virtual Fd resume_as_owner() { return {}; }
  virtual void resume_as_writer(const Fd& /*handle*/) {}
};

// Creates and maps inboxes in one kind of memory. If the transport does not work, its functions and
// those of its regions throw an Error that says why, and the Connector tries the next transport.
class LocalTransport {
 public:
  // A new inbox, and the descriptor that its writer passes to open().
  struct Offer {
    std::unique_ptr<Region> inbox;
    Fd handle;
  };

  virtual ~LocalTransport() = default;

  // The name for logs and MYCOLL_TRANSPORTS, such as "shm". Not empty, and in static storage.
  [[nodiscard]] virtual std::string_view name() const = 0;
  // Throws an Error if this transport is not to be used with the rank that has this Connector
  // label.
  virtual void check_peer(const std::string& /*label*/) const {}
  // Creates a zeroed inbox of `bytes` bytes, which this rank reads and rank `writer` writes.
  virtual Offer create(size_t bytes, int writer) = 0;
  // Maps a peer's inbox for writing. `handle` comes from the peer's create(), and is closed after
  // this call. `bytes` and `writer`, which is this rank, are what the peer passed to create().
  virtual std::unique_ptr<Region> open(const Fd& handle, size_t bytes, int writer) = 0;
  // The GPU memory that the inboxes from create() take while they are not suspended.
  [[nodiscard]] virtual size_t device_bytes() const { return 0; }
};

// The transport for CPU tensors, whose inboxes are memfds.
std::shared_ptr<LocalTransport> make_shm_transport();

}  // namespace mycoll
