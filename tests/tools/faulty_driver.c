/* The fake CUDA driver, with the fault that the variable FAULT names. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { PEER_SLOTS = 8, NO_BINARY_FOR_GPU = 209 };

void fake_hold_peer_slots(int gpu, int count);

static int has_fault(const char* name) {
  const char* fault = getenv("FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

static void find_original(void* function, const char* name) {
  void* address = dlsym(dlopen("libfake_cuda.so", RTLD_NOW | RTLD_NOLOAD), name);
  memcpy(function, (const void*)&address, sizeof address);
}

/* Another library holds all peer connections of GPU 2. */
__attribute__((constructor)) static void hold_peer_slots(void) {
  if (has_fault("peers")) fake_hold_peer_slots(2, PEER_SLOTS);
}

/* The kernels come only as PTX for this GPU, which a driver that loads lazily finds out here. */
__attribute__((visibility("default"))) int cuModuleGetFunction(void* function, void* module, const char* entry) {
  if (has_fault("ptx") && getenv("CUDA_DISABLE_PTX_JIT") != NULL) return NO_BINARY_FOR_GPU;
  int (*get)(void*, void*, const char*) = NULL;
  find_original((void*)&get, "cuModuleGetFunction");
  return get(function, module, entry);
}

__attribute__((visibility("default"))) int cuMulticastCreate(void* object, const void* properties) {
  if (has_fault("multicast")) raise(SIGSEGV);
  int (*create)(void*, const void*) = NULL;
  find_original((void*)&create, "cuMulticastCreate");
  return create(object, properties);
}
