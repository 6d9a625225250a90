#include "backend/overlap.h"

#include <algorithm>
#include <vector>

namespace mycoll::backend {
namespace {

// The memory that a tensor covers. Addresses, strides and the element size are in bytes.
struct Footprint {
  struct Axis {
    int64_t stride;
    int64_t steps;
  };

  explicit Footprint(const at::Tensor& tensor)
      : begin(reinterpret_cast<intptr_t>(tensor.const_data_ptr())),
        end(begin + bytes_spanned(tensor)),
        element(tensor.element_size()) {
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      if (tensor.size(dim) > 1)
        axes.push_back({tensor.stride(dim) * element, tensor.size(dim) - 1});
    }
    std::ranges::sort(axes, {}, &Axis::stride);
  }

  // Whether each axis's stride is at least the span of the finer axes. If so, no elements collide.
  [[nodiscard]] bool is_nested() const {
    int64_t reach = element;
    for (const Axis& axis : axes) {
      if (axis.stride < reach) return false;
      reach += axis.steps * axis.stride;
    }
    return true;
  }

  // With memory viewed as rows of `row` bytes: the width of a band of columns that holds all
  // elements.
  [[nodiscard]] int64_t width_in_rows_of(int64_t row) const {
    int64_t width = element;
    for (const Axis& axis : axes) width += axis.steps * (axis.stride % row);
    return width;
  }

  void list_addresses(std::vector<int64_t>& addresses) const {
    const size_t first = addresses.size();
    addresses.push_back(begin);
    for (const Axis& axis : axes) {
      const size_t count = (addresses.size() - first) * axis.steps;
      for (size_t i = 0; i < count; ++i) addresses.push_back(addresses[first + i] + axis.stride);
    }
  }

  int64_t begin;
  int64_t end;
  int64_t element;
  c10::SmallVector<Axis, 4> axes;
};

// Whether any two elements overlap, by listing and sorting all their addresses. This is slow, and
// only needed for layouts that as_strided() and its like make.
bool elements_collide(std::initializer_list<const Footprint*> footprints) {
  std::vector<int64_t> addresses;
  for (const Footprint* footprint : footprints) footprint->list_addresses(addresses);
  std::ranges::sort(addresses);
  const int64_t element = (*footprints.begin())->element;
  const auto are_too_close = [&](int64_t low, int64_t high) { return high - low < element; };
  return std::ranges::adjacent_find(addresses, are_too_close) != addresses.end();
}

// Whether two interleaved tensors keep to disjoint bands of columns, as the pieces of chunk() along
// an inner dimension do. If so, they cannot overlap.
bool lie_in_different_columns(const Footprint& low, const Footprint& high) {
  return std::ranges::any_of(low.axes, [&](const Footprint::Axis& axis) {
    const int64_t row = axis.stride;
    const int64_t shift = (high.begin - low.begin) % row;
    return low.width_in_rows_of(row) <= shift && shift + high.width_in_rows_of(row) <= row;
  });
}

}  // namespace

int64_t bytes_spanned(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return static_cast<int64_t>(tensor.nbytes());
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  }
  return (last + 1) * tensor.element_size();
}

bool overlaps_itself(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  if (tensor.numel() > bytes_spanned(tensor) / tensor.element_size()) return true;
  const Footprint footprint(tensor);
  return !footprint.is_nested() && elements_collide({&footprint});
}

bool any_two_overlap(c10::ArrayRef<at::Tensor> tensors) {
  if (tensors.size() < 2) return false;
  std::vector<Footprint> footprints;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() > 0) footprints.emplace_back(tensor);
  }
  std::ranges::sort(footprints, {}, &Footprint::begin);
  for (auto low = footprints.begin(); low != footprints.end(); ++low) {
    for (auto high = low + 1; high != footprints.end() && high->begin < low->end; ++high) {
      if (high->begin == low->begin) return true;
      if (!lie_in_different_columns(*low, *high) && elements_collide({&*low, &*high})) return true;
    }
  }
  return false;
}

}  // namespace mycoll::backend
