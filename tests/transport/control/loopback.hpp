/// @file
/// Runs the control planes of a few ranks on threads, over loopback.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/world.hpp"
#include "tests/transport/errors.hpp"
#include "transport/control/control_plane.hpp"
#include "transport/control/socket.hpp"

namespace tutti::test::inline transport_support {

using transport::ControlPlane;
using transport::PeerState;
using transport::Ticket;
using transport::Topic;

inline Settings loopback_settings(std::int64_t timeout_ms = 20000) {
  Settings settings;
  settings.interface = "lo";
  settings.timeout_ms = timeout_ms;
  return settings;
}

inline void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      try {
        body(index);
      } catch (const std::exception& error) {
        FAIL_CHECK("thread " << index << " threw: " << std::string{error.what()});
      }
    });
  }
}

/// Rank r is on pretend machine r % machines.
inline void with_control_planes(int size, int machines, const std::function<void(ControlPlane&, Failure&)>& body,
                                std::int64_t timeout_ms = 20000) {
  const tutti_id_t id = transport::open_rendezvous(loopback_settings());
  on_threads(size, [&](int rank) {
    Settings settings = loopback_settings(timeout_ms);
    settings.machine = std::to_string(rank % machines);
    Failure failure;
    ControlPlane control{{id, rank, size}, settings, failure};
    body(control, failure);
  });
}

inline bool eventually(const std::function<bool()>& condition) {
  for (const Deadline deadline{15000}; !deadline.passed(); sleep_ms(2)) {
    if (condition()) return true;
  }
  return false;
}

inline void check_error(const Error& error, tutti_status_t status, const std::string& words) {
  const std::string text = error.what();
  CAPTURE(text);
  CAPTURE(words);
  CHECK(error.status() == status);
  CHECK(mentions(error, words));
}

inline Bytes encode_number(int value) { return Writer{}.put(value).take(); }
inline int decode_number(const Bytes& bytes) { return Reader{bytes}.get<int>(); }

inline std::string free_root(const std::string& host = "127.0.0.1") {
  return transport::local_address(transport::listen_at(transport::HostAndPort{host, 0}.resolve_all().front())).text();
}

inline Settings launched_settings(const std::string& root, int rank, int size, std::int64_t timeout_ms = 20000) {
  Settings settings = loopback_settings(timeout_ms);
  settings.root = root;
  settings.token = "the job's token";
  settings.rank = rank;
  settings.size = size;
  return settings;
}

/// A rank as a launcher would start it.
struct LaunchedRank {
  explicit LaunchedRank(const Settings& settings)
      : control{transport::ticket_from_environment(settings), settings, failure} {}
  Failure failure;
  ControlPlane control;
};

}  // namespace tutti::test::inline transport_support
