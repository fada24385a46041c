#include "waiting.hpp"

#include <unistd.h>

#include <chrono>

#include "comm.hpp"

namespace tutti::python {
namespace {

/// The main thread's wait. The GIL guards it.
struct MainWait {
  unsigned long thread = 0;
  std::span<Comm* const> comms;
  std::int64_t began = 0;
  std::int64_t listened = 0;
  int presses = 0;
} main_wait;

/// Asking Python where its signals go costs more than a short call, so a recent answer stands.
constexpr std::int64_t kListenNanoseconds = 2'000'000;

/// The clock of the kernel's time stamps on sockets.
std::int64_t wall_nanoseconds() {
  return std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
}

void hear_interrupt(std::int64_t sent, bool raises) {
  if (main_wait.comms.empty() || sent < main_wait.began) return;
  if (!raises && ++main_wait.presses < 2) return;
  for (Comm* comm : main_wait.comms) static_cast<void>(comm->abort());
}

}  // namespace

WithoutGil::~WithoutGil() {
  // Once Python is exiting, it ends a daemon thread that asks for the GIL, and unwinding that through nanobind would
  // abort the process. From 3.14 Python parks such a thread, and so does this.
  struct Parked {
    bool has_gil = false;
    ~Parked() {
      while (!has_gil) pause();
    }
  };
  [&]() __attribute__((noinline)) {
    Parked parked;
    PyEval_RestoreThread(state_);
    parked.has_gil = true;
  }();
}

Interruptible::Interruptible(std::span<Comm* const> comms) {
  if (PyThread_get_thread_ident() != main_wait.thread) return;
  const std::int64_t now = wall_nanoseconds();
  if (now - main_wait.listened >= kListenNanoseconds || now < main_wait.listened) {
    give_back_ = python_function("tutti._interrupts", "listen")();
    if (give_back_.is_none()) main_wait.listened = now;
  }
  // A signal is either handled here, or was sent after `now`.
  if (PyErr_CheckSignals() != 0) {
    give_back();
    throw nb::python_error{};
  }
  main_wait.comms = comms;
  main_wait.began = now;
  main_wait.presses = 0;
  is_main_ = true;
}

Interruptible::~Interruptible() {
  if (is_main_) main_wait.comms = {};
  give_back();
}

void Interruptible::give_back() const noexcept {
  if (!give_back_.is_valid() || give_back_.is_none()) return;
  const nb::error_scope pending;  // It also drops an error of this call: the lender has closed its descriptor.
  Py_XDECREF(PyObject_CallNoArgs(give_back_.ptr()));
}

void bind_waiting(nb::module_& module) {
  module.def("hear_interrupt", &hear_interrupt);
  module.def("set_main_thread", [](unsigned long thread) { main_wait = {.thread = thread}; });
}

}  // namespace tutti::python
