#pragma once

#include <tutti/inspect.h>

#include <memory>

#include "base/spares.hpp"
#include "bindings/c/guard.hpp"
#include "core/communicator.hpp"

struct tutti_request {
  tutti::exec::Completion completion;
  tutti::Origin origin;

  void clear() noexcept { completion.reset(); }
};

struct tutti_model {
  std::shared_ptr<const tutti::core::Model> model;
};

struct tutti_group {
  tutti::core::Group calls;
  /// Made with the group, since failing to make it on submitting would drop calls that peers wait for.
  std::unique_ptr<tutti_request> request;
  tutti::Origin origin;

  void clear() noexcept { calls.clear(); }
};

namespace tutti::api {

/// Frees a request or a group by keeping it for the next. Those of a process's parent are left alone.
template <typename Handle>
struct Recycle {
  static Spares<Handle, kSpareRequests>& spares() { return process_wide<Spares<Handle, kSpareRequests>>(); }
  void operator()(Handle* handle) const noexcept {
    if (handle->origin.inherited()) return;
    handle->clear();
    spares().keep(std::unique_ptr<Handle>{handle});
  }
};
template <typename Handle>
using Recycled = std::unique_ptr<Handle, Recycle<Handle>>;

template <typename Handle>
[[nodiscard]] Recycled<Handle> make_handle() {
  std::unique_ptr<Handle> spare = Recycle<Handle>::spares().take();
  return Recycled<Handle>{spare != nullptr ? spare.release() : new Handle};
}

}  // namespace tutti::api
