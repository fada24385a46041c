/// @file
/// The network namespaces of tests/transport/network/with-machines.
#pragma once

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "tests/support/expect.hpp"

namespace tutti::test {

inline constexpr int kNamespaces = 4;

[[nodiscard]] inline bool has_namespaces() { return std::getenv("TEST_NAMESPACES") != nullptr; }

/// As `ip netns exec` does. UCX finds its devices in /sys.
inline void enter_machine(int machine) {
  if (!has_namespaces()) skip_world("it needs the script with-machines");
  const int file = open(fmt::format("/run/netns/machine{}", machine).c_str(), O_RDONLY | O_CLOEXEC);
  const bool entered = setns(file, CLONE_NEWNET) == 0;
  close(file);
  expect(entered, "to enter the machine's namespace");
  // EBUSY: an earlier test left this process on the same machine.
  if (unshare(CLONE_NEWNS) != 0 || (mount("sysfs", "/sys", "sysfs", MS_RDONLY, nullptr) != 0 && errno != EBUSY)) {
    skip_world("this machine does not let the test mount sysfs");
  }
}

inline void run_ip(const std::string& arguments) {
  const std::string command = "ip " + arguments;
  expect(std::system(command.c_str()) == 0, command);  // NOLINT(bugprone-command-processor): the test's own.
}

/// Machines on different bridges, 0 and 1, are cut off from each other in silence. All start on bridge 0.
inline void move_to_bridge(int machine, int bridge) {
  run_ip(fmt::format("-n switch link set port{} master bridge{}", machine, bridge));
}

}  // namespace tutti::test
