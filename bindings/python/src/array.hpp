#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "errors.hpp"

namespace tutti::python {

/// A CUDA stream's handle. 0 is the default stream.
using Stream = std::optional<std::uintptr_t>;

/// An array's element, as the library's types make it up.
struct Element {
  enum class Kind : std::uint8_t { kNumber, kBool, kComplex, kOpaque };

  nb::dlpack::dtype declared;
  Kind kind = Kind::kNumber;
  tutti_dtype_t dtype = TUTTI_U8;
  /// Values of `dtype` in one element.
  std::size_t values = 1;

  [[nodiscard]] static Element of(nb::dlpack::dtype declared);
  [[nodiscard]] std::string name() const;
  /// The op on `dtype` that does `op` to the elements.
  [[nodiscard]] tutti_op_t op_for(tutti_op_t op) const;
};

/// A caller's contiguous array, which lives at least as long as this does.
class Array {
 public:
  Array() = default;
  /// `name` is for errors. On a GPU, the array is ready for work on `stream`.
  Array(nb::handle object, const char* name, bool is_written, Stream stream = {});

  [[nodiscard]] bool is_given() const { return view_.is_valid(); }
  [[nodiscard]] void* data() const { return is_given() ? const_cast<void*>(view_.data()) : nullptr; }
  [[nodiscard]] std::size_t count() const { return view_.size(); }
  [[nodiscard]] std::size_t bytes() const { return view_.nbytes(); }
  [[nodiscard]] bool is_on_gpu() const {
    return view_.device_type() == nb::device::cuda::value || view_.device_type() == nb::device::cuda_managed::value;
  }
  [[nodiscard]] const Element& element() const { return element_; }

 private:
  [[nodiscard]] bool import(nb::handle object, bool is_written);

  nb::ndarray<nb::ro> view_;
  Element element_;
};

[[nodiscard]] tutti_op_t op_named(std::string_view name);
[[nodiscard]] tutti_dtype_t dtype_named(std::string_view name);
[[nodiscard]] nb::dlpack::dtype dlpack_type_of(tutti_dtype_t dtype);

}  // namespace tutti::python
