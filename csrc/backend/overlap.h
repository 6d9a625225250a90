// Which memory a strided tensor covers. The answers are exact, unlike torch's own, which gives up
// on anything that is not dense.
#pragma once

#include <ATen/core/Tensor.h>

namespace mycoll::backend {

// From the start of the first element to the end of the last.
int64_t bytes_spanned(const at::Tensor& tensor);

bool overlaps_itself(const at::Tensor& tensor);

// The tensors must have one dtype, and none may overlap itself.
bool any_two_overlap(c10::ArrayRef<at::Tensor> tensors);

}  // namespace mycoll::backend
