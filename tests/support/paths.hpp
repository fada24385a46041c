#pragma once

#include <unistd.h>

#include <array>
#include <stdexcept>
#include <string>

/// Paths are found at run time, since a build folder may be copied to another machine.
namespace tutti::test {

[[nodiscard]] inline std::string executable_folder() {
  std::array<char, 4096> path{};
  if (readlink("/proc/self/exe", path.data(), path.size() - 1) <= 0) {
    throw std::runtime_error{"cannot read /proc/self/exe"};
  }
  const std::string file = path.data();
  return file.substr(0, file.rfind('/'));
}

/// The root of the build tree. A test executable may lie at any depth under its folder "tests".
[[nodiscard]] inline std::string build_folder() {
  const std::string folder = executable_folder();
  return folder.substr(0, folder.rfind("/tests/"));
}

}  // namespace tutti::test
