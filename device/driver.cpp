#include "device/driver.hpp"

#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "base/error.hpp"

namespace tutti::device {
namespace {

static_assert(sizeof(AllocationProperties) == 32 && sizeof(AccessDescription) == 12 &&
              sizeof(MulticastProperties) == 32);
static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig) == 56 && offsetof(LaunchConfig, stream) == 32);

// All of this is trivially destructible, since handles may be freed while the process exits.
Driver driver_table;
std::atomic<bool> driver_found{false};
std::mutex driver_search;
const std::string* driver_absence = nullptr;

/// The twins of TUTTI_EDGE_FUNCTIONS before CUDA 12.3.
struct PlainEdges {
  Result (*add)(Graph, const GraphNode*, const GraphNode*, std::size_t);
  Result (*remove)(Graph, const GraphNode*, const GraphNode*, std::size_t);
  Result (*get)(GraphNode, GraphNode*, std::size_t*);
} plain_edges;

void use_plain_edges() {
  driver_table.graph_add_edges = [](Graph graph, const GraphNode* from, const GraphNode* to, const EdgeData*,
                                    std::size_t count) { return plain_edges.add(graph, from, to, count); };
  driver_table.graph_remove_edges = [](Graph graph, const GraphNode* from, const GraphNode* to, const EdgeData*,
                                       std::size_t count) { return plain_edges.remove(graph, from, to, count); };
  driver_table.node_get_dependencies = [](GraphNode node, GraphNode* found, EdgeData*, std::size_t* count) {
    return plain_edges.get(node, found, count);
  };
}

/// Returns why it failed, or nothing. The library stays loaded: its threads outlive any caller.
std::string load_driver(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it per thread.
  const char* missing = nullptr;
  const auto resolve = [&]<typename Pointer>(Pointer& member, const char* symbol) {
    member = reinterpret_cast<Pointer>(dlsym(library, symbol));
    if (member == nullptr) missing = symbol;
  };
#define TUTTI_DRIVER_RESOLVE(member, symbol, parameters) resolve(driver_table.member, #symbol);
  TUTTI_DRIVER_FUNCTIONS(TUTTI_DRIVER_RESOLVE)
  if (dlsym(library, "cuGraphAddDependencies_v2") != nullptr) {
    TUTTI_EDGE_FUNCTIONS(TUTTI_DRIVER_RESOLVE)
  } else {
    resolve(plain_edges.add, "cuGraphAddDependencies");
    resolve(plain_edges.remove, "cuGraphRemoveDependencies");
    resolve(plain_edges.get, "cuGraphNodeGetDependencies");
    use_plain_edges();
  }
  const char* const lacked = std::exchange(missing, nullptr);
  TUTTI_MULTICAST_FUNCTIONS(TUTTI_DRIVER_RESOLVE)
  driver_table.has_multicast = missing == nullptr;
#undef TUTTI_DRIVER_RESOLVE
  driver_table.context_set_flags = reinterpret_cast<Result (*)(unsigned)>(dlsym(library, "cuCtxSetFlags"));
  return lacked == nullptr ? std::string{} : fmt::format("{} lacks {}", path, lacked);
}

}  // namespace

const Driver* find_driver(const Settings& settings) {
  if (const std::lock_guard lock{driver_search}; driver_absence == nullptr) {
    driver_absence = new std::string{load_driver(settings.cuda_driver.empty() ? "libcuda.so.1" : settings.cuda_driver)};
    driver_found.store(driver_absence->empty(), std::memory_order_release);
  }
  return driver_found.load(std::memory_order_acquire) ? &driver_table : nullptr;
}

const Driver& require_driver(const Settings& settings) {
  if (find_driver(settings) == nullptr) {
    fail(TUTTI_ERROR_DEVICE,
         "cannot load the CUDA driver ({}); install one for CUDA 12 or later, name it in TUTTI_CUDA_DRIVER, or use "
         "TUTTI_HOME_HOST",
         *driver_absence);
  }
  if (const Result result = driver_table.init(0); result != kSuccess) {
    fail(TUTTI_ERROR_DEVICE, "cannot start CUDA: {}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use TUTTI_HOME_HOST",
         describe(result));
  }
  return driver_table;
}

const Driver& driver() { return driver_table; }

std::string describe(Result result) {
  const char* text = nullptr;
  if (driver_found.load(std::memory_order_acquire)) driver_table.get_error_string(result, &text);
  return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown error", result);
}

void throw_driver_error(Result result, const char* action) {
  if (result == kOutOfMemory) {
    fail(TUTTI_ERROR_OUT_OF_MEMORY, "cannot {}: {}; free GPU memory or lower max_channels", action, describe(result));
  }
  fail(TUTTI_ERROR_DEVICE, "cannot {}: {}; check the call's streams and buffers, and earlier work on the GPU", action,
       describe(result));
}

}  // namespace tutti::device
