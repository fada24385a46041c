#pragma once

#include "array.hpp"
#include "comm.hpp"

namespace tutti::python {

/// An array that a communicator has lent to its peers. Closing the communicator frees the handle too.
template <typename Handle>
struct Loan {
  nb::object comm;
  Array array;
  Handle* handle = nullptr;
};

using Window = Loan<tutti_window_t>;
using Registration = Loan<tutti_registration_t>;

void bind_memory(nb::module_& module);

}  // namespace tutti::python
