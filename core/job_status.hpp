#pragma once

#include <cstdint>
#include <string>

namespace tutti::core {

/// The JSON document of tutti_describe_job(). From whichever rank answers at `address`, it finds all the others.
[[nodiscard]] std::string describe_job(const std::string& address, const std::string& token, std::int32_t timeout_ms);

}  // namespace tutti::core
