#pragma once

#include <cstdint>
#include <string>

#include "base/error.hpp"

namespace tutti::exec {

/// Parameters may be longer than an error's text, so of a long call only its ends and the first difference are shown.
[[nodiscard]] Error different_calls(std::int32_t rank, const std::string& call, std::int32_t peer,
                                    const std::string& peer_call);

}  // namespace tutti::exec
