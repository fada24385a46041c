// The input is what callers send once they have shown the secret. A meeting and a rank's roster both take it.
#include <algorithm>

#include "transport/control/meeting.hpp"
#include "transport/control/roster.hpp"

namespace {

using namespace tutti::transport;

constexpr int kFuzzedRanks = 24;

/// No connection of the hub's is open, so answers go nowhere. A frame's topic picks its connection.
void take_frame(Meeting& meeting, Roster& roster, Frame frame) {
  const bool hangs_up = frame.kind == FrameKind::kRefused;
  Hub::Event event{.connection = 1 + (frame.topic % 8U)};
  if (frame.kind == FrameKind::kHello && (meeting.gathering() || meeting.owes_news(frame.topic))) {
    meeting.hello(event.connection, frame.body);
  }
  if (frame.kind == FrameKind::kGiveUp) {
    meeting.give_up(frame.topic, tutti::Reader{frame.body}.get<std::int32_t>(), decode_error(frame.body));
  }
  if (frame.kind == FrameKind::kCards) (void)decode_cards(frame.body);
  const bool is_hello = frame.kind == FrameKind::kHello;
  if (!hangs_up) event.frame = std::move(frame);
  if (!is_hello) meeting.take(event);
  (void)roster.take(event);
  if (const auto failure = roster.take_failure()) roster.spread(*failure);
  roster.tick();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static Hub hub{1000, 4096};
  Meeting meeting{hub};
  Roster roster{hub, 1, kFuzzedRanks};
  FrameParser parser{4096};
  for (auto rest = std::as_bytes(std::span{data, size}); !rest.empty();) {
    const std::size_t piece = std::min<std::size_t>(rest.size(), 1 + (size % 61));
    parser.add(rest.first(piece));
    rest = rest.subspan(piece);
    while (auto frame = parser.next()) {
      try {
        take_frame(meeting, roster, std::move(*frame));
      } catch (const tutti::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
      }
    }
  }
  meeting.check_time();
  (void)meeting.attendance();
  return 0;
}
