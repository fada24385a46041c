#include "exec/diagnose/different_calls.hpp"

#include <algorithm>
#include <string_view>

#include "exec/diagnose/rank_state.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::exec {

Error different_calls(std::int32_t rank, const std::string& call, std::int32_t peer, const std::string& peer_call) {
  const auto parameters = [](const std::string& text) { return std::min(text.find("parameters "), text.size()); };
  const std::string_view own = std::string_view{call}.substr(parameters(call));
  const auto same =
      std::ranges::mismatch(own, std::string_view{peer_call}.substr(parameters(peer_call))).in1 - own.begin();
  return transport::different_calls(rank, shorten_call(call, parameters(call) + same), peer,
                                    shorten_call(peer_call, parameters(peer_call) + same));
}

}  // namespace tutti::exec
