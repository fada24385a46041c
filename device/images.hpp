#pragma once

namespace tutti::device {

/// The library's own kernels. Both are null in a build without CUDA.
[[nodiscard]] const void* generic_image();
[[nodiscard]] const void* transfer_image();

}  // namespace tutti::device
