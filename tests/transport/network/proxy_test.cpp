#include "transport/network/proxy.hpp"

#include <atomic>

#include "base/log.hpp"
#include "tests/transport/control/loopback.hpp"

namespace tutti::test {
namespace {

/// One end of a link of one lane, worked by hand as a kernel would.
class ManualQueue {
 public:
  ManualQueue(int peer, bool writes, std::uint32_t name, kit::QueueShape shape)
      : end{peer, writes, name, shape}, lines_(shape.bytes() / sizeof(kit::Line)) {}

  [[nodiscard]] std::byte* memory() { return reinterpret_cast<std::byte*>(lines_.data()); }
  [[nodiscard]] std::atomic_ref<std::uint64_t> credit() { return std::atomic_ref{lines_.front().value}; }
  [[nodiscard]] kit::Line& header(std::uint64_t count) {
    return lines_.at((kit::kControlBytes + ((count % end.shape.depth) * end.shape.slot_bytes)) / sizeof(kit::Line));
  }
  [[nodiscard]] std::span<kit::Line> payload(std::uint64_t count, std::uint32_t bytes) {
    return {&header(count) + (kit::payload_offset(bytes) / sizeof(kit::Line)), bytes / sizeof(kit::Line)};
  }
  void post(std::uint64_t count, std::uint32_t bytes) {
    header(count).value = kit::header_value(bytes, bytes);
    std::atomic_ref{header(count).flag}.store(kit::header_flag(count + 1, 0));
  }
  [[nodiscard]] bool has(std::uint64_t count) { return kit::header_is(std::atomic_ref{header(count).flag}, count + 1); }

  const transport::LinkEnd end;

 private:
  std::vector<kit::Line> lines_;
};

void with_proxies(const std::function<void(ControlPlane&, const transport::RankContext&)>& body,
                  const transport::Place& place = {}) {
  with_control_planes(2, 2, [&](ControlPlane& control, Failure& failure) {
    const Settings settings = loopback_settings();
    std::vector<transport::Place> places(2, place);
    places.back().machine = places.back().process = 1;
    body(control, {&control, &failure, &settings, std::make_shared<transport::Topology>(places, settings)});
    CHECK(std::string{failure.error().what()} == "");
  });
}

TEST_CASE("a network link flows while another is full, and closing delivers both") {
  with_proxies([](ControlPlane& control, const transport::RankContext& context) {
    constexpr kit::QueueShape kShape{1, 4, 262144 + kit::kSlotOverhead, 0};
    const bool writes = control.rank() == 0;
    ManualQueue full{1 - control.rank(), writes, 1, kShape};
    ManualQueue flowing{1 - control.rank(), writes, 2, kShape};
    transport::Proxy proxy{context};
    proxy.carry(full.end, full.memory());
    proxy.carry(flowing.end, flowing.memory());
    for (std::uint64_t count = 0; writes && count < kShape.depth; ++count) full.post(count, 262144);
    for (std::uint64_t count = 0; count < 60; ++count) {
      const std::uint32_t bytes = 16U << (count % 15);
      if (writes) {
        REQUIRE(eventually([&] { return count - flowing.credit() < kShape.depth; }));
        flowing.payload(count, bytes).back().value = count;
        flowing.post(count, bytes);
      } else {
        if (count == 56) REQUIRE(eventually([&] { return control.state_of(0) == PeerState::kLeft; }));
        REQUIRE(eventually([&] { return flowing.has(count); }));
        CHECK(flowing.payload(count, bytes).back().value == count);
        flowing.credit() = count + 1;
      }
    }
    CHECK((writes ? full.credit() == 0 : full.has(kShape.depth - 1)));
  });
}

TEST_CASE("a flagged message crosses the network only once all of its lines are written") {
  with_proxies([](ControlPlane& control, const transport::RankContext& context) {
    constexpr std::uint32_t kBytes = 8 * sizeof(kit::Line);
    ManualQueue queue{1 - control.rank(), control.rank() == 0, 1, {1, 2, 1024, 1}};
    const auto lines = queue.payload(0, kBytes);
    transport::Proxy proxy{context};
    proxy.carry(queue.end, queue.memory());
    if (queue.end.writes) {
      queue.post(0, kBytes);
      for (const std::size_t index : {7, 6, 5, 4, 0, 1, 2, 3}) {
        sleep_ms(40);
        lines[index].value = 100 + index;
        std::atomic_ref{lines[index].flag}.store(1);
      }
    } else {
      REQUIRE(eventually([&] { return queue.has(0); }));
      for (std::size_t index = 0; index < lines.size(); ++index) {
        CHECK((lines[index].value == 100 + index && lines[index].flag == 1));
      }
    }
  });
}

/// Sends a message between two ranks that are like `place`. Returns whether a warning held `phrase`.
bool link_warns(const transport::Place& place, std::string_view phrase) {
  struct Watch {
    std::string_view phrase;
    std::atomic<bool> seen = false;
  } watch{phrase};
  const auto look = [](void* own, std::int32_t /*level*/, std::int32_t /*rank*/, const char* text) {
    auto& watched = *static_cast<Watch*>(own);
    if (std::string_view{text}.find(watched.phrase) != std::string_view::npos) watched.seen = true;
  };
  const auto send_one = [](ControlPlane& control, const transport::RankContext& context) {
    ManualQueue queue{1 - control.rank(), control.rank() == 0, 1, {1, 2, 1024, 0}};
    transport::Proxy proxy{context};
    proxy.carry(queue.end, queue.memory());
    if (queue.end.writes) queue.post(0, 16);
    CHECK(eventually([&] { return queue.has(0); }));
  };
  set_log_callback(TUTTI_LOG_WARN, look, &watch);
  with_proxies(send_one, place);
  set_log_callback(TUTTI_LOG_OFF, nullptr, nullptr);
  return watch.seen;
}

TEST_CASE("a rank with an RDMA port warns when UCX takes TCP instead") {
  CHECK(link_warns({.nic = "absent:1"}, "only over TCP"));
  CHECK_FALSE(link_warns({}, "only over TCP"));
}

TEST_CASE("a rank that wants GPU-direct warns when UCX takes no GPU memory") {
  CHECK(link_warns({.gpu_direct = true}, "no CUDA support"));
  CHECK_FALSE(link_warns({}, "no CUDA support"));
}

}  // namespace
}  // namespace tutti::test
