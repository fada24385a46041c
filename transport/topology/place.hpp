#pragma once

#include <tutti/module.h>

#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/settings.hpp"
#include "device/gpu.hpp"
#include "transport/topology/hardware.hpp"

namespace tutti::transport {

using CpuMask = std::bitset<1024>;

/// Another GPU that a rank's GPU can map.
struct PeerGpu {
  device::Uuid gpu{};
  std::int32_t link = TUTTI_LINK_PCIE;
};

/// Where one rank is, as it found out by itself.
struct Place : Location {
  std::int32_t machine = 0;  ///< From the control plane.
  std::int32_t process = 0;  ///< From the control plane.
  bool on_gpu = false;
  device::Uuid gpu{};
  std::uint64_t context = 0;  ///< Tells contexts apart within a process.
  bool under_mps = false;
  bool multicast = false;  ///< The GPU and its driver have it.
  std::int32_t multiprocessors = 0;
  std::uint32_t gpu_clients = 1;  ///< As GpuCensus counts them.
  std::uint32_t gpu_blocks = 0;   ///< TUTTI_GPU_BLOCKS.
  std::int32_t cores = 1;         ///< CPUs that the machine's ranks have among them, as far as this rank can tell.
  std::string nic;                ///< The nearest active RDMA port, such as "mlx5_0:1"; or empty.
  double nic_gigabits = 0;
  bool gpu_direct = false;       ///< It would keep network payloads in GPU memory, on links with a rank that would too.
  CpuMask cpus;                  ///< Those that the rank may run on.
  bool peer_access = true;       ///< Off on one rank, it is off for all on its GPU.
  std::uint32_t peer_slots = 8;  ///< CUDA allows a GPU eight peers, machine-wide, without NVSwitch.
  bool nvswitch = false;         ///< Peer connections are unlimited.
  std::vector<PeerGpu> peers;    ///< Only those that the rank's process can see.
  /// In a described machine, GPUs of one group are peers over `group_link`, with no list.
  std::int32_t group = -1;
  std::int32_t group_link = TUTTI_LINK_THROUGH_HOST;

  /// `gpu` is null for a host rank.
  [[nodiscard]] static Place discover(const device::Gpu* gpu, const Settings& settings);
  void write(Writer& writer) const;
  [[nodiscard]] static Place read(Reader& reader);
};

/// Keeps the calling thread, which must be one of the library's, near a rank's GPU. It never fails.
void bind_thread_near(const Place& place);

}  // namespace tutti::transport
