#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "tests/support/comm.hpp"

namespace tutti::test {

/// What a rank in a process of its own logs of its network bytes, as its communicator ends.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t sent_uncopied = 0;
  std::uint64_t received = 0;
  std::uint64_t received_uncopied = 0;

  [[nodiscard]] static Traffic on_destroying(Comm& comm) {
    Traffic traffic;
    expect_ok(tutti_log_set_callback(TUTTI_LOG_INFO, read_line, &traffic));
    comm.destroy();
    expect_ok(tutti_log_set_callback(TUTTI_LOG_INFO, nullptr, nullptr));
    expect(traffic.sent + traffic.received != 0, "a log line on the network's traffic");
    return traffic;
  }

 private:
  static void read_line(void* self, std::int32_t /*level*/, std::int32_t /*rank*/, const char* text) {
    if (!std::string_view{text}.starts_with("network: sent ")) return;
    auto& traffic = *static_cast<Traffic*>(self);
    for (std::uint64_t* field :
         {&traffic.sent, &traffic.sent_uncopied, &traffic.received, &traffic.received_uncopied}) {
      char* end = nullptr;
      *field = std::strtoull(text + std::strcspn(text, "0123456789"), &end, 10);
      text = end;
    }
  }
};

}  // namespace tutti::test
