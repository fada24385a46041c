#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/world.hpp"

namespace tutti::test {

struct CommOptions {
  std::uint32_t max_channels = 0;
  std::int32_t timeout_ms = 0;  ///< Default: long enough for a busy machine, short enough to turn a hang into a text.
  std::uint32_t flags = 0;
  bool on_host = false;  ///< A host rank, even in a GPU world.
  tutti_registry_t* registry = nullptr;
  std::vector<tutti_param_t> settings;
};

/// Owns a communicator.
class Comm {
 public:
  /// All ranks of the world join.
  explicit Comm(const Rank& rank, const CommOptions& options = {});
  explicit Comm(tutti_comm_t* handle);
  Comm(Comm&& other) noexcept;
  Comm& operator=(Comm&&) = delete;
  ~Comm();

  /// Hands rank 0's new id to every rank.
  [[nodiscard]] static tutti_id_t share_id(const Rank& rank);
  [[nodiscard]] static tutti_status_t create(const tutti_id_t& id, const Rank& rank, const CommOptions& options,
                                             tutti_comm_t** handle);
  /// All `size` ranks of one communicator, for this thread to drive.
  [[nodiscard]] static std::vector<Comm> create_all(const World& world, int size);
  static void stop_all_of_this_thread();

  operator tutti_comm_t*() const { return handle_; }  // NOLINT(google-explicit-constructor): stands for the handle.
  [[nodiscard]] tutti_comm_info_t info() const;
  [[nodiscard]] tutti_call_info_t last_call() const;
  [[nodiscard]] std::string failure_text() const;
  void destroy();
  /// Gives up the handle, for a test that destroys it elsewhere or never.
  [[nodiscard]] tutti_comm_t* release();

 private:
  tutti_comm_t* handle_ = nullptr;
};

[[nodiscard]] inline tutti_options_t default_options() { return {.struct_size = sizeof(tutti_options_t)}; }
/// Options that record calls in a new group.
[[nodiscard]] tutti_options_t group_options();

}  // namespace tutti::test
