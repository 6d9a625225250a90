#include "net/control/handshake.h"

#include "net/bootstrap/rendezvous.h"

namespace mycoll {
namespace {

enum class Turn : uint8_t { kHello, kAnswer, kProof };

struct SignedHello {
  Hello hello;
  uint64_t tag;
};

struct Answer {
  uint64_t nonce;
  uint64_t tag;
};

uint64_t tag_of(const Secret& secret, Turn turn, const Hello& hello, uint64_t answerers_nonce) {
  const std::string message = note_of(turn) + note_of(hello) + note_of(answerers_nonce);
  return keyed_hash(secret, std::as_bytes(std::span(message)));
}

void expect_tag(uint64_t given, uint64_t wanted) {
  if (given != wanted) throw Error("the other side does not know this job's secret");
}

}  // namespace

Caller::Caller(Socket socket, const Credentials& credentials, const Purpose& purpose)
    : line_(std::move(socket)),
      secret_(credentials.secret),
      hello_{kWireVersion,
             credentials.rank,
             purpose.peer,
             static_cast<uint32_t>(purpose.topic),
             static_cast<uint32_t>(purpose.stripe),
             random_word()} {
  line_.send(note_of(SignedHello{hello_, tag_of(secret_, Turn::kHello, hello_, 0)}));
}

bool Caller::hears_answer() {
  const std::optional<std::string> note = line_.receive();
  if (!note) return false;
  const auto answer = record_in<Answer>(*note);
  expect_tag(answer.tag, tag_of(secret_, Turn::kAnswer, hello_, answer.nonce));
  their_nonce_ = answer.nonce;
  return true;
}

void Caller::prove_itself() {
  line_.send(note_of(tag_of(secret_, Turn::kProof, hello_, their_nonce_)));
}

std::optional<bool> Caller::is_kept() {
  const std::optional<std::string> note = line_.receive();
  return note ? std::optional(record_in<uint8_t>(*note) != 0) : std::nullopt;
}

std::optional<Purpose> Answerer::advance() {
  const Secret& secret = credentials_.secret;
  while (const std::optional<std::string> note = line_.receive()) {
    if (hello_) {
      expect_tag(record_in<uint64_t>(*note), tag_of(secret, Turn::kProof, *hello_, nonce_));
      return Purpose{hello_->from, static_cast<Topic>(hello_->topic),
                     static_cast<int>(hello_->stripe)};
    }
    const auto [hello, tag] = record_in<SignedHello>(*note);
    expect_tag(tag, tag_of(secret, Turn::kHello, hello, 0));
    if (hello.version != kWireVersion || hello.to != credentials_.rank || hello.from < 0 ||
        hello.from >= credentials_.ranks || hello.from == hello.to ||
        hello.topic >= kNetworkTopicCount || hello.stripe >= kMaxStripes) {
      throw Error("the call is not meant for this rank");
    }
    hello_ = hello;
    nonce_ = random_word();
    line_.send(note_of(Answer{nonce_, tag_of(secret, Turn::kAnswer, hello, nonce_)}));
  }
  return std::nullopt;
}

void Answerer::give_verdict(bool keeps) { line_.send(note_of(static_cast<uint8_t>(keeps))); }

}  // namespace mycoll
