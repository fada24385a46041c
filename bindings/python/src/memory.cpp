#include "memory.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace tutti::python {
namespace {

nb::ndarray<nb::array_api> allocate(const std::vector<std::size_t>& shape, const std::string& type, std::int32_t gpu) {
  const tutti_dtype_t dtype = dtype_named(type);
  std::size_t bytes = tutti_dtype_size(dtype);
  for (const std::size_t length : shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) refuse("the shape's size in bytes overflows; ask for less");
  }
  void* data = nullptr;
  [&] {
    const WithoutGil released;
    return Outcome{
        tutti_mem_alloc(gpu < 0 ? TUTTI_HOME_HOST : TUTTI_HOME_DEVICE, gpu, std::max<std::size_t>(bytes, 1), &data)};
  }()
      .check();
  const nb::capsule owner{data, [](void* memory) noexcept { static_cast<void>(tutti_mem_free(memory)); }};
  return {data,
          shape.size(),
          shape.data(),
          owner,
          nullptr,
          dlpack_type_of(dtype),
          gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value,
          std::max(gpu, 0)};
}

/// A window's handle changes only in turn with the calls that read it.
void close_window(Window& window) {
  Comm& comm = nb::cast<Comm&>(window.comm);
  if (!comm.is_closed() && !comm.is_inherited())
    comm.run([&](tutti_comm_t*) { return tutti_window_deregister(std::exchange(window.handle, nullptr)); });
  window.array = {};
}

void close_registration(Registration& registration) {
  Comm& comm = nb::cast<Comm&>(registration.comm);
  if (!comm.is_closed() && !comm.is_inherited()) {
    comm.run_beside(
        [&](tutti_comm_t*) { return tutti_buffer_deregister(std::atomic_ref{registration.handle}.exchange(nullptr)); });
  }
  registration.array = {};
}

}  // namespace

void bind_memory(nb::module_& module) {
  module.def("allocate", &allocate);
  nb::class_<Window>(module, "Window")
      .def_static("open",
                  [](Comm& comm, nb::handle array) {
                    auto window = std::make_unique<Window>(nb::find(comm), Array{array, "array", true});
                    comm.run([&](tutti_comm_t* handle) {
                      return tutti_window_register(handle, window->array.data(), window->array.bytes(),
                                                   &window->handle);
                    });
                    return window;
                  })
      .def("close", &close_window);
  nb::class_<Registration>(module, "Registration")
      .def_static("open",
                  [](Comm& comm, nb::handle array) {
                    auto own = std::make_unique<Registration>(nb::find(comm), Array{array, "array", false});
                    comm.run_beside([&](tutti_comm_t* handle) {
                      return tutti_buffer_register(handle, own->array.data(), own->array.bytes(), &own->handle);
                    });
                    return own;
                  })
      .def("close", &close_registration);
}

}  // namespace tutti::python
