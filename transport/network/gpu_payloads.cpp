#include "transport/network/gpu_payloads.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/log.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kPayloadAlignment = 4096;

}  // namespace

GpuPayloads::GpuPayloads(const RankContext& context, NetworkBackend& backend) : rank_{context.control->rank()} {
  const std::int32_t machine = context.topology->place(rank_).machine;
  const auto is_direct_peer = [&](const Place& other) { return other.gpu_direct && other.machine != machine; };
  if (!context.topology->place(rank_).gpu_direct || std::ranges::none_of(context.topology->places(), is_direct_peer))
    return;
  if (!backend.takes_gpu_memory()) {
    log(TUTTI_LOG_WARN, rank_,
        "UCX reports no CUDA support, so network links go through host memory; name one that has it in "
        "TUTTI_UCX_LIBRARY, and keep cuda_copy in UCX_TLS");
    return;
  }
  const std::size_t size = std::size_t{context.settings->gpu_direct_mib} << 20U;
  try {
    memory_ = context.gpu->allocate(size, "allocate the GPU memory of TUTTI_GPU_DIRECT_MIB");
  } catch (const Error& error) {
    log(TUTTI_LOG_WARN, rank_, "network links go through host memory: {}", error.what());
    return;
  }
  const std::span memory{memory_.get(), size};
  std::optional<MemoryRegistration> registration = backend.register_memory(memory, true);
  if (registration && !backend.card_reaches(*registration)) {
    const bool demanded = context.settings->gpu_direct == GpuDirect::kOn;
    log(TUTTI_LOG_WARN, rank_,
        "the RDMA card cannot map GPU memory through UCX, so {}; load the module nvidia_peermem, or for dma-buf use "
        "Linux 5.12 and UCX 1.14 or later",
        demanded ? "UCX copies it" : "network links go through host memory");
    if (!demanded) {
      backend.deregister_memory(*registration);
      registration.reset();
    }
  }
  if (registration) {
    all_ = {memory, *registration, true};
  } else {
    memory_.reset();
  }
}

NetworkBuffer GpuPayloads::take(std::size_t bytes) {
  if (all_.bytes.empty()) return {};
  if (taken_ + bytes > all_.bytes.size()) {
    log(TUTTI_LOG_WARN, rank_, "a network link of {} bytes goes through host memory; raise TUTTI_GPU_DIRECT_MIB",
        bytes);
    return {};
  }
  const std::size_t offset = std::exchange(taken_, round_up(taken_ + bytes, kPayloadAlignment));
  return {all_.bytes.subspan(offset, bytes), all_.registration, true};
}

}  // namespace tutti::transport
