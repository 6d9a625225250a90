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
// A tensor that is not plain memory in logical order is replaced by a contiguous copy. The engine
// has it filled and copied home in the call's turn, so the Operation must outlive the call.
class Operation {
 public:
  explicit Operation(Collective collective, int64_t root = 0, int tag = 0);
  // For a call that needs no tensor.
  explicit Operation(Call call) : call_(std::move(call)) {}

  // Each adds the tensor as one part.
  void read(const at::Tensor& tensor);
  void write(const at::Tensor& tensor);
  // The buffer of an in-place call. One rank's may be only read, another's only written.
  void update(const at::Tensor& tensor, bool is_read, bool is_written);

  // Each cuts the tensor just added into parts of these many elements.
  void split_input(const std::vector<int64_t>& counts);
  void split_output(const std::vector<int64_t>& counts);

  // For calls that depend on earlier ones. `make` returns `parts` contiguous tensors that stay
  // alive by themselves. A CPU call asks for them in its turn; a CUDA call needs
  // make_outputs_now().
  void write_later(int parts, std::function<std::vector<at::Tensor>()> make);
  void make_outputs_now();
  // Has `finish` run once the call has succeeded.
  void finish_with(std::function<void()> finish);
  void set_results(std::vector<at::Tensor> results) { results_ = std::move(results); }

  // To be called after the tensors are added.
  void reduce_with(const c10d::ReduceOp& op);
  // Refuses outputs that would overwrite each other, and copies the inputs that they would
  // overwrite before those are sent.
  void resolve_overlaps(int rank);

  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] at::Device device() const { return device_; }
  // What the Work gives as its result.
  [[nodiscard]] const std::vector<at::Tensor>& results() const { return results_; }
  // All that must stay alive while the call runs.
  [[nodiscard]] const std::vector<at::Tensor>& held() const { return held_; }

 private:
  using Copies = std::vector<std::pair<at::Tensor, at::Tensor>>;  // Each to, and from.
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
