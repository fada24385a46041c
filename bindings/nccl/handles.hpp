// Which ncclComm_t stands for which communicator.
#pragma once

#include <memory>
#include <vector>

#include "bindings/nccl/comm.hpp"

/// What a handle points to. It is never freed, so that the handle of a destroyed communicator cannot name a later one.
struct ncclComm {  // NOLINT(readability-identifier-naming): the interface fixes the name.
  tutti::nccl::Comm* comm;
};

namespace tutti::nccl {

/// Gives the communicator a handle, which find_comm() accepts until withdraw().
[[nodiscard]] ncclComm_t publish(const std::shared_ptr<Comm>& comm);
/// The caller holds a share of `comm`.
void withdraw(const Comm& comm) noexcept;
[[nodiscard]] std::shared_ptr<Comm> find_comm(ncclComm_t handle);
/// Also accepts the handle of a parent process. Only the constant members may be used.
[[nodiscard]] std::shared_ptr<const Comm> describe_comm(ncclComm_t handle);

/// Whether a parent process made the handle. A forked child runs its parent's exit handlers, whose ending of such a
/// communicator must neither wait for it nor disturb it.
[[nodiscard]] bool is_inherited(ncclComm_t handle) noexcept;

/// This process's communicators.
[[nodiscard]] std::vector<std::shared_ptr<Comm>> live_comms();

}  // namespace tutti::nccl
