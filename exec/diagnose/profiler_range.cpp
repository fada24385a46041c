#include "exec/diagnose/profiler_range.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

namespace tutti::exec {
namespace {

nvtxDomainHandle_t profiler_domain() {
  static auto* const domain = nvtxDomainCreateA("Tutti");
  return domain;
}

}  // namespace

ProfilerRange::ProfilerRange(const char* name) {
  nvtxEventAttributes_t attributes{
      .version = NVTX_VERSION, .size = sizeof attributes, .messageType = NVTX_MESSAGE_TYPE_ASCII};
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(profiler_domain(), &attributes);
}

ProfilerRange::~ProfilerRange() { nvtxDomainRangePop(profiler_domain()); }

}  // namespace tutti::exec
#else
tutti::exec::ProfilerRange::ProfilerRange(const char* /*name*/) {}
tutti::exec::ProfilerRange::~ProfilerRange() = default;
#endif
