#include "net/control/handshake.h"

#include "base/wire_version.h"

namespace mycoll {
namespace {

// Which message of the handshake a tag belongs to, so that one's tag is not valid for another.
enum class Phase : uint8_t { kHello, kReply, kProof };

struct SignedHello {
  Hello hello;
  uint64_t tag;
};

struct ServerReply {
  uint64_t nonce;
  uint64_t tag;
};

uint64_t tag_of(const Secret& secret, Phase phase, const Hello& hello, uint64_t server_nonce) {
  const std::string message = to_bytes(phase) + to_bytes(hello) + to_bytes(server_nonce);
  return keyed_hash(secret, std::as_bytes(std::span(message)));
}

void expect_tag(uint64_t given, uint64_t wanted) {
  if (given != wanted) throw Error("the other side does not know this job's secret");
}

}  // namespace

HandshakeClient::HandshakeClient(Socket socket, const Credentials& credentials,
                                 const ConnectionId& id, bool is_forwarded)
    : control_(std::move(socket)),
      secret_(credentials.secret),
      hello_{wire_version(),
             id.generation,
             credentials.rank,
             id.peer,
             static_cast<uint16_t>(id.topic),
             static_cast<uint16_t>(is_forwarded),
             static_cast<uint16_t>(id.stripe),
             static_cast<uint16_t>(id.path),
             random_word()} {
  control_.send(to_bytes(SignedHello{hello_, tag_of(secret_, Phase::kHello, hello_, 0)}));
}

bool HandshakeClient::has_reply() {
  const std::optional<std::string> message = control_.receive();
  if (!message) return false;
  const auto reply = from_bytes<ServerReply>(*message);
  expect_tag(reply.tag, tag_of(secret_, Phase::kReply, hello_, reply.nonce));
  their_nonce_ = reply.nonce;
  return true;
}

void HandshakeClient::prove_itself() {
  control_.send(to_bytes(tag_of(secret_, Phase::kProof, hello_, their_nonce_)));
}

std::optional<bool> HandshakeClient::is_kept() {
  const std::optional<std::string> message = control_.receive();
  return message ? std::optional(from_bytes<uint8_t>(*message) != 0) : std::nullopt;
}

std::optional<ConnectionId> HandshakeServer::advance() {
  const Secret& secret = credentials_.secret;
  while (const std::optional<std::string> message = control_.receive()) {
    if (hello_) {
      expect_tag(from_bytes<uint64_t>(*message), tag_of(secret, Phase::kProof, *hello_, nonce_));
      return ConnectionId{hello_->from, static_cast<Topic>(hello_->topic), hello_->stripe,
                          hello_->path, hello_->generation};
    }
    const auto [hello, tag] = from_bytes<SignedHello>(*message);
    expect_tag(tag, tag_of(secret, Phase::kHello, hello, 0));
    if (hello.version != wire_version() || hello.to != credentials_.rank || hello.from < 0 ||
        hello.from >= credentials_.ranks || hello.from == hello.to ||
        hello.topic >= kNetworkTopicCount || hello.stripe >= kMaxStripes ||
        hello.path >= kMaxPaths) {
      throw Error("the connection is not meant for this rank");
    }
    hello_ = hello;
    nonce_ = random_word();
    control_.send(to_bytes(ServerReply{nonce_, tag_of(secret, Phase::kReply, hello, nonce_)}));
  }
  return std::nullopt;
}

void HandshakeServer::send_verdict(bool keeps) {
  control_.send(to_bytes(static_cast<uint8_t>(keeps)));
}

}  // namespace mycoll
