// Frames over RDMA: the payload is an RDMA write straight into the peer's slot, and the frame
// follows as a send. The frame's receive completion proves that the payload is in place, which
// polling memory would not under adaptive routing.

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <utility>

#include "net/control/control_socket.h"
#include "net/remote/ib/gpu_direct.h"
#include "net/secret.h"

namespace mycoll {
namespace {

constexpr uint32_t kMaxFramesInFlight = 64;
constexpr uint32_t kLargestMtu = 4096;

// What one connection can have in flight on this device.
struct Window {
  Window(const RdmaPort& port, const LinkLayout& layout)
      : write_bytes(std::clamp(port.max_message_bytes, 1U, layout.slot_bytes)),
        requests_per_frame(ceil_div(layout.slot_bytes, write_bytes) + 1),
        frames(std::min({kMaxFramesInFlight,
                         static_cast<uint32_t>(port.adapter->limits.max_qp_wr) / requests_per_frame,
                         static_cast<uint32_t>(port.adapter->limits.max_cqe) / 2})) {
    if (frames == 0) throw Error("the device's queues are too short");
  }

  uint32_t write_bytes;         // The most for one RDMA write.
  uint32_t requests_per_frame;  // A full slot's writes, and the frame's send.
  uint32_t frames;
};

// The registered buffers for sends and receives. They lie in shared memory, because copy-on-write
// after a fork would move private pages away from the NIC.
struct Control {
  std::array<Frame, kMaxFramesInFlight> incoming;
  std::array<Frame, kMaxFramesInFlight> outgoing;
  uint64_t probe;
  std::array<std::byte, kLargestMtu> packet;  // The source and the target of a full test packet.
};

// What endpoint() tells the peer.
struct ConnectInfo {
  uint64_t inbox;
  uint64_t probe;   // The value that the peer's test write must carry.
  uint64_t packet;  // The address of Control::packet.
  uint32_t key;     // The inbox's rkey.
  uint32_t packet_key;
  QueuePair::Endpoint pair;
};

class IbTransport final : public RdmaTransport {
 public:
  IbTransport(const RdmaPort& port, const TransportContext& context, const Settings& settings)
      : port_(port),
        context_(context),
        settings_(settings),
        window_(port, context.staging.layout),
        direct_(direct_slots_if_possible()),
        host_slots_(direct_ ? nullptr
                            : register_memory(
                                  port, context.staging.host, context.staging.bytes(),
                                  IBV_ACCESS_REMOTE_WRITE | ordering_of_slots(settings.network))),
        inbox_(direct_ ? context.staging.device.data : context.staging.host),
        control_memory_(create_shared_memory(sizeof(Control)), sizeof(Control)),
        control_registration_(register_memory(port, control_memory_.data(), sizeof(Control),
                                              IBV_ACCESS_REMOTE_WRITE)),
        pair_(port, settings.network, window_.frames * window_.requests_per_frame, window_.frames,
              2 * window_.frames) {
    for (uint32_t index = 0; index < window_.frames; ++index) post_receive_at(index);
  }
  ~IbTransport() override { stop_connecting_.request_stop(); }
  IbTransport(const IbTransport&) = delete;
  IbTransport& operator=(const IbTransport&) = delete;

  [[nodiscard]] std::string_view name() const override { return "ib"; }
  [[nodiscard]] std::string description() const override {
    return concat("ib on ", port_.name, port_.is_ethernet ? " (RoCE, GID " : " (InfiniBand, GID ",
                  port_.gid.index, ')', direct_ ? ", GPUDirect by " : "",
                  direct_ ? direct_->method() : "");
  }
  [[nodiscard]] bool uses_device_memory() const override { return direct_ != nullptr; }
  [[nodiscard]] bool uses_socket() const override { return false; }

  [[nodiscard]] std::string endpoint() const override {
    return to_bytes(ConnectInfo{reinterpret_cast<uintptr_t>(inbox_), probe_,
                                reinterpret_cast<uintptr_t>(control().packet.data()), slots()->rkey,
                                control_registration_->rkey, pair_.endpoint()});
  }

  // Connecting can block for seconds on RoCE, and this thread carries other connections' data. So
  // it is left to a thread of its own, if one can be had.
  bool has_connected(std::string_view peers_endpoint) override {
    if (is_connected_) return true;
    if (!connecting_.valid()) {
      peer_ = from_bytes<ConnectInfo>(peers_endpoint);
      // After a break, calls are waiting, and another pair of ports may work.
      const Duration patience =
          context_.slots == SlotMemory::kEither ? QueuePair::kTimeToResolve : Duration::zero();
      const std::launch inline_only = std::launch::deferred;
      connecting_ = std::async(
          port_.is_ethernet ? std::launch::async | inline_only : inline_only,
          [=, this] { pair_.connect(peer_.pair, patience, stop_connecting_.get_token()); });
    }
    if (connecting_.wait_for(Duration::zero()) == std::future_status::timeout) return false;
    connecting_.get();
    is_connected_ = true;
    return true;
  }

  // A path whose MTU is smaller than the ports' loses only full packets.
  bool has_written_probe() override {
    take_probe_completions();
    if (probes_sent_ == probes_acknowledged_ && probes_sent_ < kProbes) {
      control().probe = peer_.probe;
      const QueuePair::Buffer word{&control().probe, sizeof(uint64_t), control_registration_};
      if (probes_sent_++ == 0) {
        pair_.post_write(word, {peer_.inbox + probe_offset(), peer_.key});
      } else {
        pair_.post_write({control().packet.data(), pair_.path_mtu(), control_registration_},
                         {peer_.packet, peer_.packet_key});
      }
      pair_.post_send(word);
    }
    return probes_acknowledged_ == kProbes;
  }

  [[nodiscard]] std::string probe_complaint() const override {
    if (probes_acknowledged_ == 0) return "a test write was not acknowledged";
    return concat("packets of ", pair_.path_mtu(),
                  " bytes are lost, so some switch's MTU is smaller than the ports'");
  }

  // With GPUDirect, the value is not compared: the CPU cannot read GPU memory, and GpuDirectSlots
  // has already tested that writes arrive there.
  bool has_read_probe() override {
    take_probe_completions();
    auto* word = reinterpret_cast<uint64_t*>(inbox_ + probe_offset());
    return probes_heard_of_ == kProbes && (direct_ || std::atomic_ref(*word).load() == probe_);
  }

  uint64_t post(const Frame& frame, uint32_t offset, const std::byte* source) override {
    if (source != nullptr) std::copy_n(source, frame.bytes, outbox() + offset);
    backlog_.push_back({frame, offset});
    transmit();
    return transmitted_ + backlog_.size();
  }
  bool has_dispatched(uint64_t ticket) override { return ticket <= acknowledged_; }
  Delivery check_delivery() override { return {acknowledged_, acknowledged_}; }

  bool poll(bool is_socket_readable) override {
    const std::span<const ibv_wc> completions = pair_.poll();
    for (const ibv_wc& completion : completions) {
      if (completion.opcode == IBV_WC_RECV) {
        receive(completion);
      } else {
        ++acknowledged_;
      }
    }
    if (++polls_ % kPollsPerEventCheck == 0) {
      port_.adapter->read_events(settings_.log);
      if (completions.empty()) check_for_silence();
    }
    transmit();
    const bool moved = deliver() || !completions.empty();
    // The peer closes its socket only after its last frame is acknowledged, and so is in our
    // completion queue. The end is reported once a later poll has found nothing left to deliver.
    if (has_peer_closed_ && !moved && arrived_.empty())
      throw PeerClosed("closed by the other side");
    if (!failure_.empty() && !moved && arrived_.empty()) throw LinkError(failure_);
    has_peer_closed_ |= is_socket_readable;
    return moved || has_peer_closed_;
  }

 private:
  static constexpr int kProbes = 2;
  static constexpr uint32_t kPollsPerEventCheck = 16;

  struct Pending {
    Frame frame;
    uint32_t offset;
  };

  [[nodiscard]] std::unique_ptr<GpuDirectSlots> direct_slots_if_possible() const {
    const DeviceMemory& device = context_.staging.device;
    // After a break, slots on the GPU must stay there, so a port at any distance will do.
    if (context_.slots == SlotMemory::kDevice)
      return std::make_unique<GpuDirectSlots>(port_, context_.staging, settings_.network);
    const auto path = std::ranges::find(device.ports, port_.name, &PortPath::port);
    if (context_.slots == SlotMemory::kHost || device.data == nullptr ||
        path == device.ports.end() || !path->is_within(settings_.network.gpu_direct_reach)) {
      return nullptr;
    }
    try {
      return std::make_unique<GpuDirectSlots>(port_, context_.staging, settings_.network);
    } catch (const Error& error) {
      settings_.log.warn(error.what(), port_.name,
                         " cannot reach the GPU's memory, so data passes through the host's");
      return nullptr;
    }
  }

  [[nodiscard]] const Registration& slots() const {
    return direct_ ? direct_->registration() : host_slots_;
  }
  [[nodiscard]] Control& control() const { return control_memory_.as<Control>(); }
  [[nodiscard]] std::byte* outbox() const { return inbox_ + context_.staging.layout.end(); }
  [[nodiscard]] size_t probe_offset() const { return context_.stripe * sizeof(uint64_t); }

  // The queue pair's own retries go on for several times as long, while another path may be
  // working.
  void check_for_silence() {
    using namespace std::chrono_literals;
    const Duration limit = std::max<Duration>(2 * settings_.network.time_to_resend() + 500ms, 3s);
    const uint64_t awaited = transmitted_ > acknowledged_ ? acknowledged_ + 1 : 0;
    if (std::exchange(awaited_, awaited) != awaited) awaited_since_ = Clock::now();
    if (awaited != 0 && failure_.empty() && Clock::now() > awaited_since_ + limit)
      failure_ = concat("RDMA from ", port_.name, ": no answer");
  }

  void post_receive_at(uint64_t index) {
    pair_.post_receive(index,
                       {&control().incoming.at(index), sizeof(Frame), control_registration_});
  }

  void take_probe_completions() {
    for (const ibv_wc& completion : pair_.poll()) {
      const bool is_theirs = completion.opcode == IBV_WC_RECV;
      ++(is_theirs ? probes_heard_of_ : probes_acknowledged_);
      if (is_theirs) post_receive_at(completion.wr_id);
    }
  }

  // Posts as much of the backlog as the window allows. post() must not throw, so a failure is kept
  // for poll().
  void transmit() {
    try {
      for (; failure_.empty() && !backlog_.empty() && transmitted_ < acknowledged_ + window_.frames;
           backlog_.pop_front()) {
        const auto& [frame, offset] = backlog_.front();
        for (uint32_t done = 0; done < frame.bytes; done += window_.write_bytes) {
          pair_.post_write({outbox() + offset + done,
                            std::min(frame.bytes - done, window_.write_bytes), slots()},
                           {peer_.inbox + offset + done, peer_.key});
        }
        Frame& copy = control().outgoing.at(transmitted_++ % window_.frames) = frame;
        pair_.post_send({&copy, sizeof(Frame), control_registration_});
      }
    } catch (const Error& error) {
      failure_ = error.what();
    }
  }

  void receive(const ibv_wc& completion) {
    if (completion.byte_len != sizeof(Frame)) throw Error("a frame has the wrong size");
    arrived_.push_back(control().incoming.at(completion.wr_id));
    post_receive_at(completion.wr_id);
  }

  // Records the frames whose payloads have landed, and returns whether there were any. One flush
  // covers all frames that arrived before it started.
  bool deliver() {
    const bool must_flush = direct_ && context_.staging.device.needs_flush;
    size_t landed = must_flush ? 0 : arrived_.size();
    if (being_flushed_ > 0 && direct_->has_flushed()) landed = std::exchange(being_flushed_, 0);
    const size_t before = arrived_.size();
    while (!arrived_.empty() && (before - arrived_.size() < landed ||
                                 (being_flushed_ == 0 && arrived_.front().bytes == 0))) {
      context_.flow.record(arrived_.front());
      arrived_.pop_front();
    }
    if (being_flushed_ == 0 && !arrived_.empty()) {
      direct_->start_flush();
      being_flushed_ = arrived_.size();
    }
    return arrived_.size() < before;
  }

  const RdmaPort& port_;
  TransportContext context_;
  const Settings& settings_;
  Window window_;
  std::unique_ptr<GpuDirectSlots> direct_;
  Registration host_slots_;
  std::byte* inbox_;
  Mapping control_memory_;
  Registration control_registration_;
  QueuePair pair_;  // Declared after the memory that it uses, so that it is destroyed first.
  ConnectInfo peer_{};
  bool is_connected_ = false;
  std::stop_source stop_connecting_;
  std::future<void> connecting_;  // Its destructor waits for the thread, which uses the above.

  uint64_t probe_ = random_word();
  int probes_sent_ = 0;
  int probes_acknowledged_ = 0;
  int probes_heard_of_ = 0;

  std::deque<Pending> backlog_;
  uint64_t transmitted_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t awaited_ = 0;  // The oldest ticket that was unacknowledged at the last check, or zero.
  Clock::time_point awaited_since_;
  std::string failure_;
  std::deque<Frame> arrived_;  // Received, but not yet recorded.
  // How many frames at the front of `arrived_` the pending flush covers.
  size_t being_flushed_ = 0;
  bool has_peer_closed_ = false;
  uint32_t polls_ = 0;
};

}  // namespace

std::unique_ptr<RdmaTransport> make_rdma_transport(const RdmaPort& port,
                                                   const TransportContext& context,
                                                   const Settings& settings) {
  port.adapter->read_events(settings.log);
  if (const std::string reason = why_unusable(port); !reason.empty()) throw Error(reason);
  return std::make_unique<IbTransport>(port, context, settings);
}

}  // namespace mycoll
