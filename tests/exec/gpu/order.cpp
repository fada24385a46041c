// Calls keep their order, and only their order, whatever becomes of streams and graphs.
#include <doctest/doctest.h>

#include <array>
#include <optional>

#include "tests/support/driver_constants.hpp"
#include "tests/support/exchange.hpp"

using namespace tutti::test;
namespace device = tutti::device;

namespace {

World gpu_processes() { return {.ranks = 2, .gpu = true, .processes = true, .machines = 1}; }
constexpr std::size_t kOrderCount = 4096;

tutti_options_t on_stream(const Stream& stream, tutti_group_t* group = nullptr) {
  return {.struct_size = sizeof(tutti_options_t), .stream = stream.get(), .group = group};
}

void delay(const Stream& stream) { delay_stream(stream.get(), 60); }

void follow(const Stream& later, const Stream& earlier) {
  device::Event event = nullptr;
  expect_cuda(cuda().event_create(&event, kNoDriverFlags));
  expect_cuda(cuda().event_record(event, earlier.get()));
  expect_cuda(cuda().stream_wait_event(later.get(), event, kNoDriverFlags));
  expect_cuda(cuda().event_destroy(event));
}

struct Numbers : Buffer {
  explicit Numbers(int value) : Buffer{Memory::kDevice, 4 * kOrderCount} { store(std::vector(kOrderCount, value)); }
  [[nodiscard]] bool are(int value) { return load<int>(kOrderCount) == std::vector(kOrderCount, value); }
};

/// The second call reads what the first writes, and runs on a new stream that gets the first one's handle. With
/// `origin`, both streams fork from its capture and join it.
void sum_twice(const Rank& rank, const Comm& comm, std::array<Numbers, 3>& data, const Stream* origin) {
  const Stream start;
  if (origin != nullptr) follow(start, *origin);
  for (std::size_t call = 0; call < 2; ++call) {
    const Stream stream;
    if (origin != nullptr) follow(stream, start);
    if (call == 0 && rank.index == 0) delay(stream);
    const tutti_options_t options = on_stream(stream);
    expect_ok(tutti_all_reduce(comm, data.at(call).data(), data.at(call + 1).data(), kOrderCount, TUTTI_I32, TUTTI_SUM,
                               &options, nullptr));
    if (origin != nullptr) follow(*origin, stream);
  }
}

tutti_status_t send_numbers(const Comm& comm, const Numbers& numbers, int peer, const tutti_options_t* options,
                            tutti_request_t** request = nullptr) {
  return tutti_send(comm, numbers.data(), kOrderCount, TUTTI_I32, peer, options, request);
}

tutti_status_t recv_numbers(const Comm& comm, const Numbers& numbers, int peer, const tutti_options_t* options) {
  return tutti_recv(comm, numbers.data(), kOrderCount, TUTTI_I32, peer, options, nullptr);
}

}  // namespace

TEST_SUITE_BEGIN("order");

TEST_CASE("call order survives a destroyed stream whose handle is used again") {
  for (const bool captured : {false, true}) {
    run_ranks(gpu_processes(), [captured](const Rank& rank) {
      const Comm comm{rank};
      std::array data{Numbers{1}, Numbers{0}, Numbers{0}};
      const Stream origin;
      std::optional<Graph> graph;
      if (captured) graph.emplace(origin, false, [&] { sum_twice(rank, comm, data, &origin); });
      captured ? graph->launch(origin) : sum_twice(rank, comm, data, nullptr);
      expect_ok(tutti_comm_flush(comm));
      origin.synchronize();
      expect(data[1].are(2) && data[2].are(4), "the second call to see the first one's result");
    });
  }
}

TEST_CASE("a replayed transfer keeps its place before eager ones and a flush waits for it") {
  for (const bool with_request : {false, true}) {
    run_ranks(gpu_processes(), [with_request](const Rank& rank) {
      const Comm comm{rank};
      std::array data{Numbers{rank.index == 0 ? 1 : 0}, Numbers{rank.index == 0 ? 2 : 0}};
      const std::array<Stream, 2> streams;
      const std::array options{on_stream(streams[0]), on_stream(streams[1])};
      const Graph graph{streams[0], false, [&] {
                          expect_ok(rank.index == 0 ? send_numbers(comm, data[0], 1, options.data())
                                                    : recv_numbers(comm, data[0], 0, options.data()));
                        }};
      if (rank.index == 0) delay(streams[0]);
      graph.launch(streams[0]);
      if (rank.index == 0) {
        tutti_request_t* request = nullptr;
        expect_ok(with_request ? send_numbers(comm, data[1], 1, nullptr, &request)
                               : send_numbers(comm, data[1], 1, &options[1]));
        if (with_request) expect_ok(tutti_request_wait(request));
      } else {
        expect_ok(tutti_comm_flush(comm));
        expect(data[0].are(1), "the replayed send in the replayed receive, after a flush");
        expect_ok(recv_numbers(comm, data[1], 0, nullptr));
        expect(data[1].are(2), "the eager send in the eager receive");
      }
      expect_ok(tutti_comm_flush(comm));
    });
  }
}

TEST_CASE("a flush waits for a send to self") {
  run_ranks({.ranks = 1, .gpu = true}, [](const Rank& rank) {
    const Comm comm{rank};
    std::array data{Numbers{5}, Numbers{0}};
    const Stream stream;
    const tutti_options_t options = on_stream(stream, group_options().group);
    delay(stream);
    expect_ok(send_numbers(comm, data[0], 0, &options));
    expect_ok(recv_numbers(comm, data[1], 0, &options));
    expect_ok(tutti_group_submit(options.group, nullptr));
    expect_ok(tutti_comm_flush(comm));
    expect(data[1].are(5), "the copy");
  });
}

TEST_CASE("a group's send does not wait behind another group's receive on another stream") {
  run_ranks(gpu_processes(), [](const Rank& rank) {
    const Comm comm{rank, {.max_channels = 2}};
    if (comm.info().sharing == TUTTI_SHARING_PHASES) skip_world("phases run a group's parts one after another");
    std::array data{Numbers{rank.index + 1}, Numbers{0}};
    const std::array<Stream, 2> streams;
    if (rank.index == 0) {
      // Each group has a collective too, so its transfer runs on a stream of the library's.
      for (const int which : {0, 1}) {
        const tutti_options_t options = on_stream(streams.at(which), group_options().group);
        expect_ok(tutti_barrier(comm, &options, nullptr));
        expect_ok(which == 0 ? recv_numbers(comm, data[1], 1, &options) : send_numbers(comm, data[0], 1, &options));
        expect_ok(tutti_group_submit(options.group, nullptr));
      }
    } else {
      for (int barrier = 0; barrier < 2; ++barrier) expect_ok(tutti_barrier(comm, nullptr, nullptr));
      expect_ok(recv_numbers(comm, data[1], 0, nullptr));
      expect_ok(send_numbers(comm, data[0], 0, nullptr));
    }
    expect_ok(tutti_comm_flush(comm));
    expect(data[1].are(2 - rank.index), "the other rank's numbers");
  });
}

TEST_CASE("a window goes while a kernel of the process waits for a peer") {
  run_ranks(gpu_processes(), [](const Rank& rank) {
    const Comm comm{rank};
    void* memory = nullptr;
    tutti_window_t* window = nullptr;
    expect_ok(tutti_mem_alloc(TUTTI_HOME_AUTO, 0, 4096, &memory));
    expect_ok(tutti_window_register(comm, memory, 4096, &window));
    const Stream stream;
    const tutti_options_t options = on_stream(stream);
    if (rank.index == 0) expect_ok(tutti_barrier(comm, &options, nullptr));
    expect_ok(tutti_window_deregister(window));
    expect_ok(tutti_mem_free(memory));
    rank.barrier();
    if (rank.index == 1) expect_ok(tutti_barrier(comm, &options, nullptr));
    expect_ok(tutti_comm_flush(comm));
  });
}

TEST_SUITE_END();
