// The transfer kernel: small sends, receives and broadcasts by LL. It bypasses the interpreter but
// exchanges the same messages, so the peer may use either.
//
// Every slice has a worker of its own, and every pack a thread. So a send that waits for a free
// slot cannot hold up the receive that its peer is waiting for.

#include "kernels/cuda/define_kernel.cuh"
#include "kernels/cuda/entry_points.h"
#include "kernels/cuda/protocols.cuh"

namespace mycoll {
namespace device {
namespace {

class TransferWorker {
 public:
  __device__ TransferWorker(const LaunchHeader& header, const Transfer& transfer, uint32_t slice)
      : header_(header),
        transfer_(transfer),
        lane_(link_lane(header, slice)),
        slice_(transfer.part.slice(slice)) {}

  // Sends this worker's slice. Returns false, in all threads, after a fault.
  __device__ bool send() const {
    Pack pack{};
    if (has_whole_pack()) pack = load_pack(address());
    const uint64_t message = load_counters(header_, lane_, transfer_.peer).sent;
    const auto has_credit = [&] {
      return message < load_credit(credit_in(header_, lane_, link().inbox)) + kSlotDepth;
    };
    const bool is_stopped = load_stopped(header_);
    const bool is_good = await([&] { return has_credit() || is_stopped; }) && !is_stopped;
    if (!has_whole_pack() && bytes() > 0) pack = load_ragged(address(), bytes());

    const uint32_t flag = flag_of(header_, message);
    LlCell::send_if(is_good && has_cell(), cell_in(link().outbox, message), pack, flag);
    if (!sync_worker_unless(!is_good)) return false;
    if (threadIdx.x == 0) {
      write_header(link().outbox + header_.links.header(lane_, message), transfer_.signature, flag);
      counters_of(header_, lane_, transfer_.peer).sent = message + 1;
    }
    return true;
  }

  // Receives this worker's slice. Returns false, in all threads, after a fault.
  __device__ bool receive() const {
    const uint64_t message = load_counters(header_, lane_, transfer_.peer).received;
    const bool is_stopped = load_stopped(header_);
    const uint32_t flag = flag_of(header_, message);
    const Signature& ours = transfer_.signature;
    Signature theirs = ours;
    LlCell cell{};
    bool is_good = !is_stopped && await([&] {
      cell.load_if(has_cell(), cell_in(link().inbox, message));
      const std::byte* header = link().inbox + header_.links.header(lane_, message);
      return try_read_header<Protocol::kLl>(header, flag, theirs) &&
             (!(theirs == ours) || !has_cell() || cell.difference_from(flag) == 0);
    });
    if (is_good && !(theirs == ours)) {
      give_up(header_, ErrorKind::kMismatch, transfer_.peer, ours, theirs);
      is_good = false;
    }

    cell.drop_flags();
    store_pack_if(is_good && has_whole_pack(), address(), cell.pack);
    if (is_good && !has_whole_pack() && bytes() > 0) store_ragged(address(), bytes(), cell.pack);
    if (!sync_worker_unless(!is_good)) return false;
    if (threadIdx.x == 0) {
      return_slot(header_, lane_, link(), message);
      counters_of(header_, lane_, transfer_.peer).received = message + 1;
    }
    return true;
  }

 private:
  __device__ const PeerMemory& link() const { return transfer_.memory; }

  // Where this thread's pack lies in the tensor.
  __device__ std::byte* address() const { return slice_.data + threadIdx.x * kPackBytes; }
  __device__ uint32_t bytes() const {
    return min(slice_.bytes - min(threadIdx.x * kPackBytes, slice_.bytes), kPackBytes);
  }
  __device__ bool has_whole_pack() const {
    return bytes() == kPackBytes && is_aligned(slice_.data, kPackBytes);
  }

  // Whether this thread's warp has any data. If so, all its threads send or load a cell, even those
  // past the end of the slice, because tiles travel whole.
  __device__ bool has_cell() const {
    return threadIdx.x / kWarpSize * LlCell::kTileBytes < slice_.bytes;
  }
  __device__ std::byte* cell_in(std::byte* box, uint64_t message) const {
    return box + header_.links.slot(lane_, message, Protocol::kLl) +
           threadIdx.x / kWarpSize * LlCell::kWireBytes + LlCell::pack_index() * kPackBytes;
  }

  template <class Ready>
  __device__ __forceinline__ bool await(const Ready& ready) const {
    return wait_for(header_, transfer_.signature, transfer_.peer, ready);
  }

  const LaunchHeader& header_;
  const Transfer& transfer_;
  uint32_t lane_;
  Slice slice_;
};

struct TransferKernel {
  using Argument = TransferLaunch;
  __device__ __forceinline__ static void run(const TransferLaunch& launch) {
    const LaunchHeader& header = launch.header;
    const Transfer& transfer = launch.transfers[worker_number() % header.rows];
    const uint32_t slice = worker_number() / header.rows;
    const TransferWorker worker(header, transfer, slice);
    await_previous_kernel();
    if (!transfer.part.has_slice(slice)) return;
    if (!(transfer.is_outgoing ? worker.send() : worker.receive())) await_exit_permission(header);
  }
};

}  // namespace

MYCOLL_DEFINE_KERNEL(transfer, TransferKernel)

}  // namespace device

const void* transfer_kernel() { return device::entry_point<device::TransferKernel>(); }

}  // namespace mycoll
