#include "engine/cuda/monitor.h"

#include <thread>
#include <utility>

#include "base/per_process.h"
#include "engine/progress/backoff.h"

namespace mycoll {

CudaMonitor& CudaMonitor::instance() { return per_process<CudaMonitor>(); }

void CudaMonitor::add(std::shared_ptr<Client> client) {
  clients_.add(std::move(client), "mycoll-cuda", [this] { run(); });
}

void CudaMonitor::run() {
  while (auto clients = clients_.current()) {
    for (const auto& client : *clients) client->check_cuda();
    clients.reset();  // A group that is destroyed meanwhile must not be kept through the sleep.
    std::this_thread::sleep_for(kCheckInterval);
  }
}

}  // namespace mycoll
