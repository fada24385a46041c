/// @file
/// UCX falls back to slower ways without a word, and has no query that tells. These read what it prints about itself,
/// in the lines that have been the same from release 1.13 to 1.22.
#pragma once

#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace tutti::transport {

/// What `print` writes to the stream that it is given.
[[nodiscard]] std::string printed_by(const std::function<void(std::FILE*)>& print);

/// How UCX reaches a peer.
struct UcxRoute {
  std::string lanes;  ///< Such as "rc_mlx5/mlx5_0:1, tcp/eth0".
  bool uses_card = false;
  bool card_moves_payloads = false;  ///< From and to their own memory. Otherwise UCX copies them into short messages.

  /// From the text of ucp_ep_print_info().
  [[nodiscard]] static UcxRoute read(std::string_view endpoint_info);
};

/// The number of the memory domain of a port such as "mlx5_0:1", from the text of ucp_context_print_info(). Nothing if
/// UCX does not drive that port.
[[nodiscard]] std::optional<unsigned> memory_domain_of(std::string_view port, std::string_view context_info);

}  // namespace tutti::transport
