#include "net/remote/ib/queue_pair.h"

#include <algorithm>
#include <thread>

#include "net/secret.h"

namespace mycoll {
namespace {

constexpr Duration kPauseBeforeResolving = std::chrono::milliseconds(100);
// For `rnr_retry`, 7 means "for ever": a receiver that is out of buffers is only busy.
constexpr uint8_t kRetriesWhileReceiverIsBusy = 7;
constexpr uint8_t kBusyReceiverPause = 12;  // 0.64 ms

ibv_sge piece_of(const QueuePair::Buffer& buffer) {
  return {reinterpret_cast<uintptr_t>(buffer.data), static_cast<uint32_t>(buffer.bytes),
          buffer.registration->lkey};
}

}  // namespace

QueuePair::QueuePair(const RdmaPort& port, const NetworkSettings& settings, uint32_t sends,
                     uint32_t receives, uint32_t completions)
    : port_(port),
      settings_(settings),
      completions_(
          checked(verbs().ibv_create_cq(port.adapter->context.get(), static_cast<int>(completions),
                                        nullptr, nullptr, 0),
                  "ibv_create_cq")) {
  // A device's inline limit cannot be queried, so ask for a frame's size and retry with none.
  for (const uint32_t inline_bytes : {uint32_t{sizeof(Frame)}, 0U}) {
    ibv_qp_init_attr init_attributes{};
    init_attributes.send_cq = init_attributes.recv_cq = completions_.get();
    init_attributes.cap = {sends, receives, 1, 1, inline_bytes};
    init_attributes.qp_type = IBV_QPT_RC;
    pair_.reset(verbs().ibv_create_qp(port.adapter->domain.get(), &init_attributes));
    inline_bytes_ = inline_bytes;
    if (pair_) break;
  }
  checked(pair_.get(), "ibv_create_qp");

  ibv_qp_attr attributes{};
  attributes.port_num = port.number;
  attributes.pkey_index = static_cast<uint16_t>(settings.partition_index);
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  check_verbs(
      modify(attributes, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
      settings.partition_index == 0
          ? "ibv_modify_qp"
          : concat("ibv_modify_qp with NCCL_IB_PKEY=", settings.partition_index));
  endpoint_ = {port.gid.bytes, pair_->qp_num, static_cast<uint32_t>(random_word() & 0xffffff),
               port.lid,       port.mtu,      static_cast<uint8_t>(port.is_ethernet),
               query_ece()};
}

void QueuePair::connect(const Endpoint& theirs, Duration patience, const std::stop_token& stop) {
  if (theirs.mtu < IBV_MTU_256) throw Error("the peer's endpoint is malformed");
  if (theirs.is_ethernet != endpoint_.is_ethernet)
    throw Error("one port is InfiniBand and one is RoCE");
  const bool has_ece =
      endpoint_.ece.vendor_id != 0 && endpoint_.ece.vendor_id == theirs.ece.vendor_id;
  if (ibv_ece wanted = theirs.ece; has_ece)
    check_verbs(verbs().ibv_set_ece(pair_.get(), &wanted), "ibv_set_ece");
  ibv_qp_attr attributes{};
  attributes.path_mtu = static_cast<ibv_mtu>(std::min(endpoint_.mtu, theirs.mtu));
  attributes.dest_qp_num = theirs.number;
  attributes.rq_psn = theirs.first_packet;
  attributes.max_dest_rd_atomic = 1;
  attributes.min_rnr_timer = kBusyReceiverPause;
  attributes.ah_attr = path_to(theirs);
  const Clock::time_point deadline = deadline_after(patience);
  int error = 0;
  while (true) {
    error = modify(attributes, IBV_QPS_RTR,
                   IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error != ETIMEDOUT || stop.stop_requested() || Clock::now() > deadline) break;
    std::this_thread::sleep_for(kPauseBeforeResolving);
  }
  check_verbs(error, "ibv_modify_qp");
  path_mtu_ = 128U << attributes.path_mtu;

  attributes.timeout = static_cast<uint8_t>(settings_.ack_timeout);
  attributes.retry_cnt = static_cast<uint8_t>(settings_.retries);
  attributes.rnr_retry = kRetriesWhileReceiverIsBusy;
  attributes.sq_psn = endpoint_.first_packet;
  attributes.max_rd_atomic = 1;
  check_verbs(modify(attributes, IBV_QPS_RTS,
                     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                         IBV_QP_MAX_QP_RD_ATOMIC),
              "ibv_modify_qp");
  endpoint_.ece = has_ece ? query_ece() : ibv_ece{};
}

ibv_ece QueuePair::query_ece() const {
  const bool may_have = settings_.uses_ece && port_.is_ethernet && verbs().ibv_query_ece != nullptr;
  ibv_ece ece{};
  return may_have && verbs().ibv_query_ece(pair_.get(), &ece) == 0 ? ece : ibv_ece{};
}

ibv_ah_attr QueuePair::path_to(const Endpoint& theirs) const {
  const InfinibandRoute route = port_.is_ethernet
                                    ? InfinibandRoute{theirs.lid, true}
                                    : route_between(port_.gid, {.bytes = theirs.gid}, theirs.lid);
  ibv_ah_attr path{};
  path.port_num = port_.number;
  path.dlid = route.lid;
  path.sl = settings_.service_level;
  if (route.leaves_subnet || port_.needs_global_route) {
    path.is_global = 1;
    std::ranges::copy(theirs.gid, path.grh.dgid.raw);
    path.grh.sgid_index = port_.gid.index;
    path.grh.hop_limit = 255;
    path.grh.traffic_class = settings_.traffic_class;
  }
  return path;
}

void QueuePair::post_receive(uint64_t id, const Buffer& buffer) {
  ibv_sge piece = piece_of(buffer);
  ibv_recv_wr request{id, nullptr, &piece, 1};
  ibv_recv_wr* refused = nullptr;
  check_verbs(ibv_post_recv(pair_.get(), &request, &refused), "ibv_post_recv");
}

void QueuePair::post_send(const Buffer& buffer) { post(IBV_WR_SEND, buffer, {}); }

void QueuePair::post_write(const Buffer& buffer, const Remote& remote) {
  post(IBV_WR_RDMA_WRITE, buffer, remote);
}

void QueuePair::post_read(const Buffer& buffer, const Remote& remote) {
  post(IBV_WR_RDMA_READ, buffer, remote);
}

std::span<const ibv_wc> QueuePair::poll() {
  if (failure_ != IBV_WC_SUCCESS || port_.adapter->has_failed) throw_failure();
  const int count =
      ibv_poll_cq(completions_.get(), static_cast<int>(polled_.size()), polled_.data());
  if (count < 0) throw Error("ibv_poll_cq failed");
  const auto end = polled_.begin() + count;
  const auto failed = std::find_if(polled_.begin(), end,
                                   [](const ibv_wc& one) { return one.status != IBV_WC_SUCCESS; });
  if (failed != end) failure_ = failed->status;
  return {polled_.begin(), failed};
}

int QueuePair::modify(ibv_qp_attr attributes, ibv_qp_state state, int mask) {
  attributes.qp_state = state;
  const int result = verbs().ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | mask);
  return result < 0 ? errno : result;
}

// A completion cannot tell which end's port has failed: either way, packets went unanswered.
void QueuePair::throw_failure() const {
  if (const std::string reason = why_unusable(port_); !reason.empty()) throw LinkError(reason);
  throw LinkError(concat("RDMA from ", port_.name, ": ", verbs().ibv_wc_status_str(failure_)));
}

void QueuePair::post(ibv_wr_opcode opcode, const Buffer& buffer, const Remote& remote) {
  ibv_sge piece = piece_of(buffer);
  ibv_send_wr request{};
  request.sg_list = &piece;
  request.num_sge = 1;
  request.opcode = opcode;
  if (opcode != IBV_WR_RDMA_WRITE) request.send_flags |= IBV_SEND_SIGNALED;
  // Only sends go inline: the CPU copies inline data, and a write's source may be GPU memory.
  if (opcode == IBV_WR_SEND && buffer.bytes <= inline_bytes_) request.send_flags |= IBV_SEND_INLINE;
  request.wr.rdma = {remote.address, remote.key};
  ibv_send_wr* refused = nullptr;
  check_verbs(ibv_post_send(pair_.get(), &request, &refused), "ibv_post_send");
}

}  // namespace mycoll
