#include "transport/network/ucx_context.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/log.hpp"
#include "transport/network/ucx_reports.hpp"

namespace tutti::transport {
namespace {

/// Holds the largest slot, so that a bulk message is one write to the socket and one copy out of UCX.
constexpr const char* kTcpSegment = "260K";

ucs_memory_type_t memory_type(bool on_gpu) { return on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST; }

/// UCX replaces the current CUDA context's flags as it starts, and as it first sees GPU memory.
std::optional<device::FlagsKeeper> keep_flags_if(bool needed) {
  return needed ? std::optional<device::FlagsKeeper>{std::in_place} : std::nullopt;
}

/// Without a record, UCX asks the driver at each transfer and sets the context's flags, which waits for the kernel
/// that waits for that transfer.
bool has_record_of(const UcxLibrary& ucx, std::span<const std::byte> gpu_memory) {
  std::array<std::uint64_t, 64> facts{};
  return ucx.ucs_memtype_cache_lookup != nullptr &&
         ucx.ucs_memtype_cache_lookup(gpu_memory.data(), gpu_memory.size(), facts.data()) == UCS_OK;
}

}  // namespace

UcxContext::Scope::Scope(const UcxContext& context) : caller_{context.caller_} {
  if (context.gpu_ == nullptr) return;
  gpu_context_.emplace(context.gpu_->context());
  relaxed_.emplace();
}

UcxContext::UcxContext(const NetworkBackend::Options& options)
    : library_{UcxLibrary::load(options.library)}, gpu_{options.gpu}, caller_{options.rank}, nic_{options.nic} {
  // For a peer on loopback, UCX dials the usual address whichever it was given.
  if (!options.interface.address.is_loopback() && !user_sets_ucx("TCP_AF_PRIO")) caller_.only = options.interface;
  caller_.trusts_routes = !user_sets_ucx("NET_DEVICES");  // Among several devices, UCX must still pair them.
  const Scope scope{*this};
  ucp_config_t* raw = nullptr;
  check(library_.ucp_config_read(nullptr, nullptr, &raw), "read its settings");
  const UcxOwner<ucp_config_t*> config{raw, library_.ucp_config_release};
  const auto prefer = [&](const std::string& name, const std::string& value) {
    if (user_sets_ucx(name)) return;
    library_.ucp_config_modify(raw, name.c_str(), value.c_str());
    // Older releases know a transport's settings without its prefix.
    if (name.starts_with("TCP_")) library_.ucp_config_modify(raw, name.substr(4).c_str(), value.c_str());
  };
  const bool rdma = !options.nic.empty();
  prefer("TLS", fmt::format("{}tcp{}", rdma ? "ib," : "", gpu_ != nullptr ? ",cuda_copy" : ""));
  prefer("NET_DEVICES", rdma ? options.nic + "," + options.interface.name : options.interface.name);
  prefer("TCP_BRIDGE_ENABLE", "y");  // The ranks have met on the interface, whatever its kind.
  prefer("TCP_CONN_NB", "y");        // Otherwise a partition holds connect() for minutes.
  // The control plane finds dead ranks. UCX's own probes would also take a job that was suspended for a dead one.
  prefer("KEEPALIVE_INTERVAL", "inf");
  // Otherwise UCX opens files whenever an interface gains or loses its last endpoint, and aborts if it cannot.
  if (!rdma) prefer("ADAPTIVE_PROGRESS", "n");
  // Making a registration cache installs or tests hooks in the allocator.
  if (!library_.has_memory_hooks || (!rdma && gpu_ == nullptr)) prefer("RCACHE_ENABLE", "n");
  prefer("TCP_TX_SEG_SIZE", kTcpSegment);
  prefer("TCP_RX_SEG_SIZE", kTcpSegment);
  // For its own staging buffers UCX frees GPU or pinned memory, which waits for the kernel that waits for UCX.
  if (gpu_ != nullptr) prefer("RNDV_FRAG_MEM_TYPES", "");
  // From ConnectX-8 on, a card may write a GPU over a PCIe path of its own. The news of such a write, which takes the
  // CPU, can overtake it, and a running kernel cannot flush.
  if (gpu_ != nullptr) prefer("IB_DIRECT_NIC", "n");
  if (!rdma) prefer("ZCOPY_THRESH", "16K");
  // Credit has already made room for a bulk message, and UCX's RNDV handshake over TCP costs more than the copy that it
  // saves.
  avoids_rndv_ = !rdma && !user_sets_ucx("RNDV_THRESH");

  // Newer releases let a peer's card read registered memory only if the context has the RMA feature.
  const std::uint64_t features = rdma ? UCP_FEATURE_AM | UCP_FEATURE_RMA : UCP_FEATURE_AM;
  const ucp_params_t parameters{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
  const auto keeper = keep_flags_if(gpu_ != nullptr);
  ucp_context_h context = nullptr;
  check(library_.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, raw, &context), "start");
  context_.reset(context);

  ucp_context_attr_t facts{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  check(library_.ucp_context_query(context, &facts), "name the kinds of memory that it takes");
  takes_gpu_memory_ = gpu_ != nullptr && (facts.memory_types >> UCS_MEMORY_TYPE_CUDA & 1U) != 0;
}

UcxContext::~UcxContext() {
  const Scope scope{*this};
  while (!registrations_.empty()) deregister_memory(*registrations_.begin());
  context_.reset();
}

std::uint32_t UcxContext::bulk_flags(const NetworkBuffer& buffer) const {
  if (buffer.on_gpu) return UCP_AM_SEND_FLAG_RNDV;  // UCX's eager protocol delivers to host memory.
  return avoids_rndv_ ? UCP_AM_SEND_FLAG_EAGER : 0;
}

ucp_request_param_t UcxContext::parameters_for(const NetworkBuffer& buffer) {
  ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .memory_type = memory_type(buffer.on_gpu),
                                 .memh = reinterpret_cast<ucp_mem_h>(buffer.registration)};
  if (buffer.registration != nullptr) parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  return parameters;
}

std::optional<MemoryRegistration> UcxContext::register_memory(std::span<std::byte> memory, bool on_gpu) {
  const Scope scope{*this};
  const ucp_mem_map_params_t parameters{.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                        .address = memory.data(),
                                        .length = memory.size(),
                                        .memory_type = memory_type(on_gpu)};
  const auto keeper = keep_flags_if(on_gpu);
  ucp_mem_h handle = nullptr;
  const ucs_status_t status = library_.ucp_mem_map(context_.get(), &parameters, &handle);
  if (on_gpu && !has_record_of(library_, memory)) {
    if (status == UCS_OK) library_.ucp_mem_unmap(context_.get(), handle);
    log(TUTTI_LOG_WARN, caller_.rank,
        "UCX keeps no record of GPU memory, so network links go through host memory; unset UCX_MEMTYPE_CACHE, and "
        "check that UCX's libucm_cuda finds the CUDA runtime");
    return std::nullopt;
  }
  if (status != UCS_OK) {
    log(on_gpu ? TUTTI_LOG_WARN : TUTTI_LOG_INFO, caller_.rank,
        "UCX could not register {} bytes of {} memory ({}), so they go through host queues", memory.size(),
        on_gpu ? "GPU" : "host", describe(status));
    return std::nullopt;
  }
  return *registrations_.insert(reinterpret_cast<MemoryRegistration>(handle));
}

// ucp_mem_map() succeeds even if no card can map the memory. A packed key, whose format all releases share, starts with
// a bit for each memory domain that did.
bool UcxContext::card_reaches(MemoryRegistration registration) const {
  const Scope scope{*this};
  const std::optional<unsigned> domain = memory_domain_of(
      nic_, printed_by([&](std::FILE* stream) { library_.ucp_context_print_info(context_.get(), stream); }));
  // UCX_NET_DEVICES then names other cards, or UCX uses TCP, which is reported for each peer.
  if (!domain) return true;
  void* key = nullptr;
  std::size_t bytes = 0;
  check(library_.ucp_rkey_pack(context_.get(), reinterpret_cast<ucp_mem_h>(registration), &key, &bytes),
        "make a key for registered memory");
  std::uint64_t domains = 0;
  std::memcpy(&domains, key, std::min(bytes, sizeof domains));
  library_.ucp_rkey_buffer_release(key);
  return *domain < 64 && (domains >> *domain & 1U) != 0;
}

void UcxContext::deregister_memory(MemoryRegistration registration) {
  const Scope scope{*this};
  if (registrations_.extract(registration))
    library_.ucp_mem_unmap(context_.get(), reinterpret_cast<ucp_mem_h>(registration));
}

void UcxContext::check(ucs_status_t status, const char* action) const {
  if (status == UCS_OK) return;
  fail(TUTTI_ERROR_SYSTEM, "UCX could not {} ({}); check TUTTI_INTERFACE, TUTTI_NIC and any UCX_ variables{}", action,
       describe(status), nic_.empty() ? "" : ", and raise 'ulimit -l', which limits the memory that a card may map");
}

std::string UcxContext::describe(ucs_status_t status) const {
  const std::string detail = take_last_ucx_error();
  return fmt::format("{}{}{}", library_.ucs_status_string(status), detail.empty() ? "" : ": ", detail);
}

}  // namespace tutti::transport
