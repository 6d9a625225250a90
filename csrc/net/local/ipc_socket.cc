#include "net/local/ipc_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "net/secret.h"

namespace mycoll {
namespace {

struct Datagram {
  uint64_t secret;
  int32_t sender;
  uint8_t topic;
  uint8_t ok;
  uint16_t text_bytes;
  std::array<char, IpcMessage::kMaxText> text;
};

// A datagram with room for descriptors, in the shape that sendmsg and recvmsg want.
struct MessageBuffer {
  MessageBuffer() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  MessageBuffer(const MessageBuffer&) = delete;
  MessageBuffer& operator=(const MessageBuffer&) = delete;

  Datagram datagram{};
  iovec body{&datagram, sizeof(datagram)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(IpcMessage::kMaxFds * sizeof(int))> control{};
  msghdr header{};
};

struct SocketName {
  explicit SocketName(const IpcAddress& ipc_socket) {
    const std::string name = concat('\0', "mycoll-", std::hex, ipc_socket.name);
    address.sun_family = AF_UNIX;
    std::ranges::copy(name, address.sun_path);
    bytes = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t bytes;
};

// The errno of connecting to `address`, or zero if that works.
int obstacle_to(const IpcAddress& address) {
  const SocketName name(address);
  const Fd probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return probe.is_open() && connect(probe.number(), name.get(), name.bytes) == 0 ? 0 : errno;
}

}  // namespace

IpcSocket::IpcSocket(int rank, int ranks)
    : rank_(rank),
      ranks_(ranks),
      address_{random_word(), random_word()},
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket") {
  const SocketName name(address_);
  if (bind(socket_.number(), name.get(), name.bytes) != 0) throw_errno("bind");
}

bool IpcSocket::is_within_reach(const IpcAddress& address) {
  errno = obstacle_to(address);
  // Calling such a peer remote would leave the ranks disagreeing on who shares a host.
  if (errno == EMFILE || errno == ENFILE) throw_errno("socket");
  return errno == 0;
}

// Only ECONNREFUSED proves that the socket is gone. Any other error may mean that this process has
// run out of descriptors.
bool IpcSocket::is_open(const IpcAddress& address) { return obstacle_to(address) != ECONNREFUSED; }

IpcSocket::Delivery IpcSocket::send(const IpcAddress& to, Topic topic, const IpcMessage& message,
                                    const std::vector<int>& fds) {
  MessageBuffer buffer;
  Datagram& datagram = buffer.datagram;
  datagram.secret = to.secret;
  datagram.sender = rank_;
  datagram.topic = static_cast<uint8_t>(topic);
  datagram.ok = message.ok ? 1 : 0;
  datagram.text_bytes = message.text.copy(datagram.text.data(), datagram.text.size());

  SocketName name(to);
  buffer.header.msg_name = &name.address;
  buffer.header.msg_namelen = name.bytes;
  if (!fds.empty()) {
    cmsghdr* rights = CMSG_FIRSTHDR(&buffer.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(fds.size() * sizeof(int));
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size() * sizeof(int));
  }
  buffer.header.msg_controllen = fds.empty() ? 0 : CMSG_SPACE(fds.size() * sizeof(int));

  if (sendmsg(socket_.number(), &buffer.header, MSG_NOSIGNAL) >= 0) return Delivery::kDelivered;
  if (errno == ECONNREFUSED) return Delivery::kClosed;
  if (errno != EAGAIN && errno != EINTR && errno != ETOOMANYREFS) throw_errno("sendmsg");
  // The receiver's queue is full. Drain our own, since the receiver may be stuck sending to us.
  await_message(std::chrono::milliseconds(1));
  collect();
  return Delivery::kTryAgain;
}

std::optional<IpcMessage> IpcSocket::receive(Topic topic) {
  std::deque<IpcMessage>& messages = arrived_.at(static_cast<size_t>(topic));
  collect();
  if (messages.empty()) return std::nullopt;
  IpcMessage message = std::move(messages.front());
  messages.pop_front();
  return message;
}

void IpcSocket::await_message(Duration limit) const {
  pollfd readable{socket_.number(), POLLIN, 0};
  poll(&readable, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(limit).count()));
}

void IpcSocket::collect() {
  while (collect_one()) {
  }
}

bool IpcSocket::collect_one() {
  MessageBuffer buffer;
  const ssize_t bytes = recvmsg(socket_.number(), &buffer.header, MSG_CMSG_CLOEXEC);
  if (bytes < 0 && errno != EAGAIN && errno != EINTR) throw_errno("recvmsg");
  if (bytes < 0) return false;

  // Take ownership of the descriptors before validating, so that those of a dropped message are
  // closed.
  IpcMessage message;
  const cmsghdr* rights = CMSG_FIRSTHDR(&buffer.header);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof(int));
      message.fds.emplace_back(number);
    }
  }

  const Datagram& datagram = buffer.datagram;
  if (bytes != sizeof(datagram) || datagram.secret != address_.secret || datagram.sender < 0 ||
      datagram.sender >= ranks_ || datagram.topic >= arrived_.size() ||
      datagram.text_bytes > datagram.text.size()) {
    return true;
  }
  if ((buffer.header.msg_flags & MSG_CTRUNC) != 0) {
    throw Error("too many open files to receive a peer's memory; raise `ulimit -n`");
  }
  message.sender = datagram.sender;
  message.ok = datagram.ok != 0;
  message.text.assign(datagram.text.data(), datagram.text_bytes);
  arrived_.at(datagram.topic).push_back(std::move(message));
  return true;
}

}  // namespace mycoll
