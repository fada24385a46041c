#pragma once

#include <memory>

/// Things whose destructors free GPU or pinned memory, or unload kernels. CUDA makes those wait for every kernel of the
/// process, and does not let a graph's own destructor call them.
namespace tutti::exec {

/// Keeps `thing` until free_deferred() can drop it. Things are dropped in the order that they came in.
void defer_free(std::shared_ptr<const void> thing) noexcept;

/// Does nothing while a call of some communicator is stuck on the GPU, since it might wait for that for ever.
void free_deferred() noexcept;

}  // namespace tutti::exec
