#include "backend/work/host_copies.h"

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>
#include <string_view>
#include <utility>

#include "backend/work/cuda_work.h"

namespace mycoll::backend {
namespace {

std::atomic<int> calling_threads = 0;

struct CallingThread {
  CallingThread() { ++calling_threads; }
  ~CallingThread() { --calling_threads; }
  CallingThread(const CallingThread&) = delete;
  CallingThread& operator=(const CallingThread&) = delete;

  at::CallbackHandle callback = at::INVALID_CALLBACK_HANDLE;
};

std::unique_ptr<at::ObserverContext> synchronize_before_copy(const at::RecordFunction& op) {
  if (std::string_view(op.name()) != "aten::copy_" || op.inputs().size() != 3) return nullptr;
  const c10::ArrayRef<const c10::IValue> arguments = op.inputs();
  const at::Tensor& target = arguments[0].toTensor();
  const at::Tensor& source = arguments[1].toTensor();
  const at::Tensor& on_gpu = target.is_cpu() ? source : target;
  const bool is_blocking = !arguments[2].toBool();
  const bool is_subclass = on_gpu.key_set().has(c10::DispatchKey::Python);  // Perhaps a fake one.
  if (is_blocking && on_gpu.is_cuda() && (target.is_cpu() || source.is_cpu()) && !is_subclass) {
    current_stream(on_gpu.device()).synchronize();
  }
  return nullptr;
}

}  // namespace

void guard_host_copies() {
  // Autograd's threads take turns with the one that called backward(), and inherit its callback.
  if (torch::autograd::get_current_graph_task_id() >= 0) return;
  thread_local CallingThread thread;
  const bool is_guarded = thread.callback != at::INVALID_CALLBACK_HANDLE;
  if ((calling_threads > 1) == is_guarded) return;
  if (is_guarded) {
    return at::removeCallback(std::exchange(thread.callback, at::INVALID_CALLBACK_HANDLE));
  }
  thread.callback = at::addThreadLocalCallback(at::RecordFunctionCallback(synchronize_before_copy)
                                                   .needsInputs(true)
                                                   .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace mycoll::backend
