// What real fabrics do and Soft-RoCE does not, injected by replacing functions of libibverbs.

#include <arpa/inet.h>

#include <barrier>
#include <latch>
#include <set>

#include "net/remote/ib/verbs_api.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

// Replaces a function for as long as it lives. The replacement gets the original as its first
// argument.
template <class Result, class... Arguments>
class Injection {
 public:
  using Function = Result (*)(Arguments...);

  template <class Replacement>
  Injection(Function& entry, Replacement replacement) : entry_(entry), original_(entry) {
    static std::function<Result(Arguments...)> current;  // One for each type of replacement.
    current = std::bind_front(std::move(replacement), entry);
    entry = [](Arguments... arguments) { return current(arguments...); };
  }
  ~Injection() { entry_ = original_; }
  Injection(const Injection&) = delete;
  Injection& operator=(const Injection&) = delete;

 private:
  Function& entry_;
  Function original_;
};

class VerbsFaults : public ::testing::Test {
 protected:
  void SetUp() override {
    ports = find_rdma_ports({});
    if (ports.usable.size() < 2) GTEST_SKIP() << "it needs two RDMA devices";
    settings.tuning.net_stripes = 1;
    ::testing::internal::CaptureStderr();
  }
  void TearDown() override {
    if (!IsSkipped()) std::cerr << warnings();
  }

  static Verbs& library() { return const_cast<Verbs&>(verbs()); }  // NOLINT(*-const-cast)
  ibv_context_ops& driver_of(int rank) { return ports.usable[rank].adapter->context->ops; }

  // Ends the capture of standard error.
  const std::string& warnings() {
    if (!printed_) printed_ = ::testing::internal::GetCapturedStderr();
    return *printed_;
  }

  // Runs two ranks on two hosts, which use only their own device if `has_one_port`.
  void on_two_hosts(bool has_one_port, const std::function<void(Communicator&)>& body) {
    MemoryStore store;
    std::latch have_ended(2);
    on_threads(2, [&](const GroupRanks& members) {
      Settings own = settings;
      own.network.host_id = concat(members.rank);
      if (has_one_port) {
        own.network.adapters =
            NameFilter::parse("", ports.usable[members.rank].name, true).value_or(NameFilter());
      }
      Communicator group(store, {members, kTimeout, own, {}});
      body(group);
      have_ended.arrive_and_wait();
    });
  }

  static void sum_over(std::string_view transport, Communicator& group) {
    std::vector<int32_t> values(20'000, 1);
    group.run(all_reduce(values));
    EXPECT_EQ(values.back(), 2);
    EXPECT_EQ(group.transport_to(1 - group.members().rank, false), transport);
  }

  // Sums until both ranks use `transport`.
  static void sum_until_on(std::string_view transport, Communicator& group) {
    const Clock::time_point deadline = deadline_after(kTimeout);
    for (std::vector<int32_t> have_moved(1); have_moved[0] != 2;) {
      ASSERT_LT(Clock::now(), deadline);
      have_moved[0] = group.transport_to(1 - group.members().rank, false) == transport ? 1 : 0;
      group.run(all_reduce(have_moved));
    }
    sum_over(transport, group);
  }

  // Sums until the group fails, and returns its report.
  static Report sum_until_failure(Communicator& group, std::latch& have_connected,
                                  std::atomic<bool>& is_broken) {
    sum_over("ib", group);
    have_connected.arrive_and_wait();
    group.set_timeout(4s);
    is_broken = true;
    const auto sum_for_ever = [&] {
      for (std::vector<int32_t> values(10); true;) group.run(all_reduce(values));
    };
    EXPECT_THROW(sum_for_ever(), Fault);
    return group.failure().value_or(Report());
  }

  RdmaPorts ports;
  Settings settings;

 private:
  std::optional<std::string> printed_;
};

TEST_F(VerbsFaults, QueuePairsGetTheTimeoutTheRetriesAndThePartition) {
  std::mutex mutex;
  std::set<int> partitions;
  std::set<std::pair<int, int>> retries;
  const Injection record(library().ibv_modify_qp,
                         [&](auto original, ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
                           const std::scoped_lock lock(mutex);
                           if ((mask & IBV_QP_PKEY_INDEX) != 0) {
                             partitions.insert(std::exchange(attributes->pkey_index, 0));
                           }
                           if ((mask & IBV_QP_TIMEOUT) != 0) {
                             retries.emplace(attributes->timeout, attributes->retry_cnt);
                           }
                           return original(pair, attributes, mask);
                         });
  on_two_hosts(true, std::bind_front(sum_over, "ib"));
  settings.network.partition_index = 3;
  settings.network.ack_timeout = 22;
  settings.network.retries = 4;
  on_two_hosts(true, std::bind_front(sum_over, "ib"));
  EXPECT_THAT(partitions, ElementsAre(0, 3));
  EXPECT_THAT(retries, ElementsAre(std::pair(18, 6), std::pair(22, 4)));
}

TEST_F(VerbsFaults, SlowAddressResolutionIsRetriedOnAnotherThread) {
  std::atomic<int> timeouts = 12;
  std::atomic<bool> has_blocked_the_caller = false;
  const Injection time_out(library().ibv_modify_qp,
                           [&](auto original, ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
                             if (attributes->qp_state != IBV_QPS_RTR) {
                               return original(pair, attributes, mask);
                             }
                             // Only a new thread has not been here before.
                             thread_local const ibv_qp* first = pair;
                             if (first != pair) has_blocked_the_caller = true;
                             return --timeouts >= 0 ? ETIMEDOUT : original(pair, attributes, mask);
                           });
  settings.tuning.net_stripes = 2;
  on_two_hosts(true, std::bind_front(sum_over, "ib"));
  EXPECT_LT(timeouts, 0);
  EXPECT_FALSE(has_blocked_the_caller);
  EXPECT_EQ(warnings(), "");
}

TEST_F(VerbsFaults, MovingToAnotherPortIsNotSilent) {
  const Injection refuse(
      library().ibv_modify_qp, [&](auto original, ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
        const bool is_first = pair->context == ports.usable[0].adapter->context.get();
        return is_first && attributes->qp_state == IBV_QPS_RTR ? ENETUNREACH
                                                               : original(pair, attributes, mask);
      });
  on_two_hosts(false, std::bind_front(sum_over, "ib"));
  EXPECT_THAT(warnings(), AllOf(HasSubstr("by ib on " + ports.usable[1].name),
                                HasSubstr("first choice of ports failed"),
                                HasSubstr("Network is unreachable")));
}

TEST_F(VerbsFaults, OnlyTheSlotsHaveRelaxedOrdering) {
  std::atomic<int> relaxed = 0;
  const Injection count(library().ibv_reg_mr_iova2,
                        [&](auto original, ibv_pd* domain, void* data, size_t bytes,
                            uint64_t address, unsigned access) {
                          if ((access & IBV_ACCESS_RELAXED_ORDERING) != 0) {
                            ++relaxed;
                            EXPECT_GT(bytes, 1 << 20);
                          }
                          return original(domain, data, bytes, address, access);
                        });
  on_two_hosts(true, std::bind_front(sum_over, "ib"));
  EXPECT_EQ(relaxed, 2);
  settings.network.relaxes_ordering = false;
  on_two_hosts(true, std::bind_front(sum_over, "ib"));
  EXPECT_EQ(relaxed, 2);
}

TEST_F(VerbsFaults, EachOfSeveralQueuePairsSettlesOnTheOptionsThatBothDevicesHave) {
  std::mutex mutex;
  std::map<const ibv_qp*, uint32_t> options;
  const auto options_of = [&](const ibv_qp* pair) -> uint32_t& {
    const bool is_first = pair->context == ports.usable[0].adapter->context.get();
    return options.try_emplace(pair, is_first ? 0b011 : 0b110).first->second;
  };
  const Injection query(library().ibv_query_ece,
                        [&](auto /*original*/, ibv_qp* pair, ibv_ece* ece) {
                          const std::scoped_lock lock(mutex);
                          *ece = {.vendor_id = 7, .options = options_of(pair), .comp_mask = 0};
                          return 0;
                        });
  // The lower rank's device takes the answer as it is.
  const Injection set(library().ibv_set_ece, [&](auto /*original*/, ibv_qp* pair, ibv_ece* ece) {
    const std::scoped_lock lock(mutex);
    options_of(pair) = ece->options & (options_of(pair) == 0b011 ? ~0U : options_of(pair));
    return 0;
  });
  settings.tuning.net_stripes = 0;
  settings.network.queue_pairs = 2;
  on_two_hosts(true, [](Communicator& group) {
    std::vector<int32_t> values(1 << 17);
    group.run(all_reduce(values));
  });
  EXPECT_THAT(options,
              AllOf(::testing::SizeIs(4), ::testing::Each(::testing::Pair(::testing::_, 0b010))));
}

TEST_F(VerbsFaults, RailsThatDoNotReachEachOtherAreTriedOnlyOnce) {
  std::atomic<int> crossings = 0;
  const Injection refuse(
      library().ibv_modify_qp, [&](auto original, ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
        const RdmaPort& own =
            ports.usable[pair->context == ports.usable[0].adapter->context.get() ? 0 : 1];
        if (attributes->qp_state != IBV_QPS_RTR ||
            std::ranges::equal(attributes->ah_attr.grh.dgid.raw, own.gid.bytes))
          return original(pair, attributes, mask);
        ++crossings;
        return ENETUNREACH;
      });
  // Rank 0 prefers rail 0, and the odd local ranks of the other host prefer rail 1.
  MemoryStore store;
  std::barrier in_step(7);
  on_threads(7, [&](const GroupRanks& members) {
    Settings own = settings;
    own.network.host_id = members.rank == 0 ? "a" : "b";
    Communicator group(store, {members, kTimeout, own, {}});
    std::vector<int32_t> values(1);
    for (const int peer : {2, 4, 6}) {
      in_step.arrive_and_wait();
      if (members.rank == 0)
        group.run(call_of(Collective::kSend, Dtype::kInt32, {span_of(values)}, {}, peer));
      if (members.rank == peer)
        group.run(call_of(Collective::kRecv, Dtype::kInt32, {}, {span_of(values)}));
    }
    if (members.rank == 0) {
      EXPECT_EQ(group.transport_to(6, false), "ib");
    }
    in_step.arrive_and_wait();
  });
  EXPECT_EQ(crossings, 1);
}

// Soft-RoCE plays InfiniBand ports here, up to the point at which they are given their path.
TEST_F(VerbsFaults, InfinibandPathsHaveTheHeaderAndTheLidThatTheFabricNeeds) {
  bool needs_header = false;
  std::array<const char*, 2> routable_gids{"::", "::"};
  std::mutex mutex;
  std::set<std::tuple<bool, int, int>> paths;
  const Injection port(
      library()._ibv_query_gid_ex, [&](auto /*original*/, ibv_context* context, uint32_t /*port*/,
                                       uint32_t index, ibv_gid_entry* entry, auto... /*rest*/) {
        const size_t rank = context == ports.usable[0].adapter->context.get() ? 0 : 1;
        inet_pton(AF_INET6, index == 1 ? routable_gids.at(rank) : "fe80::1", entry->gid.raw);
        return 0;
      });
  const Injection layer(library().ibv_query_port, [&](auto original, ibv_context* context,
                                                      uint8_t number, _compat_ibv_port_attr* out) {
    const int result = original(context, number, out);
    auto& attributes = *reinterpret_cast<ibv_port_attr*>(out);
    attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
    attributes.flags = needs_header ? IBV_QPF_GRH_REQUIRED : 0;
    attributes.lid = 5;
    return result;
  });
  const Injection record(library().ibv_modify_qp,
                         [&](auto original, ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
                           if ((mask & IBV_QP_AV) == 0) return original(pair, attributes, mask);
                           const std::scoped_lock lock(mutex);
                           const ibv_ah_attr& path = attributes->ah_attr;
                           paths.emplace(path.is_global != 0, path.dlid, path.grh.sgid_index);
                           return EINVAL;
                         });
  const auto paths_asked_for = [&] {
    on_two_hosts(true, std::bind_front(sum_over, "tcp"));
    return std::exchange(paths, {});
  };
  EXPECT_THAT(paths_asked_for(), ElementsAre(std::tuple(false, 5, 0)));
  needs_header = true;
  EXPECT_THAT(paths_asked_for(), ElementsAre(std::tuple(true, 5, 0)));
  needs_header = false;
  routable_gids = {"fec0:0:100:1::1", "fec0:0:200:2::2"};
  EXPECT_THAT(paths_asked_for(), ElementsAre(std::tuple(true, 0x100, 1)));
}

TEST_F(VerbsFaults, APathWithASmallMtuIsFoundBeforeAnyPayload) {
  std::atomic<ibv_qp*> stuck = nullptr;
  const Injection drop(driver_of(0).post_send,
                       [&](auto original, ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** bad) {
                         if (request->sg_list->length > 256) stuck = pair;
                         return pair == stuck ? 0 : original(pair, request, bad);
                       });
  on_two_hosts(true, std::bind_front(sum_over, "tcp"));
  EXPECT_THAT(warnings(), AllOf(HasSubstr("falls back to TCP"), HasSubstr("switch's MTU")));
}

TEST_F(VerbsFaults, CallsGoOnAfterFailedQueuePairsAndByTcpAfterAFailedDevice) {
  std::atomic<int> completions = 0;
  const Injection fail(driver_of(0).poll_cq,
                       [&](auto original, ibv_cq* queue, int most, ibv_wc* out) {
                         const int count = original(queue, most, out);
                         if (count > 0 && ++completions % 23 == 0)
                           out->status = IBV_WC_RETRY_EXC_ERR;
                         return count;
                       });
  on_two_hosts(true, [&](Communicator& group) {
    for (int step = 0; step < 20; ++step) sum_over("ib", group);
    if (group.members().rank == 0) {
      EXPECT_GT(group.stats().outages, 0);
      ports.usable[0].adapter->has_failed = true;
    }
    std::vector<int32_t> values(1);
    group.run(all_reduce(values));
    sum_over("tcp", group);
  });
  EXPECT_THAT(warnings(), HasSubstr("the link from rank 0 to rank 1 broke (RDMA from"));
  ports.usable[0].adapter->has_failed = false;
}

TEST_F(VerbsFaults, TrafficLeavesAPortThatGoesDownAndReturnsWithIt) {
  std::atomic<int> pending_event = -1;
  const Injection raise(library().ibv_get_async_event, [&](auto /*original*/, ibv_context* context,
                                                           ibv_async_event* event) {
    const int type =
        context == ports.usable[1].adapter->context.get() ? pending_event.exchange(-1) : -1;
    if (type == -1) return -1;
    event->event_type = static_cast<ibv_event_type>(type);
    event->element.port_num = 1;
    return 0;
  });
  on_two_hosts(true, [&](Communicator& group) {
    const int rank = group.members().rank;
    sum_over("ib", group);
    for (const auto& [event, transport] :
         {std::pair(IBV_EVENT_PORT_ERR, "tcp"), {IBV_EVENT_PORT_ACTIVE, "ib"}}) {
      if (rank == 1) pending_event = event;
      sum_until_on(transport, group);
    }
  });
}

TEST_F(VerbsFaults, ASilentPathIsLeftForTcpAndTriedAgainLater) {
  std::atomic<bool> is_silent = false;
  const Injection drop(driver_of(0).post_send,
                       [&](auto original, ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** bad) {
                         return is_silent ? 0 : original(pair, request, bad);
                       });
  on_two_hosts(true, [&](Communicator& group) {
    sum_until_on("ib", group);
    for (const char* transport : {"tcp", "ib"}) {
      if (group.members().rank == 0) is_silent = !is_silent;
      sum_until_on(transport, group);
    }
  });
  EXPECT_THAT(warnings(), HasSubstr(ports.usable[0].name + ": no answer"));
}

TEST_F(VerbsFaults, WithoutTcpCallsWaitForThePortToReturn) {
  settings.transports.tcp = false;
  std::atomic<bool>& is_down = ports.usable[1].adapter->is_port_down[1];
  on_two_hosts(true, [&](Communicator& group) {
    sum_over("ib", group);
    std::jthread repair;
    if (group.members().rank == 1) {
      is_down = true;
      repair = std::jthread([&] {
        std::this_thread::sleep_for(3s);
        is_down = false;
      });
    }
    for (int step = 0; step < 40; ++step) sum_over("ib", group);
  });
  EXPECT_THAT(warnings(), AllOf(HasSubstr("waits for RDMA"),
                                HasSubstr("RDMA from rank 1 to rank 0 works again")));
}

TEST_F(VerbsFaults, WithoutTcpARankWhosePortIsDownTakesTheBlame) {
  settings.transports.tcp = false;
  bool is_own_port_down = false;
  std::atomic<bool> is_broken = false;
  const Injection fail(driver_of(0).poll_cq,
                       [&](auto original, ibv_cq* queue, int most, ibv_wc* out) {
                         const int count = original(queue, most, out);
                         if (count > 0 && is_broken) out->status = IBV_WC_RETRY_EXC_ERR;
                         return count;
                       });
  const Injection down(library().ibv_query_port, [&](auto original, ibv_context* context,
                                                     uint8_t number, _compat_ibv_port_attr* out) {
    const int result = original(context, number, out);
    if (is_broken && is_own_port_down && context == ports.usable[0].adapter->context.get())
      reinterpret_cast<ibv_port_attr*>(out)->state = IBV_PORT_DOWN;
    return result;
  });
  for (const bool is_down : {false, true}) {
    is_own_port_down = is_down;
    is_broken = false;
    std::latch have_connected(2);
    on_two_hosts(true, [&](Communicator& group) {
      const Report report = sum_until_failure(group, have_connected, is_broken);
      EXPECT_THAT(report.text, HasSubstr(ports.usable[0].name));
      if (!is_down) return;
      EXPECT_THAT(report.text,
                  HasSubstr("rank 0: lost its connection to rank 1, because its RDMA"));
      EXPECT_THAT(report.missing, ElementsAre(0));
    });
  }
}

TEST_F(VerbsFaults, EventsAreReadAndWithoutTcpAFailedDeviceEndsTheGroup) {
  settings.transports.tcp = false;
  std::atomic<bool> is_broken = false;
  std::atomic<size_t> read = 0;
  const std::array types{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_DEVICE_FATAL};
  const Injection raise(library().ibv_get_async_event,
                        [&](auto /*original*/, ibv_context* context, ibv_async_event* event) {
                          if (!is_broken || context != ports.usable[1].adapter->context.get())
                            return -1;
                          const size_t next = read++;
                          if (next >= types.size()) return -1;
                          event->event_type = types.at(next);
                          event->element.port_num = 1;
                          return 0;
                        });
  std::latch have_connected(2);
  on_two_hosts(true, [&](Communicator& group) {
    const Report report = sum_until_failure(group, have_connected, is_broken);
    EXPECT_THAT(report.text, HasSubstr(ports.usable[1].name + " has failed"));
    EXPECT_THAT(report.missing, ElementsAre(1));
  });
  EXPECT_THAT(warnings(), HasSubstr(ports.usable[1].name + " has gone down"));
  ports.usable[1].adapter->has_failed = false;
}

}  // namespace
}  // namespace mycoll::test
