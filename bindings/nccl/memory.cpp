// Allocation, registration and windows.
#include "bindings/nccl/group.hpp"

using namespace tutti::nccl;

ncclResult_t ncclMemAlloc(void** data, std::size_t bytes) {
  return guarded([&] {
    required(data, "ptr") = nullptr;
    const Home home = current_home();
    if (bytes > 0) check(tutti_mem_alloc(home.kind, home.device, bytes, data));
    return ncclSuccess;
  });
}

ncclResult_t ncclMemFree(void* data) {
  return guarded([&] {
    check(tutti_mem_free(data));
    return ncclSuccess;
  });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* data, std::size_t bytes, void** handle) {
  return guarded_in_group([&] {
    const std::shared_ptr<Comm> found = find_comm(comm);
    required(handle, "handle") = nullptr;
    *handle = found->add_registration(data, data != nullptr ? bytes : 0);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  if (is_inherited(comm)) return ncclSuccess;
  return guarded_in_group([&] {
    find_comm(comm)->remove_registration(handle);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* data, std::size_t bytes, ncclWindow_t* window, int flags) {
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = find_comm(comm);
    required(window, "win") = nullptr;
    if (data == nullptr || bytes == 0) refuse(ncclInvalidArgument, "a window cannot be empty");
    const auto operation = [&owner = *found, data, bytes, window, flags] {
      Window made{data, bytes};
      // Only this flag promises that all ranks' buffers are in windows whenever one rank's are.
      if ((flags & kSymmetricWindow) != 0) {
        const tutti_status_t status = tutti_window_register(owner.raw(), data, bytes, &made.symmetric);
        // Memory from another allocator is refused on all ranks alike, and then works as plain memory.
        if (status != TUTTI_ERROR_INVALID_ARGUMENT) owner.check(status);
      }
      *window = owner.add_window(made);
    };
    group.add_operation(found, operation, false);
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  if (is_inherited(comm)) return ncclSuccess;
  return as_group([&](Group& group) {
    const std::shared_ptr<Comm> found = find_comm(comm);
    if (window == nullptr) return;
    static_cast<void>(found->find_window(window));
    group.add_undo([found, window] { found->set_retiring(window, false); });
    found->set_retiring(window, true);
    // Not before the group ends, since its earlier calls may use the window.
    const auto operation = [&owner = *found, window, after_calls = group.has_calls()] {
      if (after_calls) tutti_comm_flush(owner.raw());
      check(tutti_window_deregister(owner.remove_window(window).symmetric));
    };
    group.add_operation(found, operation, false);
  });
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void** data) {
  return guarded([&] {
    required(data, "outUserPtr") = find_comm(comm)->find_window(window).data;
    return ncclSuccess;
  });
}
