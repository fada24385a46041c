#pragma once

#include <span>

#include "errors.hpp"

namespace tutti::python {

class Comm;

/// Lets other Python threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() : state_{PyEval_SaveThread()} {}
  WithoutGil(WithoutGil&&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// While it lives, Ctrl-C aborts the communicators, if this is the main thread. It is made and ended with the GIL.
/// tutti/_interrupts.py says how that works.
class Interruptible {
 public:
  /// Throws what the handlers of earlier signals throw.
  explicit Interruptible(std::span<Comm* const> comms);
  Interruptible(Interruptible&&) = delete;
  ~Interruptible();

 private:
  void give_back() const noexcept;

  bool is_main_ = false;
  nb::object give_back_;
};

/// Runs `body`, which may wait for the communicators' other ranks.
template <typename Body>
Outcome await(std::span<Comm* const> comms, Body&& body) {
  const Interruptible interruptible{comms};
  const WithoutGil released;
  return body();
}

void bind_waiting(nb::module_& module);

}  // namespace tutti::python
