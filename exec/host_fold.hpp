#pragma once

#include <cstdint>

#include "device/kit/layout.hpp"

namespace tutti::exec {

/// Folds one tile on the CPU, with the widest vectors that it has. All operands are plain memory at any alignment, and
/// a destination may be a source.
void fold_on_host(const kit::Call& call, const kit::Step& step, const kit::Operand* operands,
                  const kit::Access* accesses, std::uint32_t bytes);

}  // namespace tutti::exec
