#include "transport/control/host_identity.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "transport/control/wire.hpp"

namespace tutti::transport {
namespace {

std::uint64_t namespace_number(const char* path) {
  struct stat facts{};
  return ::stat(path, &facts) == 0 ? facts.st_ino : 0;
}

}  // namespace

std::uint64_t machine_key(const Settings& settings) {
  std::array<char, 64> boot_id{};
  const FileDescriptor file{::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC)};
  const ssize_t length = ::read(file.get(), boot_id.data(), boot_id.size());
  const std::string_view boot{boot_id.data(), length > 0 ? static_cast<std::size_t>(length) : 0};
  return mix_hash(mix_hash(namespace_number("/proc/thread-self/ns/net"), boot), settings.machine);
}

std::uint64_t process_key() {
  // A forked child inherits the random word, but not the process id.
  static const std::uint64_t program = random_word();
  return mix_hash(mix_hash(program, static_cast<std::uint64_t>(::getpid())), namespace_number("/proc/self/ns/pid"));
}

}  // namespace tutti::transport
