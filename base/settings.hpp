#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

enum class SharedGpu : std::uint8_t { kAuto, kSeparate, kPhases };
enum class GpuDirect : std::uint8_t { kAuto, kOn, kOff };
enum class AutoRegister : std::uint8_t { kOff, kVmm, kAll };
enum class Multicast : std::uint8_t { kOff, kOn, kEmulate };
inline constexpr std::array<std::string_view, 5> kLogLevelNames{"off", "error", "warn", "info", "debug"};

/// Each field is the setting TUTTI_<FIELD>. Empty text means "not set".
struct Settings {
  // All ranks must agree on these.
  std::string algorithm;  ///< Preferred where a call names none.
  bool allow_lossy = false;
  bool reproducible = false;
  SharedGpu shared_gpu = SharedGpu::kAuto;
  Multicast multicast = Multicast::kOff;
  std::uint64_t counter_start = 0;  ///< First value of the links' counters, to test their wrap.

  std::uint32_t max_channels = 0;     ///< 0: the default. The smallest of all ranks' wins.
  std::int64_t timeout_ms = 1800000;  ///< -1: never.
  std::uint32_t silence_ms = 0;       ///< 0: the default; see silence_limit_ms().
  bool graph_order = true;            ///< Graph replays keep call order across streams.
  bool peer_access = true;            ///< Off: every GPU link goes through host memory, as if refused.
  std::uint32_t peer_slots = 8;       ///< Peer connections a GPU has without NVSwitch.
  std::uint32_t gpu_blocks = 0;       ///< Blocks that may wait on a GPU at once; 0: the default.
  AutoRegister auto_register = AutoRegister::kOff;
  GpuDirect gpu_direct = GpuDirect::kAuto;
  std::uint32_t gpu_direct_mib = 192;
  std::string module_path;
  std::string tuning_file;
  std::string topology_file;
  std::string cuda_driver;  ///< Path of the driver library. The process's first load decides.
  std::string ucx_library;
  std::string interface;
  std::string nic;
  std::string machine;  ///< Ranks with different names act as if on different machines.
  std::string root;     ///< host:port of the rendezvous server.
  std::string token;
  std::string lobby;  ///< host:port, for some of the job's machines, where newcomers wait.
  bool newcomer = false;
  std::string supervisor;
  std::int32_t rank = -1;
  std::int32_t size = -1;
  std::int32_t local_rank = -1;
  std::int32_t log = TUTTI_LOG_OFF;
  std::string log_file;
  std::string trace;
  std::string record;
  std::uint32_t record_kib = 2048;

  // These are not settings; they record how the settings were read.
  bool rank_from_config = false;     ///< The program itself gave TUTTI_RANK, so no launcher's rank replaces it.
  std::vector<std::string> ignored;  ///< Names of the TUTTI_ variables that are meant for someone else.

  struct Row {
    std::string name;
    std::string value;  ///< In canonical form; the token is hidden.
    std::string meaning;
    bool agreed;
  };

  /// Reads the environment and then `overrides`. A bad value or a near miss of a name is refused by name.
  [[nodiscard]] static Settings load(std::span<const tutti_param_t> overrides = {});
  /// Skips what load() refuses, so that a rank with a bad setting can still find the others and report it to them.
  [[nodiscard]] static Settings load_the_good(std::span<const tutti_param_t> overrides);
  /// Applies `overrides` on top of these. Any unknown name is refused.
  void apply(std::span<const tutti_param_t> overrides);
  [[nodiscard]] std::vector<Row> rows() const;
  /// How long a rank that does not answer is awaited after a failure.
  [[nodiscard]] std::int64_t silence_limit_ms() const;
};

}  // namespace tutti
