// The fake CUDA driver, with the fault that the variable FAULT names.
#include <dlfcn.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "tests/fake_driver/fake.hpp"

namespace tutti::fake {
namespace {

constexpr int kPeerSlots = 8;
constexpr Result kNoBinaryForGpu = 209;

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("FAULT");
  return fault != nullptr && fault == name;
}

template <typename Signature>
Signature* original(const char* name) {
  return reinterpret_cast<Signature*>(dlsym(dlopen("libfake_cuda.so", RTLD_NOW | RTLD_NOLOAD), name));
}

/// Another library holds all peer connections of GPU 2.
[[gnu::constructor]] void hold_peer_slots() {
  if (has_fault("peers")) fake_hold_peer_slots(2, kPeerSlots);
}

}  // namespace

/// The kernels come only as PTX for this GPU, which a driver that loads lazily finds out here.
Result cuModuleGetFunction(Function* function, Module module, const char* entry) {
  if (has_fault("ptx") && std::getenv("CUDA_DISABLE_PTX_JIT") != nullptr) return kNoBinaryForGpu;
  return original<decltype(cuModuleGetFunction)>("cuModuleGetFunction")(function, module, entry);
}

Result cuMulticastCreate(Allocation* object, const device::MulticastProperties* properties) {
  if (has_fault("multicast")) static_cast<void>(std::raise(SIGSEGV));
  return original<decltype(cuMulticastCreate)>("cuMulticastCreate")(object, properties);
}

}  // namespace tutti::fake
