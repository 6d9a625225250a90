// Seeded random calls through the whole CPU engine, against results computed from the inputs.

#include <cstring>
#include <list>
#include <random>

#include "kernels/formats.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using Bytes = std::vector<std::byte>;

// An element of what `source` has for `target`: a whole number that bfloat16 holds exactly, though
// it cannot hold the sums.
int number_at(int source, int target, size_t index) {
  return static_cast<int>((index * 37 + static_cast<size_t>(source * 101 + target * 13)) % 256);
}

template <Dtype kDtype>
void store_as(std::byte* to, int number) {
  using Format = FormatOf<kDtype>;
  const auto value = Format::narrow(static_cast<typename Format::Wide>(number));
  std::memcpy(to, &value, sizeof(value));
}

struct Type {
  Dtype dtype;
  void (*store)(std::byte*, int);
};

constexpr std::array<Type, 5> kTypes{{{Dtype::kUint8, store_as<Dtype::kUint8>},
                                      {Dtype::kInt32, store_as<Dtype::kInt32>},
                                      {Dtype::kBfloat16, store_as<Dtype::kBfloat16>},
                                      {Dtype::kFloat32, store_as<Dtype::kFloat32>},
                                      {Dtype::kFloat64, store_as<Dtype::kFloat64>}}};

// One random call with its expected results. Ranks that use the same seed get matching calls.
class Trial {
 public:
  Trial(const GroupRanks& members, uint32_t seed) : members_(members), seed_(seed), random_(seed) {
    type_ = kTypes.at(random_() % kTypes.size());
    count_ = random_() % (size_t{2} << (random_() % 13));
    call_ = call_of(static_cast<Collective>(random_() % 9), type_.dtype, {}, {},
                    static_cast<int>(random_() % members.ranks));
    if (!has_root(call_.collective)) call_.root = 0;
    random_.discard(members.rank);  // Alignments differ between ranks.
    lay_out();
  }

  [[nodiscard]] const Call& call() const { return call_; }

  void check() const {
    for (const Buffer& buffer : buffers_) {
      EXPECT_TRUE(buffer.memory == buffer.expected)
          << name_of(call_.collective) << " of " << count_ << ' ' << name_of(type_.dtype)
          << ", seed " << seed_ << ", rank " << members_.rank;
    }
  }

 private:
  static constexpr int kEveryone = -1;

  struct Buffer {
    Bytes memory;
    Bytes expected;
  };

  // What `source` has for `target`, or the sum of what everyone has.
  [[nodiscard]] Bytes data(int source, int target, size_t count) const {
    const size_t width = size_of(type_.dtype);
    const int first = source == kEveryone ? 0 : source;
    const int end = source == kEveryone ? members_.ranks : source + 1;
    Bytes bytes(count * width);
    for (size_t index = 0; index < count; ++index) {
      int sum = 0;
      for (int rank = first; rank < end; ++rank) sum += number_at(rank, target, index);
      type_.store(&bytes[index * width], sum);
    }
    return bytes;
  }

  [[nodiscard]] size_t uneven(int source, int target) const {
    if (has_root(call_.collective)) return count_;
    return count_ * ((seed_ + source * 7 + target * 3) % 4) / 3;
  }

  Span place(const Bytes& before, const Bytes& after) {
    const size_t offset = random_() % 17;
    Buffer& buffer = buffers_.emplace_back(Bytes(offset + after.size() + 8, std::byte{0xa5}));
    buffer.expected = buffer.memory;
    std::ranges::copy(before, buffer.memory.data() + offset);
    std::ranges::copy(after, buffer.expected.data() + offset);
    return {buffer.memory.data() + offset, after.size()};
  }
  void input(const Bytes& bytes) { call_.inputs.push_back(place(bytes, bytes)); }
  void output(const Bytes& after, const Bytes& before = {}) {
    call_.outputs.push_back(place(before, after));
  }

  void lay_out() {
    const int me = members_.rank;
    const int root = static_cast<int>(call_.root);
    const int listed = has_root(call_.collective) && me != root ? 0 : members_.ranks;
    switch (call_.collective) {
      case Collective::kAllReduce:
      case Collective::kReduce:
        if (listed > 0 && random_() % 2 == 0) {  // Ranks need not agree on working in place.
          input(data(me, 0, count_));
          return output(data(kEveryone, 0, count_));
        }
        return output(data(listed > 0 ? kEveryone : me, 0, count_), data(me, 0, count_));
      case Collective::kBroadcast:
        return output(data(root, 0, count_), data(me, 0, count_));
      case Collective::kAllGather:
      case Collective::kGather:
        for (int rank = 0; rank < listed; ++rank) output(data(rank, 0, uneven(rank, 0)));
        return input(data(me, 0, uneven(me, 0)));
      case Collective::kReduceScatter:
      case Collective::kScatter:
        for (int rank = 0; rank < listed; ++rank) input(data(me, rank, uneven(0, rank)));
        return output(data(reduces(call_.collective) ? kEveryone : root, me, uneven(0, me)));
      case Collective::kAllToAll:
        for (int rank = 0; rank < listed; ++rank) {
          input(data(me, rank, uneven(me, rank)));
          output(data(rank, me, uneven(rank, me)));
        }
        return;
      default:
        return;
    }
  }

  GroupRanks members_;
  uint32_t seed_;
  std::mt19937 random_;
  Type type_{};
  size_t count_;
  Call call_;
  std::list<Buffer> buffers_;
};

Settings with_small_slots(std::optional<Algorithm> algorithm = std::nullopt) {
  Settings settings;
  settings.algorithm = algorithm;
  settings.tuning.cpu_slot_limit = 2048;
  settings.tuning.cpu_lanes = 3;
  settings.tuning.cpu_help_from = 8192;
  settings.tuning.net_slot_limit = 2048;
  settings.tuning.net_stripes = 2;
  return settings;
}

// The parameter has a letter for each rank, and equal letters share a host. Hosts are joined by
// RDMA if there is a device, and else by TCP.
class Collectives : public ::testing::TestWithParam<std::string> {};
const auto kOwnName = [](const auto& info) { return info.param; };
INSTANTIATE_TEST_SUITE_P(OneHost, Collectives,
                         ::testing::Values("a", "aa", "aaa", "aaaaa", "aaaaaaaa"), kOwnName);
INSTANTIATE_TEST_SUITE_P(ManyHosts, Collectives,
                         ::testing::Values("ab", "abab", "abcde", "abcabaca"), kOwnName);

TEST_P(Collectives, EachAlgorithmMatchesTheReference) {
  for (const Algorithm algorithm : kAlgorithms) {
    on_hosts(GetParam(), with_small_slots(algorithm), [&](Communicator& group) {
      for (uint32_t number = 0; number < 100; ++number) {
        const Trial trial(group.members(), 1000 * GetParam().size() + number);
        group.run(trial.call());
        trial.check();
      }
      if (group.members().rank != 0 || !GetParam().starts_with("ab")) return;
      EXPECT_EQ(group.transport_to(1, false), has_rdma() ? "ib" : "tcp");
    });
  }
}

TEST_P(Collectives, BackgroundAndBlockingCallsMix) {
  on_hosts(GetParam(), with_small_slots(), [](Communicator& group) {
    std::list<Trial> trials;
    std::atomic<int> completions = 0;
    int started = 0;
    for (uint32_t seed = 0; seed < 100; ++seed) {
      const Call& call = trials.emplace_back(group.members(), seed).call();
      if ((seed + group.members().rank) % 7 == 0) {
        group.run(call);
      } else {
        group.start(call, [&](const std::exception_ptr& error) { completions += error ? 0 : 1; });
        ++started;
      }
    }
    const RequestPtr last = group.start({});
    // Sleeps instead of waiting on the request, so that only the progress thread drives the calls.
    while (!last->is_done()) std::this_thread::sleep_for(1ms);
    EXPECT_EQ(completions, started);
    for (const Trial& trial : trials) trial.check();
  });
}

TEST_P(Collectives, MessagesFindTheirReceivesInAnyOrder) {
  static constexpr int kTags = 6;
  on_hosts(GetParam(), with_small_slots(), [](Communicator& group) {
    const GroupRanks& members = group.members();
    const auto content = [](int source, int target, int tag) {
      return std::vector<int32_t>(static_cast<size_t>(700) * tag, 100 * source + 10 * target + tag);
    };
    std::list<std::vector<int32_t>> sent;
    std::vector<std::pair<int, int>> wanted;
    for (int rank = 0; rank < members.ranks; ++rank) {
      for (int tag = 0; tag < kTags; ++tag) {
        const Span span = span_of(sent.emplace_back(content(members.rank, rank, tag)));
        Call send = call_of(Collective::kSend, Dtype::kInt32, {span}, {}, rank);
        send.tag = tag;
        group.start(send);
        wanted.emplace_back(rank, tag);
      }
    }
    std::ranges::shuffle(wanted, std::mt19937(members.rank));
    for (const auto& [rank, tag] : wanted) {
      const std::vector<int32_t> expected = content(rank, members.rank, tag);
      std::vector<int32_t> received(expected.size(), -1);
      Call receive = call_of(Collective::kRecv, Dtype::kInt32, {}, {span_of(received)}, rank);
      receive.tag = tag;
      group.run(receive);
      EXPECT_EQ(received, expected);
    }
    group.close(kTimeout);
  });
}

TEST(ManyHosts, ConnectionsDoNotGrowWithTheGroup) {
  on_hosts("aabbccddeeffgghhiijjkkll", {}, [](Communicator& group) {
    const GroupRanks& members = group.members();
    for (const size_t count : {1, 200'000}) {
      std::vector<int32_t> all(count * members.ranks / 20 + members.ranks, 1);
      std::vector<int32_t> own(1);
      std::vector<Span> parts;
      parts.reserve(members.ranks);
      for (int rank = 0; rank < members.ranks; ++rank)
        parts.push_back({span_of(all).data + 4 * rank, 4});
      group.run(all_reduce(all));
      group.run(call_of(Collective::kBroadcast, Dtype::kInt32, {}, {span_of(all)}, 10));
      group.run(call_of(Collective::kReduceScatter, Dtype::kInt32, parts, {span_of(own)}));
      group.run(call_of(Collective::kAllGather, Dtype::kInt32, {span_of(own)}, parts));
      group.run({});
      EXPECT_EQ(all[5], members.ranks * members.ranks);
    }
    const auto is_connected = [&](int peer) { return !group.transport_to(peer, false).empty(); };
    EXPECT_LE(std::ranges::count_if(members.peers(), is_connected), 8);
  });
}

TEST(ManyHosts, AReceiveFromAnyRankHearsOneThatIsNotYetConnected) {
  on_hosts("abcdefgh", {}, [](Communicator& group) {
    std::vector<int32_t> value{group.members().rank};
    if (value[0] == 4)
      group.run(call_of(Collective::kSend, Dtype::kInt32, {span_of(value)}, {}, 0));
    if (value[0] != 0) return;
    group.run(call_of(Collective::kRecv, Dtype::kInt32, {}, {span_of(value)}, kAnyRank));
    EXPECT_EQ(value[0], 4);
  });
}

}  // namespace
}  // namespace mycoll::test
