#pragma once

#include <functional>
#include <string>

namespace tutti::test {

/// A machine with two packages. Each has two PCIe switches, and each of those has two GPUs and a NIC. GPU g has the
/// fake driver's bus number, and is behind switch g / 2, whose NIC is "mlx5_<g / 2>".
[[nodiscard]] std::string two_socket_xml(const std::function<bool(int, int)>& nvlink = nullptr);

}  // namespace tutti::test
