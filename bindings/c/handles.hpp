#pragma once

#include <memory>

#include "bindings/c/guard.hpp"
#include "core/communicator.hpp"

struct tutti_request {
  std::shared_ptr<tutti::exec::Completion> completion;
};

struct tutti_group {
  tutti::exec::Batch batch;
};

namespace tutti::api {

/// Runs `start`, which returns a completion if its argument says that one is wanted, and hands that to the caller.
template <typename Start>
void with_request(tutti_request_t** request, Start&& start) {
  if (request == nullptr) {
    start(false);
    return;
  }
  *request = nullptr;
  auto handle = std::make_unique<tutti_request>();
  handle->completion = start(true);
  *request = handle.release();
}

}  // namespace tutti::api
