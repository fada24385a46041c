#pragma once

namespace tutti::device {

/// The library's own kernels. In a build without CUDA both are empty texts, which only a fake driver loads.
[[nodiscard]] const void* generic_image();
[[nodiscard]] const void* bulk_image();

}  // namespace tutti::device
