#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace tutti::transport {

/// A reason why a rank is slower than its hardware could be.
enum class Fallback : std::uint8_t {
  kNoNvml,
  kHiddenGpus,
  kNoPeerAccess,
  kUnknownNic,
  kNoRdmaPort,
  kFarCard,
  kUnorderedWrites,
  kNoPeerMemory
};

struct FallbackText {
  const char* name;
  bool of_network;   ///< It costs nothing within one machine.
  const char* text;  ///< The cause and the remedy.
};

/// In the order of Fallback.
inline constexpr std::array kFallbackTexts{
    FallbackText{"no_nvml", false,
                 "NVML did not answer, so link speeds are guessed and the peer budget applies even behind an NVSwitch; "
                 "install libnvidia-ml.so.1, or add \"utility\" to a container's NVIDIA_DRIVER_CAPABILITIES"},
    FallbackText{"hidden_gpus", false,
                 "this process cannot see all GPUs of its machine's ranks, so links to those go through host memory; "
                 "list them all in CUDA_VISIBLE_DEVICES, and under Slurm use --gpus-per-node, not --gpus-per-task. MIG "
                 "instances have no peer access in any case"},
    FallbackText{
        "no_peer_access", false,
        "the driver offers this GPU no peer access to another rank's, so links to that go through host memory; "
        "see 'nvidia-smi topo -p2p r', and choose GPUs that it shows as OK"},
    FallbackText{"unknown_nic", true,
                 "TUTTI_NIC names no active RDMA port, and is ignored; give one that 'tutti info' lists"},
    FallbackText{"no_rdma_port", true,
                 "this machine has an RDMA card but no port that can be used, so the network is TCP; check "
                 "'ibv_devinfo', install libibverbs with its providers, and give a container /dev/infiniband"},
    FallbackText{"far_card", true,
                 "the RDMA port is not on the GPU's NUMA node, so network payloads go through host memory; name a "
                 "nearer one in TUTTI_NIC, or try TUTTI_GPU_DIRECT=on"},
    FallbackText{"unordered_writes", true,
                 "this GPU might show a running kernel only part of an RDMA write, so network payloads go through host "
                 "memory; no setting changes that"},
    FallbackText{"no_peer_memory", true,
                 "the RDMA card cannot map this GPU's memory, so network payloads go through host memory; load the "
                 "module nvidia_peermem, or use NVIDIA's open kernel modules, which have dma-buf"}};

class Fallbacks {
 public:
  void add(Fallback fallback) { bits_ |= 1U << static_cast<unsigned>(fallback); }

  [[nodiscard]] std::vector<FallbackText> list(bool with_network) const {
    std::vector<FallbackText> texts;
    for (unsigned index = 0; index < kFallbackTexts.size(); ++index) {
      const FallbackText& text = kFallbackTexts.at(index);
      if (((bits_ >> index) & 1U) != 0 && (with_network || !text.of_network)) texts.push_back(text);
    }
    return texts;
  }

 private:
  std::uint32_t bits_ = 0;
};

}  // namespace tutti::transport
