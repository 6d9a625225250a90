// How two ranks prove to each other that they know the group's secret, without sending it.
//
//   caller    Hello: who calls whom for what, a random number, and a tag over all that
//   answerer  another random number, and a tag over both
//   caller    a third tag over both
//   answerer  whether it keeps the connection
//
// A stranger gets no answer at all, and a recorded conversation is of no use to it.
#pragma once

#include <optional>

#include "net/control/control_socket.h"
#include "net/secret.h"
#include "net/topic.h"

namespace mycoll {

struct Credentials {
  Secret secret;
  int rank;
  int ranks;
};

struct Hello {
  int64_t version;
  int32_t from;
  int32_t to;
  uint32_t topic;
  uint32_t stripe;
  uint64_t nonce;
};

// Both halves throw an Error if the other side hangs up or is not who it should be.
class HandshakeClient {
 public:
  HandshakeClient(Socket socket, const Credentials& credentials, const ConnectionId& id);

  // Whether the right rank has answered. The caller may then go on, or hang up.
  bool hears_answer();
  void prove_itself();
  // Empty until the verdict comes.
  std::optional<bool> is_kept();

  [[nodiscard]] ControlSocket& control() { return control_; }

 private:
  ControlSocket control_;
  Secret secret_;
  Hello hello_;
  uint64_t their_nonce_ = 0;
};

class HandshakeServer {
 public:
  HandshakeServer(Socket socket, const Credentials& credentials)
      : control_(std::move(socket)), credentials_(credentials) {}

  // Empty until the caller has proved itself.
  std::optional<ConnectionId> advance();
  void send_verdict(bool keeps);

  [[nodiscard]] bool has_valid_hello() const { return hello_.has_value(); }
  [[nodiscard]] ControlSocket& control() { return control_; }

 private:
  ControlSocket control_;
  Credentials credentials_;
  std::optional<Hello> hello_;
  uint64_t nonce_ = 0;
};

}  // namespace mycoll
