#pragma once

#include <tutti/module.h>

#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/settings.hpp"
#include "device/gpu.hpp"
#include "transport/topology/fallbacks.hpp"
#include "transport/topology/hardware.hpp"

namespace tutti::transport {

using CpuMask = std::bitset<1024>;

/// Another GPU that a rank's GPU can map.
struct PeerGpu {
  device::Uuid gpu{};
  std::int32_t link = TUTTI_LINK_PCIE;
};

/// Nominal gigabytes a second in one direction: of all NVLinks of one GPU, of its PCIe link, and of one network card.
struct LinkSpeeds {
  double nvlink = 0;
  double pcie = 0;
  double network = 0;

  bool operator==(const LinkSpeeds&) const = default;
};

/// What stands for a speed that is not known: an H100 SXM's NVLinks, 16 lanes of PCIe 4, and a card of 400 Gb/s.
inline constexpr LinkSpeeds kDefaultSpeeds{450, 32, 50};

/// Where one rank is, as it found out by itself.
struct Place : Location {
  std::int32_t machine = 0;     ///< From the control plane.
  std::int32_t process = 0;     ///< From the control plane.
  std::int32_t process_id = 0;  ///< On its machine. With the next two, from the probe of a communicator of host ranks.
  bool reads_peers = true;
  bool reads_quickly = false;
  bool on_gpu = false;
  device::Uuid gpu{};
  std::uint64_t context = 0;  ///< Tells contexts apart within a process.
  bool under_mps = false;
  bool multicast = false;  ///< The GPU and its driver have it.
  std::int32_t multiprocessors = 0;
  std::uint32_t gpu_clients = 1;  ///< As GpuCensus counts them.
  std::uint32_t gpu_blocks = 0;   ///< TUTTI_GPU_BLOCKS.
  std::int32_t cores = 1;         ///< CPUs that the machine's ranks have among them, as far as this rank can tell.
  std::string nic;                ///< Its RDMA port, such as "mlx5_0:1"; or empty.
  LinkSpeeds speeds;              ///< Each is 0 if unknown.
  bool gpu_direct = false;       ///< It would keep network payloads in GPU memory, on links with a rank that would too.
  CpuMask cpus;                  ///< Those that the rank may run on.
  bool peer_access = true;       ///< Off on one rank, it is off for all on its GPU.
  std::uint32_t peer_slots = 8;  ///< CUDA allows a GPU eight peers, machine-wide, without NVSwitch.
  bool nvswitch = false;         ///< Peer connections are unlimited.
  std::int32_t visible_gpus = 0;  ///< To its process; 0 in a described machine.
  Fallbacks fallbacks;
  std::vector<PeerGpu> peers;  ///< Only those that the rank's process can see.
  /// In a described machine, GPUs of one group are peers over `group_link`, with no list.
  std::int32_t group = -1;
  std::int32_t group_link = TUTTI_LINK_THROUGH_HOST;

  /// `gpu` is null for a host rank.
  [[nodiscard]] static Place discover(const device::Gpu* gpu, const Settings& settings,
                                      const RdmaPorts& ports = rdma_ports());
  void write(Writer& writer) const;
  [[nodiscard]] static Place read(Reader& reader);
};

/// Such as "0000:1B:00.0", or empty if the driver does not say.
[[nodiscard]] std::string pci_bus_id(const device::Gpu& gpu);

/// Keeps the calling thread, which must be one of the library's, near a rank's GPU. It never fails.
void bind_thread_near(const Place& place);

}  // namespace tutti::transport
