// A libibverbs whose wire costs nothing, for ranks that are threads of one process. It delivers
// sends and test words at once, and drops payloads.

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>

#undef ibv_query_port
#undef ibv_reg_mr

namespace {

struct CompletionQueue : ibv_cq {
  std::mutex mutex;
  std::deque<ibv_wc> entries;
};

struct QueuePair : ibv_qp {
  QueuePair* peer = nullptr;
  std::mutex mutex;
  std::deque<std::pair<uint64_t, ibv_sge>> receives;  // With their ids.
};

constexpr size_t kMostQueuePairs = 64;

QueuePair& queue_pair(uint32_t number) {
  static std::array<QueuePair, kMostQueuePairs> all{};
  return all.at(number);
}

void* at(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void complete(ibv_cq* handle, uint64_t id, ibv_wc_opcode opcode, uint32_t bytes) {
  ibv_wc entry{};
  entry.wr_id = id;
  entry.opcode = opcode;
  entry.byte_len = bytes;
  auto& queue = *static_cast<CompletionQueue*>(handle);
  const std::scoped_lock lock(queue.mutex);
  queue.entries.push_back(entry);
}

int poll(ibv_cq* handle, int most, ibv_wc* out) {
  auto& queue = *static_cast<CompletionQueue*>(handle);
  const std::scoped_lock lock(queue.mutex);
  int count = 0;
  for (; count < most && !queue.entries.empty(); queue.entries.pop_front())
    out[count++] = queue.entries.front();
  return count;
}

int post_receive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
  auto& pair = *static_cast<QueuePair*>(handle);
  const std::scoped_lock lock(pair.mutex);
  pair.receives.emplace_back(request->wr_id, *request->sg_list);
  return 0;
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  const ibv_sge& source = *request->sg_list;
  if (request->opcode == IBV_WR_RDMA_WRITE) {
    if (source.length == sizeof(uint64_t))
      std::memcpy(at(request->wr.rdma.remote_addr), at(source.addr), source.length);
    return 0;
  }
  QueuePair& peer = *static_cast<QueuePair*>(handle)->peer;
  std::unique_lock lock(peer.mutex);
  if (peer.receives.empty()) return ENOMEM;
  const auto [id, target] = peer.receives.front();
  peer.receives.pop_front();
  lock.unlock();
  std::memcpy(at(target.addr), at(source.addr), source.length);
  complete(peer.recv_cq, id, IBV_WC_RECV, source.length);
  complete(handle->send_cq, request->wr_id, IBV_WC_SEND, 0);
  return 0;
}

}  // namespace

// The process is short-lived, so nothing is freed.
// NOLINTBEGIN(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  static ibv_device device{};
  static std::array<ibv_device*, 2> list{&device, nullptr};
  *count = 1;
  return list.data();
}

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new ibv_context{};
  context->device = device;
  context->async_fd = -1;
  context->ops.poll_cq = poll;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_receive;
  return context;
}

int ibv_query_device(ibv_context*, ibv_device_attr* limits) {
  limits->phys_port_cnt = 1;
  limits->max_qp_wr = limits->max_cqe = 1 << 15;
  return 0;
}

int ibv_query_port(ibv_context*, uint8_t, _compat_ibv_port_attr* out) {
  auto& port = *reinterpret_cast<ibv_port_attr*>(out);
  port.state = IBV_PORT_ACTIVE;
  port.active_mtu = IBV_MTU_4096;
  port.max_msg_sz = 1 << 30;
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context, 0}; }

ibv_cq* ibv_create_cq(ibv_context* context, int, void*, ibv_comp_channel*, int) {
  auto* queue = new CompletionQueue{};
  queue->context = context;
  return queue;
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  static std::atomic<uint32_t> made = 0;
  const uint32_t number = made++;
  QueuePair& pair = queue_pair(number);
  pair.context = domain->context;
  pair.qp_num = number;
  pair.send_cq = attributes->send_cq;
  pair.recv_cq = attributes->recv_cq;
  return &pair;
}

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
  if ((mask & IBV_QP_DEST_QPN) != 0)
    static_cast<QueuePair*>(pair)->peer = &queue_pair(attributes->dest_qp_num);
  return 0;
}

ibv_mr* ibv_reg_mr(ibv_pd*, void*, size_t, int) { return new ibv_mr{}; }
int ibv_get_async_event(ibv_context*, ibv_async_event*) { return -1; }
int ibv_query_gid(ibv_context*, uint8_t, int, ibv_gid*) { return 0; }
const char* ibv_event_type_str(ibv_event_type) { return ""; }
const char* ibv_wc_status_str(ibv_wc_status) { return ""; }
void ibv_ack_async_event(ibv_async_event*) {}
void ibv_free_device_list(ibv_device**) {}
int ibv_close_device(ibv_context*) { return 0; }
int ibv_dealloc_pd(ibv_pd*) { return 0; }
int ibv_dereg_mr(ibv_mr*) { return 0; }
int ibv_destroy_cq(ibv_cq*) { return 0; }
int ibv_destroy_qp(ibv_qp*) { return 0; }
int ibv_fork_init() { return 0; }

}  // extern "C"
// NOLINTEND(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
