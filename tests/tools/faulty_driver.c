/* The fake CUDA driver, with the fault that the variable FAULT names. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { PEER_SLOTS = 8, NO_BINARY_FOR_GPU = 209 };

void fake_hold_peer_slots(int gpu, int count);

static int has_fault(const char* name) {
  const char* fault = getenv("FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

/* Another library holds all peer connections of GPU 2. */
__attribute__((constructor)) static void hold_peer_slots(void) {
  if (has_fault("peers")) fake_hold_peer_slots(2, PEER_SLOTS);
}

/* The kernels come only as PTX for this GPU. */
static int lacks_native_code(void) { return has_fault("ptx") && getenv("CUDA_DISABLE_PTX_JIT") != NULL; }

/* A driver that loads lazily finds that out only here. */
__attribute__((visibility("default"))) int cuModuleGetFunction(void* function, void* module, const char* entry) {
  if (lacks_native_code()) return NO_BINARY_FOR_GPU;
  int (*get)(void*, void*, const char*) = NULL;
  void* next = dlsym(dlopen("libfake_cuda.so", RTLD_NOW | RTLD_NOLOAD), "cuModuleGetFunction");
  memcpy((void*)&get, (const void*)&next, sizeof get);
  return get(function, module, entry);
}
