// How two ranks prove to each other that they know the group's secret, without sending it. A tag is
// a keyed_hash() under that secret.
//
//   client  Hello: both ranks, the rest of the ConnectionId and a nonce, with a tag over all that
//   server  its own nonce, and a tag over the Hello and that nonce
//   client  its proof: a different tag over the Hello and the server's nonce
//   server  its verdict: whether it keeps the connection
//
// A Hello without a valid tag gets no reply, and the nonces make a recorded handshake useless.
#pragma once

#include <optional>

#include "net/control/control_socket.h"
#include "net/secret.h"
#include "net/topic.h"

namespace mycoll {

// What a rank needs for a handshake: the group's secret, its own rank and the group's size.
struct Credentials {
  Secret secret;
  int rank;
  int ranks;
};

// The client's first message.
struct Hello {
  int32_t version;  // The client's wire_version().
  uint32_t generation;
  int32_t from;
  int32_t to;
  uint16_t topic;
  uint16_t is_forwarded;  // Whether another rank lies between the client and the server.
  uint16_t stripe;
  uint16_t path;
  uint64_t nonce;
};

// The connecting side of the handshake. Call has_reply() until it is true, then prove_itself(),
// then is_kept(). None blocks. Reading throws an Error if the server closes the connection or does
// not know the secret.
class HandshakeClient {
 public:
  // Sends the Hello, as soon as `socket` is connected.
  HandshakeClient(Socket socket, const Credentials& credentials, const ConnectionId& id,
                  bool is_forwarded = false);

  // Whether the server's reply has arrived, which proves that it is the intended rank. The client
  // may then go on, or drop the connection.
  bool has_reply();
  // Sends the client's proof.
  void prove_itself();
  // The server's verdict: whether it keeps the connection. Empty until the verdict has arrived.
  std::optional<bool> is_kept();

  [[nodiscard]] ControlSocket& control() { return control_; }

 private:
  ControlSocket control_;
  Secret secret_;
  Hello hello_;
  uint64_t their_nonce_ = 0;
};

// The accepting side of the handshake. No function blocks.
class HandshakeServer {
 public:
  HandshakeServer(Socket socket, const Credentials& credentials)
      : control_(std::move(socket)), credentials_(credentials) {}

  // Handles what the client has sent, and returns the connection's ID once the client's proof has
  // arrived. Throws an Error if the client closes the connection, does not know the secret, or
  // sends a Hello that is not valid for this rank.
  std::optional<ConnectionId> advance();
  // Tells the client whether this side keeps the connection. Call it once advance() returns an ID.
  void send_verdict(bool keeps);

  [[nodiscard]] bool has_valid_hello() const { return hello_.has_value(); }
  [[nodiscard]] bool is_forwarded() const { return hello_ && hello_->is_forwarded != 0; }
  [[nodiscard]] ControlSocket& control() { return control_; }

 private:
  ControlSocket control_;
  Credentials credentials_;
  std::optional<Hello> hello_;
  uint64_t nonce_ = 0;
};

}  // namespace mycoll
