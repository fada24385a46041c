// The input is what callers send once they have shown the secret. A rendezvous and a rank's peer table both take it.
#include <algorithm>

#include "transport/control/peer_table.hpp"
#include "transport/control/rendezvous.hpp"

namespace {

using namespace tutti::transport;

constexpr int kFuzzedRanks = 24;

/// No connection is open, so answers go nowhere. A frame's topic picks its connection.
void take_frame(Rendezvous& rendezvous, PeerTable& peers, Frame frame) {
  const bool hangs_up = frame.kind == FrameKind::kRefused;
  Connections::Event event{.connection = 1 + (frame.topic % 8U)};
  if (frame.kind == FrameKind::kHello && (rendezvous.is_open() || rendezvous.owes_failure(frame.topic))) {
    rendezvous.hello(event.connection, frame.body);
  }
  if (frame.kind == FrameKind::kGiveUp) {
    rendezvous.give_up(frame.topic, tutti::Reader{frame.body}.get<std::int32_t>(), decode_error(frame.body));
  }
  if (frame.kind == FrameKind::kContacts) (void)decode_contacts(frame.body);
  const bool is_hello = frame.kind == FrameKind::kHello;
  if (!hangs_up) event.frame = std::move(frame);
  if (!is_hello) rendezvous.take(event);
  (void)peers.take(event);
  if (const auto failure = peers.take_failure()) peers.spread_failure(*failure);
  peers.tick();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static Connections connections{1000, 4096};
  Rendezvous rendezvous{connections};
  PeerTable peers{connections, 1, kFuzzedRanks, tutti::Settings{}.silence_limit_ms()};
  FrameParser parser{4096};
  for (auto rest = std::as_bytes(std::span{data, size}); !rest.empty();) {
    const std::size_t piece = std::min<std::size_t>(rest.size(), 1 + (size % 61));
    parser.add(rest.first(piece));
    rest = rest.subspan(piece);
    while (auto frame = parser.next()) {
      try {
        take_frame(rendezvous, peers, std::move(*frame));
      } catch (const tutti::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
      }
    }
  }
  rendezvous.check_time();
  (void)rendezvous.presence();
  return 0;
}
