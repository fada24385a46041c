// The system's UCX, with CUDA support for the fake driver, whose GPU memory the CPU can reach. It refuses what would
// crash a real one: memory of another kind than the call names, and GPU memory on a thread with no context.
#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "tests/fake_driver/fake.hpp"

namespace {

constexpr unsigned kSyncMemops = 0x80;  // It replaces the context's flags where UCX 1.22 does.
std::atomic<bool> refuses_gpu_memory{false};
std::atomic<bool> keeps_no_record{false};
std::atomic<bool> card_lacks_gpu_memory{false};
std::atomic<bool> has_direct_path{true};

template <typename Function>
Function* real(Function* /*own*/, const char* name) {
  static void* const library = dlopen("libucp.so.0", RTLD_NOW);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

/// Returns whether `type` was true of the memory, and turns it into one that the real UCX takes.
bool translate(const void* memory, ucs_memory_type_t& type) {
  constexpr unsigned kOnDevice = 2;
  unsigned found = 0;
  void* value = &found;
  tutti::fake::cuPointerGetAttributes(1, &tutti::device::kPointerMemoryType, &value, tutti::device::address_of(memory));
  tutti::device::Context context = nullptr;
  tutti::fake::cuCtxGetCurrent(&context);
  const bool named_gpu = std::exchange(type, UCS_MEMORY_TYPE_HOST) == UCS_MEMORY_TYPE_CUDA;
  return named_gpu ? found == kOnDevice && context != nullptr : found != kOnDevice;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void fake_ucx_refuse_gpu_memory(bool refuses) { refuses_gpu_memory = refuses; }
void fake_ucx_keep_no_record(bool keeps_none) { keeps_no_record = keeps_none; }
void fake_ucx_card_lacks_gpu_memory(bool lacks) { card_lacks_gpu_memory = lacks; }
/// Whether a card would write GPU memory over a path of its own, as it does by default from UCX 1.20 on.
bool fake_ucx_has_direct_path() { return has_direct_path; }

ucs_status_t ucp_config_modify(ucp_config_t* config, const char* name, const char* value) {
  if (std::string_view{name} == "IB_DIRECT_NIC") has_direct_path = std::string_view{value} != "n";
  return real(ucp_config_modify, __func__)(config, name, value);
}

// Without dma-buf or a module for it, the memory is registered all the same, but with no card's memory domain.
ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void** rkey_buffer_p, size_t* size_p) {
  const ucs_status_t status = real(ucp_rkey_pack, __func__)(context, memh, rkey_buffer_p, size_p);
  if (status == UCS_OK && card_lacks_gpu_memory) std::memset(*rkey_buffer_p, 0, sizeof(std::uint64_t));
  return status;
}

ucs_status_t ucs_memtype_cache_lookup(const void* /*address*/, size_t /*bytes*/, void* /*facts*/) {
  return keeps_no_record ? UCS_ERR_UNSUPPORTED : UCS_OK;
}

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version, const ucp_params_t* params,
                              const ucp_config_t* config, ucp_context_h* context_p) {
  tutti::fake::cuCtxSetFlags(kSyncMemops);
  return real(ucp_init_version, __func__)(api_major_version, api_minor_version, params, config, context_p);
}

ucs_status_t ucp_context_query(ucp_context_h context_p, ucp_context_attr_t* attr) {
  const ucs_status_t status = real(ucp_context_query, __func__)(context_p, attr);
  attr->memory_types |= 1U << UCS_MEMORY_TYPE_CUDA;
  return status;
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t* params, ucp_mem_h* memh_p) {
  if (refuses_gpu_memory && params->memory_type == UCS_MEMORY_TYPE_CUDA) return UCS_ERR_IO_ERROR;
  if (params->memory_type == UCS_MEMORY_TYPE_CUDA) tutti::fake::cuCtxSetFlags(kSyncMemops);
  ucp_mem_map_params_t own = *params;
  if (!translate(own.address, own.memory_type)) return UCS_ERR_INVALID_ADDR;
  return real(ucp_mem_map, __func__)(context, &own, memh_p);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void* header, size_t header_length, const void* buffer,
                                 size_t count, const ucp_request_param_t* param) {
  ucp_request_param_t own = *param;
  if (!translate(buffer, own.memory_type)) return UCS_STATUS_PTR(UCS_ERR_INVALID_ADDR);
  return real(ucp_am_send_nbx, __func__)(ep, id, header, header_length, buffer, count, &own);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void* data_desc, void* buffer, size_t count,
                                      const ucp_request_param_t* param) {
  ucp_request_param_t own = *param;
  if (!translate(buffer, own.memory_type)) return UCS_STATUS_PTR(UCS_ERR_INVALID_ADDR);
  return real(ucp_am_recv_data_nbx, __func__)(worker, data_desc, buffer, count, &own);
}
}
#pragma GCC visibility pop
