#pragma once

#include <ucp/api/ucp.h>

#include <string>

namespace tutti::transport {

#define TUTTI_UCX_FUNCTIONS(X)      \
  X(ucp_am_recv_data_nbx)           \
  X(ucp_am_send_nbx)                \
  X(ucp_cleanup)                    \
  X(ucp_config_modify)              \
  X(ucp_config_read)                \
  X(ucp_config_release)             \
  X(ucp_context_print_info)         \
  X(ucp_context_query)              \
  X(ucp_ep_close_nbx)               \
  X(ucp_ep_create)                  \
  X(ucp_ep_flush_nbx)               \
  X(ucp_ep_print_info)              \
  X(ucp_get_version)                \
  X(ucp_init_version)               \
  X(ucp_mem_map)                    \
  X(ucp_mem_unmap)                  \
  X(ucp_request_check_status)       \
  X(ucp_request_free)               \
  X(ucp_rkey_buffer_release)        \
  X(ucp_rkey_pack)                  \
  X(ucp_worker_create)              \
  X(ucp_worker_destroy)             \
  X(ucp_worker_get_address)         \
  X(ucp_worker_progress)            \
  X(ucp_worker_release_address)     \
  X(ucp_worker_set_am_recv_handler) \
  X(ucs_status_string)

/// UCX's functions, loaded at run time.
struct UcxLibrary {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define TUTTI_DECLARE(name) decltype(&::name) name = nullptr;
  TUTTI_UCX_FUNCTIONS(TUTTI_DECLARE)
#undef TUTTI_DECLARE
  /// Null if the release has none. What it writes to `facts` grows from release to release.
  ucs_status_t (*ucs_memtype_cache_lookup)(const void* address, std::size_t bytes, void* facts) = nullptr;
  bool has_memory_hooks = false;

  /// An empty path means the system's. The library stays loaded. The process's signal handlers and allocator stay as
  /// they were.
  [[nodiscard]] static UcxLibrary load(const std::string& path);
};

/// Whether the environment has UCX_`name`.
[[nodiscard]] bool user_sets_ucx(const std::string& name);

/// UCX's statuses are terse; its last error line on this thread gives the cause.
[[nodiscard]] std::string take_last_ucx_error();

}  // namespace tutti::transport
