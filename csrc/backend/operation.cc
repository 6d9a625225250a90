#include "backend/operation.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "backend/overlap.h"
#include "base/error.h"

namespace mycoll::backend {
namespace {

Dtype dtype_of(at::ScalarType type) {
  switch (type) {
      // clang-format off
    case at::kBool:            return Dtype::kBool;
    case at::kChar:            return Dtype::kInt8;
    case at::kByte:            return Dtype::kUint8;
    case at::kShort:           return Dtype::kInt16;
    case at::kUInt16:          return Dtype::kUint16;
    case at::kInt:             return Dtype::kInt32;
    case at::kUInt32:          return Dtype::kUint32;
    case at::kLong:            return Dtype::kInt64;
    case at::kUInt64:          return Dtype::kUint64;
    case at::kFloat8_e4m3fn:   return Dtype::kFloat8E4m3fn;
    case at::kFloat8_e4m3fnuz: return Dtype::kFloat8E4m3fnuz;
    case at::kFloat8_e5m2:     return Dtype::kFloat8E5m2;
    case at::kFloat8_e5m2fnuz: return Dtype::kFloat8E5m2fnuz;
    case at::kHalf:            return Dtype::kFloat16;
    case at::kBFloat16:        return Dtype::kBfloat16;
    case at::kFloat:           return Dtype::kFloat32;
    case at::kDouble:          return Dtype::kFloat64;
    case at::kComplexHalf:     return Dtype::kComplex32;
    case at::kComplexFloat:    return Dtype::kComplex64;
    case at::kComplexDouble:   return Dtype::kComplex128;
    default:                   return Dtype::kOpaque;
      // clang-format on
  }
}

ReduceOp op_of(c10d::ReduceOp::RedOpType op) {
  switch (op) {
      // clang-format off
    case c10d::ReduceOp::SUM:        return ReduceOp::kSum;
    case c10d::ReduceOp::AVG:        return ReduceOp::kAvg;
    case c10d::ReduceOp::PREMUL_SUM: return ReduceOp::kPremulSum;
    case c10d::ReduceOp::PRODUCT:    return ReduceOp::kProduct;
    case c10d::ReduceOp::MIN:        return ReduceOp::kMin;
    case c10d::ReduceOp::MAX:        return ReduceOp::kMax;
    case c10d::ReduceOp::BAND:       return ReduceOp::kBitAnd;
    case c10d::ReduceOp::BOR:        return ReduceOp::kBitOr;
    case c10d::ReduceOp::BXOR:       return ReduceOp::kBitXor;
    default:                         throw UsageError("unknown reduction");
      // clang-format on
  }
}

Span span_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

}  // namespace

Operation::Operation(Collective collective, int64_t root, int tag) {
  call_.collective = collective;
  call_.root = root;
  call_.tag = tag;
}

void Operation::read(const at::Tensor& tensor) { call_.inputs.push_back(add(tensor, true, false)); }

void Operation::write(const at::Tensor& tensor) { update(tensor, false, true); }

void Operation::update(const at::Tensor& tensor, bool is_read, bool is_written) {
  call_.outputs.push_back(add(tensor, is_read, is_written));
  results_.push_back(tensor);
}

Span Operation::add(const at::Tensor& tensor, bool is_read, bool is_written) {
  check_tensor(tensor, is_written);
  held_.push_back(tensor);
  if (tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) return span_of(tensor);

  const at::Tensor copy = at::empty(tensor.sizes(), tensor.options());
  if (is_read) staging().in.emplace_back(copy, tensor);
  if (is_written) staging().out.emplace_back(tensor, copy);
  if (call_.collective == Collective::kRecv && tensor.is_cuda()) {
    // A round trip that changes nothing, but makes CUDA load torch's copy kernel now. Loading it
    // lazily, behind the receive, could block the host before it has made the send that the peer is
    // waiting for.
    staging().in.emplace_back(copy, tensor);
    staging().in.emplace_back(tensor, copy);
  }
  held_.push_back(copy);
  return span_of(copy);
}

Operation::Staging& Operation::staging() {
  if (staging_) return *staging_;
  staging_ = std::make_unique<Staging>();
  const auto making = [](const Copies& copies) {
    return [&copies] {
      const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
      for (const auto& [to, from] : copies) to.copy_(from);
    };
  };
  call_.copy_in = making(staging_->in);
  call_.copy_out = making(staging_->out);
  return *staging_;
}

void Operation::check_tensor(const at::Tensor& tensor, bool is_written) {
  const std::string_view name = name_of(call_.collective);
  require(tensor.layout() == at::kStrided && !tensor.is_nested(), name,
          ": only dense tensors are supported, and sparse COO ones in all_reduce");
  require(!tensor.is_quantized(), name,
          ": a quantized tensor's scale would not travel with it; pass its int_repr()");
  require(tensor.is_cpu() || tensor.is_cuda(), name, ": tensors on ", tensor.device(),
          " are not supported");
  const int64_t needed = tensor.storage_offset() * tensor.element_size() + bytes_spanned(tensor);
  require(tensor.numel() == 0 || std::cmp_less_equal(needed, tensor.storage().nbytes()), name,
          ": a tensor needs ", needed, " bytes, but its storage has been freed or shrunk to ",
          tensor.storage().nbytes());
  require(!is_written || !overlaps_itself(tensor), name,
          ": several elements of an output share one memory location, as after expand()");
  if (!scalar_type_) {
    scalar_type_ = tensor.scalar_type();
    device_ = tensor.device();
    call_.dtype = dtype_of(tensor.scalar_type());
  }
  require(tensor.scalar_type() == *scalar_type_, name, ": tensors must have one dtype, but got ",
          *scalar_type_, " and ", tensor.scalar_type());
  require(tensor.device() == device_, name, ": tensors must be on one device, but got ", device_,
          " and ", tensor.device());
}

void Operation::split_input(const std::vector<int64_t>& counts) {
  split_last(call_.inputs, counts);
}

void Operation::split_output(const std::vector<int64_t>& counts) {
  split_last(call_.outputs, counts);
}

void Operation::split_last(std::vector<Span>& spans, const std::vector<int64_t>& counts) const {
  std::byte* data = spans.back().data;
  spans.pop_back();
  for (const int64_t count : counts) {
    spans.push_back({data, static_cast<uint64_t>(count * held_.back().element_size())});
    data += spans.back().bytes;
  }
}

void Operation::write_later(int parts, std::function<std::vector<at::Tensor>()> make) {
  call_.outputs.assign(parts, call_.inputs.at(0));  // Stand-ins that pass validation.
  call_.make_outputs = [make = std::move(make)] {
    std::vector<Span> spans;
    for (const at::Tensor& tensor : make()) spans.push_back(span_of(tensor));
    return spans;
  };
}

void Operation::make_outputs_now() {
  if (call_.make_outputs) call_.outputs = std::exchange(call_.make_outputs, nullptr)();
}

// The callback holds `finish` only by pointer: the engine copies the Call, and must not be left as
// the last owner of what `finish` captures.
void Operation::finish_with(std::function<void()> finish) {
  staging().finish = std::move(finish);
  call_.copy_out = [copy_out = call_.copy_out, staging = staging_.get()] {
    copy_out();
    staging->finish();
  };
}

void Operation::reduce_with(const c10d::ReduceOp& op) {
  Reduction& reduction = call_.reduction;
  reduction.op = op_of(op.op_);
  require(call_.dtype != Dtype::kOpaque, name_of(call_.collective), ": ", name_of(reduction.op),
          " is not defined on ", held_.front().scalar_type());
  if (reduction.op != ReduceOp::kPremulSum) return;

  require(op.supplement_ != nullptr, "PREMUL_SUM needs a factor");
  // Not dynamic_cast: torch does not export this type.
  const auto& supplement = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  const at::Tensor& factor = supplement.tensor_factor;
  if (!factor.defined()) {
    reduction.factor = supplement.double_factor;
    return;
  }
  require(!factor.is_complex(), "PREMUL_SUM needs a real factor");
  // A CUDA factor is passed by address, since reading it here would block the host.
  if (factor.is_cuda() && device_.is_cuda()) {
    const bool is_double = call_.dtype == Dtype::kFloat64 || call_.dtype == Dtype::kComplex128;
    held_.push_back(factor.detach().to(device_, is_double ? at::kDouble : at::kFloat));
    reduction.device_factor = held_.back().const_data_ptr();
  } else {
    reduction.factor = factor.item<double>();
  }
}

void Operation::resolve_overlaps(int rank) {
  require(!any_two_overlap(results_), name_of(call_.collective),
          ": two output tensors share memory, as in [tensor] * world_size");
  const auto own_part = [rank](std::vector<Span>& spans) {
    return spans.data() + (std::ssize(spans) > rank ? rank : 0);
  };
  const Span* own_input = own_part(call_.inputs);
  const Span* own_output = own_part(call_.outputs);
  for (Span& input : call_.inputs) {
    const auto overwrites = [&](const Span& output) {
      const bool in_place =
          &input == own_input && &output == own_output && input.data == output.data;
      return overlap(input, output) && !in_place;
    };
    if (std::ranges::none_of(call_.outputs, overwrites)) continue;
    const auto bytes = at::TensorOptions(device_).dtype(at::kByte);
    const auto size = static_cast<int64_t>(input.bytes);
    held_.push_back(at::empty({size}, bytes));
    staging().in.emplace_back(held_.back(), at::from_blob(input.data, {size}, bytes));
    input = span_of(held_.back());
  }
}

std::vector<at::Tensor> results_of(const Operations& operations) {
  std::vector<at::Tensor> results;
  for (const Operation& operation : operations) {
    results.insert(results.end(), operation.results().begin(), operation.results().end());
  }
  return results;
}

}  // namespace mycoll::backend
