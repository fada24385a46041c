#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "bindings/nccl/api.hpp"

namespace tutti::nccl {

/// An environment variable, or null if it is unset or empty.
[[nodiscard]] const char* variable(const char* name) noexcept;

enum class DebugLevel : std::uint8_t { kNone, kBanner, kWarn, kInfo, kTrace };
[[nodiscard]] DebugLevel debug_level() noexcept;

/// What a config and the NCCL_ variables ask for, in Tutti's terms. A TUTTI_ variable outranks its NCCL_ twin.
class Settings {
 public:
  /// `config` may be null, and may come from an older or a newer NCCL.
  explicit Settings(const ncclConfig_t* config);

  [[nodiscard]] bool blocking() const { return blocking_; }
  /// The algorithm that NCCL_ALGO prefers for one of Tutti's collectives, or null.
  [[nodiscard]] const char* algorithm(std::string_view collective) const;
  /// Sets what a launcher would, so that an IdExchange can call tutti_comm_create_from_env().
  void set_rendezvous(const std::string& address, int rank, int size);
  /// The result points into this object and into `storage`.
  [[nodiscard]] tutti_comm_config_t config(std::vector<tutti_param_t>& storage) const;

 private:
  void read_config(const ncclConfig_t& given);
  void read_algorithms(std::string_view text);
  void translate(const char* tutti_name, std::string value);

  bool blocking_ = true;
  std::uint32_t max_channels_ = 0;
  std::map<std::string, std::string> overrides_;
  /// By collective, without underscores. The empty name stands for all others.
  std::map<std::string, std::string, std::less<>> algorithms_;
};

/// What one collective's config asks for, in Tutti's terms.
struct CallHints {
  CallHints() = default;
  explicit CallHints(const ncclCollConfig_t& given);

  std::string algorithm;  ///< To prefer; may be empty.
  std::uint32_t max_blocks = 0;
  ncclEvent launch_event = nullptr;
};

}  // namespace tutti::nccl
