// Which memory a strided tensor covers. The answers are exact, unlike those of torch's own overlap
// checks, which give up on anything that is not dense.
#pragma once

#include <ATen/core/Tensor.h>

namespace mycoll::backend {

// The bytes from the start of the tensor's first element to the end of its last, gaps included.
int64_t bytes_spanned(const at::Tensor& tensor);

// Whether two elements of the tensor share memory, as after expand().
bool overlaps_itself(const at::Tensor& tensor);

// Whether two of the tensors share memory. They must have one dtype, and none may overlap itself.
bool any_two_overlap(c10::ArrayRef<at::Tensor> tensors);

}  // namespace mycoll::backend
