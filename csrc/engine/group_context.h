#pragma once

#include "net/bootstrap/bootstrap.h"
#include "net/local/shared_per_rank.h"
#include "net/traffic_meter.h"
#include "os/doorbell.h"
#include "watch/health.h"

namespace mycoll {

// Builds and connects the parts of a group that all its executors share. An executor takes what it
// needs from here, and hands only those parts on.
class GroupContext {
 public:
  // Returns when all ranks have joined.
  GroupContext(Store& store, const GroupRanks& members, const Settings& settings, Duration timeout,
               HealthHooks hooks = {});
  ~GroupContext();
  GroupContext(const GroupContext&) = delete;
  GroupContext& operator=(const GroupContext&) = delete;

  [[nodiscard]] const GroupInfo& group() const { return bootstrap_.group(); }
  [[nodiscard]] LocalPeers& local_peers() { return bootstrap_.local_peers(); }
  // Null if no data has to cross the network.
  [[nodiscard]] Network* network() const { return bootstrap_.network(); }
  // See Bootstrap::finish().
  void finish_start_up() { bootstrap_.finish(); }
  [[nodiscard]] Health& health() { return health_; }
  // The meters of the network links for CPU tensors, and of those for CUDA tensors.
  [[nodiscard]] TrafficMeter& cpu_meter() { return cpu_meter_; }
  [[nodiscard]] TrafficMeter& cuda_meter() { return cuda_meter_; }
  // Ringing a rank's doorbell wakes those of its threads that sleep in a CPU call.
  [[nodiscard]] const SharedPerRank<Doorbell>& doorbells() const { return doorbells_; }

  // Ends this rank's use of the group, and tells the peers.
  void leave();

 private:
  Health::Wakers make_wakers();
  void close_network();

  WaitPolicy start_up_;  // Shared by the steps of joining, so that none misses an earlier Ctrl-C.
  Bootstrap bootstrap_;
  TrafficMeter cpu_meter_{group().settings.tuning.cpu_code_below};
  TrafficMeter cuda_meter_{group().settings.tuning.cuda_code_below};
  SharedPerRank<Doorbell> doorbells_;
  Health health_;
};

}  // namespace mycoll
