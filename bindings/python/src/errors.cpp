#include "errors.hpp"

#include <nanobind/stl/vector.h>

namespace tutti::python {

void Outcome::raise() const {
  // Ctrl-C ends a wait by aborting it, and the caller should see the KeyboardInterrupt.
  if (PyErr_CheckSignals() == 0) {
    const nb::object error =
        python_function("tutti._errors", "error_of")(status, nb::bytes{text.data(), text.size()}, lost);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
  throw nb::python_error{};
}

}  // namespace tutti::python
