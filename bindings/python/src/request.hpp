#pragma once

#include "errors.hpp"

namespace tutti::python {

/// The ways to make calls: at once, with a request, and as a group.
void bind_requests(nb::module_& module);

}  // namespace tutti::python
