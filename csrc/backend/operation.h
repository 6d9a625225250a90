#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <utility>
#include <vector>

#include "engine/call.h"

namespace mycoll::backend {

// A call on tensors, reduced to the plain memory that the engine wants.
//
// A tensor that is not contiguous, or is a lazily conjugated or negated view, is replaced by a
// contiguous copy. The engine fills that copy just before the call runs and copies it back
// afterwards, through callbacks into the Operation, which must therefore outlive the call.
class Operation {
 public:
  explicit Operation(Collective collective, int64_t root = 0, int tag = 0);
  // For a call that needs no tensor.
  explicit Operation(Call call) : call_(std::move(call)) {}

  // Adds the tensor as one part of the input.
  void read(const at::Tensor& tensor);
  // Adds the tensor as one part of the output.
  void write(const at::Tensor& tensor);
  // Adds the buffer of an in-place call. One rank's may be only read, another's only written.
  void update(const at::Tensor& tensor, bool is_read, bool is_written);

  // Cuts the input just added into parts with these numbers of elements.
  void split_input(const std::vector<int64_t>& counts);
  // Cuts the output just added into parts with these numbers of elements.
  void split_output(const std::vector<int64_t>& counts);

  // Adds outputs whose sizes depend on the result of an earlier call. `make` returns `parts`
  // contiguous tensors, which the caller keeps alive. For a CPU call, the engine runs `make` when
  // the call is about to start; a CUDA call needs make_outputs_now().
  void write_later(int parts, std::function<std::vector<at::Tensor>()> make);
  // Runs the function given to write_later(), if there is one, on this thread.
  void make_outputs_now();
  // Has `finish` run once the call has succeeded.
  void finish_with(std::function<void()> finish);
  void set_results(std::vector<at::Tensor> results) { results_ = std::move(results); }

  // Sets the reduction operator. Call it after the tensors are added.
  void reduce_with(const c10d::ReduceOp& op);
  void compress_with(Compression mode) { call_.compression = mode; }
  void time_out_after(Duration timeout) { call_.timeout = timeout; }
  // Throws if two outputs overlap. An input that an output would overwrite is replaced by a copy,
  // unless the two are the rank's own part, exactly in place.
  void resolve_overlaps(int rank);

  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] at::Device device() const { return device_; }
  // The index of the tensors' GPU. Empty for CPU tensors.
  [[nodiscard]] std::optional<int> cuda_device() const {
    return device_.is_cuda() ? std::optional<int>(device_.index()) : std::nullopt;
  }
  // The tensors that Work::result() returns.
  [[nodiscard]] const std::vector<at::Tensor>& results() const { return results_; }
  // Every tensor that must stay alive while the call runs, including temporary copies.
  [[nodiscard]] const std::vector<at::Tensor>& held() const { return held_; }

 private:
  // Pairs of destination and source.
  using Copies = std::vector<std::pair<at::Tensor, at::Tensor>>;
  struct Staging {
    Copies in;
    Copies out;
    std::function<void()> finish;
  };

  Staging& staging();
  Span add(const at::Tensor& tensor, bool is_read, bool is_written);
  void check_tensor(const at::Tensor& tensor, bool is_written);
  void split_last(std::vector<Span>& spans, const std::vector<int64_t>& counts) const;

  Call call_;
  at::Device device_ = at::kCPU;
  std::optional<at::ScalarType> scalar_type_;
  std::vector<at::Tensor> results_;
  std::vector<at::Tensor> held_;
  std::unique_ptr<Staging> staging_;  // On the heap, since call_ points to it.
};

using Operations = std::vector<Operation>;

std::vector<at::Tensor> results_of(const Operations& operations);

}  // namespace mycoll::backend
