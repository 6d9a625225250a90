#include "engine/cuda/stream/executor.h"

#include <utility>

#include "engine/executor_profiles.h"

namespace mycoll {
namespace {

CUstreamBatchMemOpParams for_driver(const WordOperation& operation) {
  CUstreamBatchMemOpParams params{};
  const auto address = bits_as<CUdeviceptr>(operation.address);
  if (operation.kind == WordOperation::kAwaitAtLeast) {
    params.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
    params.waitValue.address = address;
    params.waitValue.value64 = operation.value;
    params.waitValue.flags = CU_STREAM_WAIT_VALUE_GEQ;
    return params;
  }
  // With default flags, the driver puts a system-wide fence before each write.
  params.writeValue.address = address;
  if (operation.kind == WordOperation::kWrite32) {
    params.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    params.writeValue.value = static_cast<uint32_t>(operation.value);
  } else {
    params.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
    params.writeValue.value64 = operation.value;
  }
  return params;
}

// Enqueues the copies as a batch that prefers the copy engines; within a GPU, a plain
// cudaMemcpyAsync runs as a kernel. Returns false, with nothing copied, if the toolkit or the
// driver cannot.
bool try_copy_engines([[maybe_unused]] std::span<const Copy> copies,
                      [[maybe_unused]] cudaStream_t stream) {
#if CUDART_VERSION >= 13000
  std::vector<void*> targets;
  std::vector<const void*> sources;
  std::vector<size_t> sizes;
  for (const Copy& copy : copies) {
    targets.push_back(copy.to);
    sources.push_back(copy.from);
    sizes.push_back(copy.bytes);
  }
  cudaMemcpyAttributes attributes{};
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  attributes.flags = cudaMemcpyFlagPreferOverlapWithCompute;
  size_t first = 0;
  if (cudaMemcpyBatchAsync(targets.data(), sources.data(), sizes.data(), copies.size(), &attributes,
                           &first, 1, stream) == cudaSuccess) {
    return true;
  }
  cudaGetLastError();
#endif
  return false;
}

}  // namespace

// Time-sliced ranks copy with kernels, because switching to a copy engine and back would cost them
// another time slice.
StreamExecutor::StreamExecutor(const CudaLinks& links, const KernelLibrary& kernels,
                               GroupContext& context, GroupTopology topology,
                               const AwaitedCall& awaited)
    : links_(links),
      kernels_(kernels),
      slot_bytes_(stream_slot_bytes(context.group().settings, links.hosts(), links.least_share())),
      connector_(context.group().members, context.local_peers(), Topic::kStreamLinks,
                 links.make_transports(), links.label().text(),
                 [this](const std::string& /*label*/) {
                   return StreamLowering::inbox_bytes(slot_bytes_);
                 }),
      planning_(
          context.group().members.rank,
          stream_caps(context.group().settings, links.hosts(), slot_bytes_, links.is_time_sliced()),
          std::move(topology), Sequence::kCuda),
      lowering_(
          context.group().members.rank, connect(context.health(), awaited),
          {slot_bytes_, links.header(LinkUse::kCollectives).links.lanes, !links.is_time_sliced()}) {
}

std::vector<StreamPeer> StreamExecutor::connect(Health& health, const AwaitedCall& awaited) {
  const GroupRanks& members = health.members();
  connector_.connect(members.peers(), links_.wait_policy(awaited));
  std::vector<StreamPeer> peers(members.ranks);
  peers[members.rank].page = &links_.header(LinkUse::kCollectives).status->stream;
  for (const int peer : members.peers()) {
    void* page = pages_.emplace_back(health.share_page(peer), sizeof(StatusPage)).on_device();
    peers[peer] = {&static_cast<StatusPage*>(page)->stream,
                   {connector_[peer].inbox->data(), connector_[peer].outbox->data()}};
  }
  return peers;
}

void StreamExecutor::launch(const Call& call, uint32_t number, const StreamState& on) {
  stream_ = on.stream;
  is_captured_ = on.capture != 0;
  is_timed_ = is_worth_timing(call);
  const Job job = planning_.planner.prepare(call, number);
  if (call.copy_in) call.copy_in();
  lowering_.lower(job, *this);
  if (call.copy_out) call.copy_out();
}

void StreamExecutor::run(std::span<const WordOperation> operations) {
  constexpr size_t kLongestBatch = 255;
  for (size_t done = 0; done < operations.size(); done += batch_.size()) {
    batch_.resize(std::min(operations.size() - done, kLongestBatch));
    std::ranges::transform(operations.subspan(done, batch_.size()), batch_.begin(), for_driver);
    cuda::check(cuda::driver().cuStreamBatchMemOp(stream_, batch_.size(), batch_.data(), 0),
                "cuStreamBatchMemOp");
  }
}

void StreamExecutor::copy(std::span<const Copy> copies) {
  // cudaMemcpyBatchAsync works neither during stream capture nor on the default stream.
  if (!is_captured_ && stream_ != nullptr && try_copy_engines(copies, stream_)) return;
  for (const Copy& copy : copies) {
    cuda::check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, stream_),
                "cudaMemcpyAsync");
  }
}

void StreamExecutor::compute(const Job& job) {
  LaunchHeader header = header_for(job, links_.header(LinkUse::kCollectives));
  header.is_timed = is_timed_;
  const GridLimits grid = GridLimits::granted(links_.max_blocks(), header.links.lanes);
  builder_.launch_alone(header, job, {}, grid, [&](const LaunchConfig& config) {
    kernels_.interpreter(job.dtype).launch(config, stream_);
  });
}

}  // namespace mycoll
