#include "net/control/network.h"

#include <thread>
#include <utility>

#include "base/interrupt.h"
#include "base/text.h"

namespace mycoll {
namespace {

// The first byte of everything that is sent over a control socket.
constexpr char kMessage = 'm';
constexpr char kGoodbye = 'g';

// How long after a sign of a peer's end its data may still arrive. Data travels on other
// connections than the control socket, and may have to be retransmitted.
constexpr std::chrono::seconds kTimeForLastData(1);

// The socket thread always reads control sockets, so the kernel can be left to end silent ones.
constexpr std::chrono::seconds kControlProbeInterval(1);
constexpr std::chrono::seconds kLongestControlSilence(4);

// Whether a peer that opens this connection expects us to begin polling it.
bool starts_cpu_links(const ConnectionId& id) {
  return id.topic == Topic::kCpuLinks && id.path == 0;
}

}  // namespace

Network::Network(const Credentials& credentials, const std::vector<Interface>& chosen, Log log)
    : manager_(std::make_unique<ConnectionManager>(credentials, chosen, epoll_, log)),
      log_(log),
      outages_(credentials.rank, log) {}

std::string Network::listing() const {
  const std::scoped_lock lock(mutex_);
  return write_listing(manager_->interfaces());
}

void Network::set_directory(std::shared_ptr<const Directory> directory) {
  const std::scoped_lock lock(mutex_);
  directory_ = std::move(directory);
}

void Network::open(Handlers handlers) {
  handlers_ = std::move(handlers);
  SocketThread::instance().add(shared_from_this());
}

void Network::become_patient() {
  const std::scoped_lock lock(mutex_);
  if (manager_) manager_->become_patient();
}

void Network::close(const std::string& goodbye) {
  const std::scoped_lock lock(handling_, mutex_);
  if (std::exchange(is_closed_, true)) return;
  for (auto& [peer, control] : controls_) control.socket.send(kGoodbye + goodbye);
  controls_.clear();
  untaken_.clear();
  has_incoming_ = false;
  manager_->keep_only_forwarding();
  stop_listening_if_unused();
}

// Ranks whose control sockets pass through this one may yet open connections for data.
void Network::stop_listening_if_unused() {
  if (!is_closed_ || (forwarder_ && !forwarder_->is_idle())) return;
  manager_.reset();
  SocketThread::instance().remove(*this);
}

void Network::wait_while_forwarding(Clock::time_point deadline) const {
  constexpr std::chrono::seconds kLongestSilence(30);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Forwarder> forwarder = forwarder_;
  lock.unlock();
  const InterruptWatch interrupt;
  while (forwarder && !forwarder->is_idle() && !interrupt.is_due() &&
         Clock::now() < std::min(deadline, forwarder->last_active() + kLongestSilence)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool Network::is_forwarded(const ConnectionId& id) const {
  const std::scoped_lock lock(mutex_);
  return forwarded_.contains(id.key());
}

void Network::request(const ConnectionId& id) {
  const std::scoped_lock lock(mutex_);
  if (uint32_t& first_unasked = first_unasked_[id.key()]; id.generation >= first_unasked) {
    first_unasked = id.generation + 1;
    connect({id.peer, Topic::kControl});
    connect(id);
  }
}

std::optional<Socket> Network::take(const ConnectionId& id) {
  request(id);
  const std::scoped_lock lock(mutex_);
  const auto found = untaken_.find(id.key());
  if (found == untaken_.end() || found->second.id.generation > id.generation) return std::nullopt;
  Untaken untaken = std::move(untaken_.extract(found).mapped());
  update_has_incoming();
  if (untaken.id.generation < id.generation) return std::nullopt;
  return std::move(untaken.socket);
}

void Network::record_break(int peer, const Socket& socket, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (!has_ended(peer)) outages_.begin(peer, reason, Clock::now() - socket.silence());
}

void Network::record_rdma_outage(const ConnectionId& id, RdmaOutage outage) {
  const std::scoped_lock lock(mutex_);
  if (!has_ended(id.peer)) outages_.begin_for_rdma(id, std::move(outage));
}

void Network::end_rdma_outage(const ConnectionId& id) {
  const std::scoped_lock lock(mutex_);
  outages_.end_for_rdma(id);
}

std::string Network::own_fault() const {
  const std::scoped_lock lock(mutex_);
  return outages_.own_fault();
}

std::optional<uint32_t> Network::later_generation_of(const ConnectionId& id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = untaken_.find(id.key());
  if (found == untaken_.end() || found->second.id.generation <= id.generation) return std::nullopt;
  return found->second.id.generation;
}

uint64_t Network::outages() const {
  const std::scoped_lock lock(mutex_);
  return outages_.count();
}

void Network::reset_outages() {
  const std::scoped_lock lock(mutex_);
  outages_.reset_count();
}

std::vector<int> Network::incoming_peers() const {
  const std::scoped_lock lock(mutex_);
  std::vector<int> peers;
  for (const auto& [key, untaken] : untaken_) {
    if (starts_cpu_links(untaken.id)) peers.push_back(untaken.id.peer);
  }
  return peers;
}

void Network::broadcast(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  broadcasts_.push_back(concat(kMessage, message));
  for (auto& [peer, control] : controls_) control.socket.send(broadcasts_.back());
}

void Network::add_subscriber(int peer) {
  const std::scoped_lock lock(mutex_);
  subscribers_[peer] = !published_.empty();
  connect({peer, Topic::kControl});
}

void Network::publish(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  published_ = concat(kMessage, message);
  for (auto& [peer, is_owed] : subscribers_) is_owed = true;
  deliver_published();
}

std::atomic<uint64_t>& Network::last_heard_from(int peer) {
  const std::scoped_lock lock(mutex_);
  return last_heard_[peer];
}

std::optional<Network::Ending> Network::ending_of(int peer) const {
  const std::scoped_lock lock(mutex_);
  if (goodbyes_.contains(peer)) return Ending{goodbyes_.at(peer), 0};
  if (!losses_.contains(peer) || losses_.at(peer).evidence != Evidence::kExit) return std::nullopt;
  return Ending{std::nullopt, last_heard_.contains(peer) ? last_heard_.at(peer).load() : 0};
}

void Network::record_lost_connection(int peer, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  record_loss(peer, Evidence::kLostConnection, concat("lost its connection (", reason, ')'));
}

std::string Network::loss_of(int peer) const {
  const std::scoped_lock lock(mutex_);
  const auto found = losses_.find(peer);
  if (found == losses_.end() || Clock::now() < found->second.counts_from) return "";
  return found->second.text;
}

std::string Network::describe_attempts(int peer) const {
  const std::scoped_lock lock(mutex_);
  if (std::string refusals = outages_.describe_for_rdma(peer); !refusals.empty()) return refusals;
  return manager_ ? manager_->describe_attempts(peer) : "";
}

bool Network::serve() {
  const std::scoped_lock handling(handling_);
  std::unique_lock lock(mutex_);
  if (!manager_) return false;
  epoll_.refresh();
  Received received;
  for (auto entry = controls_.begin(); entry != controls_.end();) {
    auto& [peer, control] = *entry;
    const bool is_over =
        epoll_.is_ready(control.socket.socket()) && read_control_socket(peer, control, received);
    entry = is_over ? controls_.erase(entry) : std::next(entry);
  }
  std::vector<ConnectionManager::Result> results = manager_->serve();
  const bool has_new_sockets = !is_closed_ && !results.empty();
  for (ConnectionManager::Result& result : results) admit(std::move(result));
  deliver_published();
  outages_.warn_of_long_ones();
  const bool is_busy = manager_->is_busy();
  stop_listening_if_unused();
  lock.unlock();

  for (const auto& [peer, message] : received.messages) handlers_.on_message(peer, message);
  if (has_new_sockets) handlers_.on_incoming();

  // A peer's end is recorded only now, so that nobody sees it before that peer's last messages.
  lock.lock();
  goodbyes_.merge(received.goodbyes);
  for (auto& [peer, evidence, text] : received.losses) record_loss(peer, evidence, std::move(text));
  return is_busy;
}

void Network::connect(const ConnectionId& id) {
  if (is_closed_ || has_ended(id.peer)) return;
  manager_->connect(id, directory_->routes_for(id));
  SocketThread::instance().wake();
}

void Network::deliver_published() {
  for (auto& [peer, is_owed] : subscribers_) {
    const auto control = controls_.find(peer);
    if (!is_owed || control == controls_.end() || !control->second.socket.has_sent_all()) continue;
    control->second.socket.send(published_);
    is_owed = false;
  }
}

void Network::admit(ConnectionManager::Result result) {
  const ConnectionId id = result.id;
  if (!result.socket.is_open()) return record_failure(result);
  if (id.topic == Topic::kForwarding) return forward(std::move(result));
  // The peer is reachable after all: a firewall may allow connecting in only one direction.
  std::erase_if(losses_, [&](const auto& entry) {
    return entry.first == id.peer && entry.second.evidence == Evidence::kUnreachable;
  });
  if (id.generation > 0) outages_.end(id.peer, result.socket.peer_text());
  if (id.topic == Topic::kControl) return admit_control(std::move(result));
  forwarded_.erase(id.key());
  if (result.is_forwarded) forwarded_.insert(id.key());
  untaken_.insert_or_assign(id.key(), Untaken{id, std::move(result.socket)});
  if (id.generation > 0) ++replacements_;
  update_has_incoming();
}

// Whatever was sent over an earlier control socket may have been lost with it, and is sent again.
void Network::admit_control(ConnectionManager::Result result) try {
  const int peer = result.id.peer;
  epoll_.watch(result.socket, Epoll::kOnChange);
  result.socket.probe_every(kControlProbeInterval, kLongestControlSilence);
  if (const auto old = controls_.extract(peer)) old.mapped().socket.socket().reset_on_close(true);
  ControlSocket control(std::move(result.socket), ControlSocket::kLongMessage);
  for (const std::string& message : broadcasts_) control.send(message);
  if (subscribers_.contains(peer)) subscribers_[peer] = !published_.empty();
  controls_.try_emplace(peer, std::move(control), result.id.generation, result.is_forwarded);
} catch (const Error& error) {
  record_loss(result.id.peer, Evidence::kLostConnection,
              concat("lost its control connection (", error.what(), ')'));
}

void Network::record_failure(const ConnectionManager::Result& result) {
  const ConnectionId& id = result.id;
  if (id.path != 0) {
    log_.info("a further path to rank ", id.peer, " does not work (", result.failure, ')');
  } else if (id.topic == Topic::kControl && id.generation > 0 && result.has_peer_ended) {
    record_loss(id.peer, Evidence::kExit, "exited");
  } else {
    record_loss(id.peer, Evidence::kUnreachable,
                concat("had ended or could not be reached (", result.failure, ')'));
  }
}

void Network::forward(ConnectionManager::Result request) try {
  if (!forwarder_) {
    forwarder_ =
        std::make_shared<Forwarder>(std::bind_front(&Directory::may_forward_to, directory_));
  }
  forwarder_->add(std::move(request.socket), request.is_forwarded);
} catch (const Error& error) {
  log_.warn(error.what(), "cannot forward a connection of rank ", request.id.peer);
}

bool Network::read_control_socket(int peer, Control& control, Received& received) {
  try {
    while (const std::optional<std::string> message = control.socket.receive()) {
      if (message->starts_with(kMessage)) received.messages.emplace_back(peer, message->substr(1));
      if (message->starts_with(kGoodbye)) {
        received.goodbyes[peer] = message->substr(1);
        received.losses.emplace_back(peer, Evidence::kGoodbye, "left the group");
        return true;
      }
    }
    return false;
  } catch (const LinkError& error) {
    // A control socket is closed in good order only when its process ends. Whether any other end
    // means that the peer has exited shows when we connect again.
    if (control.socket.socket().is_half_closed() && !control.is_forwarded) {
      received.losses.emplace_back(peer, Evidence::kExit, "exited");
    } else {
      outages_.begin(peer, error.what(), Clock::now() - control.socket.socket().silence());
      connect({.peer = peer, .topic = Topic::kControl, .generation = control.generation + 1});
    }
  } catch (const Error& error) {
    received.losses.emplace_back(peer, Evidence::kLostConnection,
                                 concat("lost its control connection (", error.what(), ')'));
  }
  return true;
}

bool Network::has_ended(int peer) const {
  return losses_.contains(peer) && losses_.at(peer).evidence >= Evidence::kExit;
}

void Network::record_loss(int peer, Evidence evidence, std::string text) {
  // A lost connection counts only after kShutdownTimeout more: a leaving peer closes its idle
  // connections at once, but may drain the others for that long before it sends its goodbye.
  const Clock::time_point from =
      Clock::now() + kTimeForLastData +
      (evidence == Evidence::kLostConnection ? kShutdownTimeout : std::chrono::seconds(0));
  PeerLoss& loss = losses_.try_emplace(peer, evidence, text, from).first->second;
  if (evidence > loss.evidence)
    loss = {evidence, std::move(text), std::min(from, loss.counts_from)};
  if (!has_ended(peer)) return;
  outages_.forget(peer);
  if (manager_) manager_->give_up_on(peer);
}

void Network::update_has_incoming() {
  has_incoming_ = std::ranges::any_of(
      untaken_, [](const auto& entry) { return starts_cpu_links(entry.second.id); });
}

}  // namespace mycoll
