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

// Whether a peer that opens this connection expects us to begin polling it.
bool starts_cpu_links(const ConnectionId& id) {
  return id.topic == Topic::kCpuLinks && id.path == 0;
}

}  // namespace

Network::Network(const Credentials& credentials, const std::vector<Interface>& chosen, Log log)
    : manager_(std::make_unique<ConnectionManager>(credentials, chosen, epoll_, log)), log_(log) {}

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

void Network::close(const std::string& goodbye) {
  const std::scoped_lock lock(handling_, mutex_);
  if (std::exchange(is_closed_, true)) return;
  for (auto& [peer, control] : controls_) control.send(kGoodbye + goodbye);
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
  return forwarded_.contains(id);
}

std::optional<Socket> Network::take(const ConnectionId& id) {
  const std::scoped_lock lock(mutex_);
  if (!is_closed_ && asked_.insert(id).second) {
    connect({id.peer, Topic::kControl});
    connect(id);
  }
  auto found = untaken_.extract(id);
  if (found.empty()) return std::nullopt;
  update_has_incoming();
  return std::move(found.mapped());
}

std::vector<int> Network::incoming_peers() const {
  const std::scoped_lock lock(mutex_);
  std::vector<int> peers;
  for (const auto& [id, socket] : untaken_) {
    if (starts_cpu_links(id)) peers.push_back(id.peer);
  }
  return peers;
}

void Network::broadcast(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  broadcasts_.push_back(concat(kMessage, message));
  for (auto& [peer, control] : controls_) control.send(broadcasts_.back());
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
  if (!losses_.contains(peer) || losses_.at(peer).evidence != Evidence::kControlSocketClosed)
    return std::nullopt;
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
    const bool has_ended =
        epoll_.is_ready(control.socket()) && read_control_socket(peer, control, received);
    entry = has_ended ? controls_.erase(entry) : std::next(entry);
  }
  const size_t untaken_before = untaken_.size();
  for (ConnectionManager::Result& result : manager_->serve()) admit(std::move(result));
  deliver_published();
  const bool has_new_sockets = untaken_.size() > untaken_before;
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
  manager_->connect(id, directory_->routes_for(id));
  SocketThread::instance().wake();
}

void Network::deliver_published() {
  for (auto& [peer, is_owed] : subscribers_) {
    const auto control = controls_.find(peer);
    if (!is_owed || control == controls_.end() || !control->second.has_sent_all()) continue;
    control->second.send(published_);
    is_owed = false;
  }
}

void Network::admit(ConnectionManager::Result result) {
  const int peer = result.id.peer;
  if (!result.socket.is_open() && result.id.path != 0) {
    return log_.info("a further path to rank ", peer, " does not work (", result.failure, ')');
  }
  if (!result.socket.is_open()) {
    return record_loss(peer, Evidence::kUnreachable,
                       concat("had ended or could not be reached (", result.failure, ')'));
  }
  if (result.id.topic == Topic::kForwarding) return forward(std::move(result));
  if (result.is_forwarded) forwarded_.insert(result.id);
  // The peer is reachable after all: a firewall may allow connecting in only one direction.
  std::erase_if(losses_, [&](const auto& entry) {
    return entry.first == peer && entry.second.evidence == Evidence::kUnreachable;
  });
  if (result.id.topic != Topic::kControl) {
    untaken_.emplace(result.id, std::move(result.socket));
    return update_has_incoming();
  }
  try {
    epoll_.watch(result.socket, Epoll::kOnChange);
  } catch (const Error& error) {
    return record_loss(peer, Evidence::kLostConnection,
                       concat("lost its control connection (", error.what(), ')'));
  }
  ControlSocket& control =
      controls_.try_emplace(peer, std::move(result.socket), ControlSocket::kLongMessage)
          .first->second;
  for (const std::string& message : broadcasts_) control.send(message);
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

bool Network::read_control_socket(int peer, ControlSocket& control, Received& received) const {
  try {
    while (const std::optional<std::string> message = control.receive()) {
      if (message->starts_with(kMessage)) received.messages.emplace_back(peer, message->substr(1));
      if (message->starts_with(kGoodbye)) {
        received.goodbyes[peer] = message->substr(1);
        received.losses.emplace_back(peer, Evidence::kGoodbye, "left the group");
      }
    }
    return false;
  } catch (const ConnectionReset&) {
    if (forwarded_.contains({peer, Topic::kControl})) {
      received.losses.emplace_back(peer, Evidence::kLostConnection,
                                   "lost the rank that forwarded its connection");
    } else {
      received.losses.emplace_back(peer, Evidence::kControlSocketClosed, "exited");
    }
  } catch (const PeerClosed&) {
    received.losses.emplace_back(peer, Evidence::kControlSocketClosed, "exited");
  } catch (const Error& error) {
    received.losses.emplace_back(peer, Evidence::kLostConnection,
                                 concat("lost its control connection (", error.what(), ')'));
  }
  return true;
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
}

void Network::update_has_incoming() {
  has_incoming_ = std::ranges::any_of(
      untaken_, [](const auto& entry) { return starts_cpu_links(entry.first); });
}

}  // namespace mycoll
