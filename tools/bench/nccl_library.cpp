#include "bench/nccl_library.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "common/problem.hpp"

namespace tutti::tools {
namespace {

constexpr const char* kLegacyRegister = "NCCL_LEGACY_CUDA_REGISTER";

/// Otherwise NCCL accepts a registration of `cuMemAlloc` memory and ignores it.
bool shares_ordinary_memory() {
  const char* value = std::getenv(kLegacyRegister);
  return value != nullptr && std::string_view{value} != "0";
}

class NcclLibrary final : public Library {
 public:
  NcclLibrary(Team& team, Home& home, bool all_types)
      : home_{home}, stream_{home.stream()}, rank_{team.rank()}, all_types_{all_types} {
    comm_ = create_nccl_comm(team);
  }

  ~NcclLibrary() override {
    if (comm_ == nullptr) return;
    for (void* window : window_handles_) nccl.window_deregister(comm_, window);
    for (void* registration : registrations_) nccl.comm_deregister(comm_, registration);
    nccl.comm_destroy(comm_);
  }

  [[nodiscard]] std::string name() const override { return "nccl"; }

  [[nodiscard]] bool serves(const Case& what) const override {
    if (what.registered && !registered_.recv) return false;
    if (what.prescaled && (!all_types_ || nccl.create_pre_mul_sum == nullptr)) return false;
    switch (what.collective->kind) {
      case Kind::kAllReduce:
      case Kind::kReduce:
      case Kind::kReduceScatter:
        if (!all_types_) return what.dtype == TUTTI_F32 && what.op == TUTTI_SUM;
        return kNcclTypes.at(what.dtype) != kNcclLacks && kNcclOps.at(what.op) != kNcclLacks;
      case Kind::kGather:
        return nccl.gather != nullptr;
      case Kind::kScatter:
        return nccl.scatter != nullptr;
      case Kind::kAllToAll:
        return !what.in_place;
      case Kind::kAllGather:
      case Kind::kBroadcast:
      case Kind::kAllToAllV:
      case Kind::kSendRecv:
        return true;
      default:
        return false;
    }
  }

  void make_windows(std::size_t bytes) override {
    if (nccl.window_register == nullptr) throw Problem{"this NCCL has no windows; use --buffers plain"};
    for (Owned* buffer : {&windows_.send, &windows_.recv}) {
      void* data = nullptr;
      check_nccl(nccl.mem_alloc(&data, bytes), "allocate a window");
      *buffer = Owned{data, nccl.mem_free};
      void* window = nullptr;
      check_nccl(nccl.window_register(comm_, data, bytes, &window, kNcclSymmetricWindow), "register a window");
      if (window != nullptr) window_handles_.push_back(window);
    }
    if (window_handles_.empty() && rank_ == 0)
      fmt::print(stderr, "tutti: NCCL treats its windows as plain memory here\n");
  }

  [[nodiscard]] const Buffers& windows() const override { return windows_; }

  void make_registered(std::size_t bytes) override {
    if (!shares_ordinary_memory()) return;
    if (nccl.comm_register == nullptr) throw Problem{"this NCCL cannot register buffers; use --buffers plain"};
    for (Owned* buffer : {&registered_.send, &registered_.recv}) {
      *buffer = home_.allocate(bytes);
      void* registration = nullptr;
      check_nccl(nccl.comm_register(comm_, buffer->get(), bytes, &registration), "register a buffer");
      if (registration != nullptr) registrations_.push_back(registration);
    }
  }

  [[nodiscard]] const Buffers& registered() const override { return registered_; }

  [[nodiscard]] std::optional<std::string> start(const Call& call) override {
    const int result = call.what.collective->folds ? fold(call) : move(call);
    if (result != 0) return nccl_error(result);
    return std::nullopt;
  }

  void require_health() override {
    int result = 0;
    check_nccl(nccl.comm_get_async_error(comm_, &result), "report its state");
    check_nccl(result, "finish a call");
  }

  void abort() override {
    if (comm_ != nullptr) nccl.comm_abort(std::exchange(comm_, nullptr));
  }

 private:
  [[nodiscard]] int fold(const Call& call) const {
    if (call.prescale == nullptr) return fold_with(call, kNcclOps.at(call.what.op));
    // An op for each call, as PyTorch makes them. NCCL only reads the factor.
    int op = 0;
    const int created = nccl.create_pre_mul_sum(&op, const_cast<void*>(call.prescale), kNcclTypes.at(call.what.dtype),
                                                kNcclScalarOnHost, comm_);
    if (created != 0) return created;
    const int result = fold_with(call, op);
    check_nccl(nccl.destroy_op(op, comm_), "destroy an op");
    return result;
  }

  [[nodiscard]] int fold_with(const Call& call, int op) const {
    const Case& what = call.what;
    const int type = kNcclTypes.at(what.dtype);
    if (what.collective->rooted)
      return nccl.reduce(call.send, call.recv, what.count, type, op, what.root, comm_, stream_);
    const auto function = what.collective->kind == Kind::kAllReduce ? nccl.all_reduce : nccl.reduce_scatter;
    return function(call.send, call.recv, what.count, type, op, comm_, stream_);
  }

  [[nodiscard]] int move(const Call& call) const {
    const Case& what = call.what;
    const std::size_t bytes = what.count * tutti_dtype_size(what.dtype);
    switch (what.collective->kind) {
      case Kind::kAllGather:
        return nccl.all_gather(call.send, call.recv, bytes, kNcclBytes, comm_, stream_);
      case Kind::kBroadcast:
        return nccl.broadcast(call.send, call.recv, bytes, kNcclBytes, what.root, comm_, stream_);
      case Kind::kGather:
        return nccl.gather(call.send, call.recv, bytes, kNcclBytes, what.root, comm_, stream_);
      case Kind::kScatter:
        return nccl.scatter(call.send, call.recv, bytes, kNcclBytes, what.root, comm_, stream_);
      case Kind::kSendRecv:
        return in_group([&] {
          const int result = nccl.send(call.send, bytes, kNcclBytes, (rank_ + 1) % what.ranks, comm_, stream_);
          const int previous = (rank_ + what.ranks - 1) % what.ranks;
          return result != 0 ? result : nccl.recv(call.recv, bytes, kNcclBytes, previous, comm_, stream_);
        });
      default:
        if (what.collective->kind == Kind::kAllToAll && nccl.all_to_all != nullptr) {
          return nccl.all_to_all(call.send, call.recv, bytes, kNcclBytes, comm_, stream_);
        }
        return in_group([&] { return exchange(call); });
    }
  }

  template <typename Post>
  static int in_group(const Post& post) {
    check_nccl(nccl.group_start(), "start a group");
    const int posted = post();
    const int ended = nccl.group_end();
    return posted != 0 ? posted : ended;
  }

  [[nodiscard]] int exchange(const Call& call) const {
    const std::size_t element_bytes = tutti_dtype_size(call.what.dtype);
    const std::byte* send = call.send;
    std::byte* recv = call.recv;
    int result = 0;
    for (int peer = 0; peer < call.what.ranks && result == 0; ++peer) {
      const std::size_t sent = call.layout.send_counts[peer] * element_bytes;
      const std::size_t received = call.layout.recv_counts[peer] * element_bytes;
      if (sent > 0) result = nccl.send(send, sent, kNcclBytes, peer, comm_, stream_);
      if (received > 0 && result == 0) result = nccl.recv(recv, received, kNcclBytes, peer, comm_, stream_);
      send += sent;
      recv += received;
    }
    return result;
  }

  Home& home_;
  void* stream_;
  int rank_;
  bool all_types_;
  void* comm_ = nullptr;
  Buffers windows_;
  std::vector<void*> window_handles_;
  Buffers registered_;
  std::vector<void*> registrations_;
};

}  // namespace

std::vector<std::string> configure_nccl(Team& team, int ranks_per_gpu, std::uint32_t max_blocks, bool registered) {
  std::vector<std::pair<const char*, std::string>> settings;
  if (team.machines() == 1) settings.emplace_back("NCCL_SOCKET_IFNAME", "lo");
  std::uint32_t blocks = max_blocks;
  if (ranks_per_gpu > 1) {
    settings.emplace_back("NCCL_MULTI_RANK_GPU_ENABLE", "1");
    // All ranks' blocks must be resident, and NCCL rounds its transfer channels up to a power of two.
    const std::uint32_t share = std::bit_floor(std::max(1U, 128U / ranks_per_gpu));
    blocks = max_blocks == 0 ? share : std::min(max_blocks, share);
  }
  if (blocks != 0) {
    for (const char* name : {"NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_SYM_CTAS", "NCCL_MIN_P2P_NCHANNELS"}) {
      settings.emplace_back(name, std::to_string(blocks));
    }
  }
  if (registered && (std::getenv(kLegacyRegister) == nullptr || shares_ordinary_memory())) {
    settings.emplace_back(kLegacyRegister, "1");
    // With that, NCCL would register the plain buffers of a captured call too.
    settings.emplace_back("NCCL_GRAPH_REGISTER", "0");
  }
  // The barriers keep this process's other ranks away from the environment meanwhile.
  team.barrier();
  if (!team.threads() || team.rank() == 0) {
    for (const auto& [name, value] : settings) setenv(name, value.c_str(), 0);
  }
  team.barrier();
  std::vector<std::string> in_force;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view{*entry}.starts_with("NCCL_")) in_force.emplace_back(*entry);
  }
  return in_force;
}

std::unique_ptr<Library> make_nccl_library(Team& team, Home& home, bool all_types) {
  return std::make_unique<NcclLibrary>(team, home, all_types);
}

}  // namespace tutti::tools
