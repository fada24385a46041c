#include "transport/topology/gpu_census.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.hpp"

namespace tutti::transport {
namespace {

/// An MPS server takes at most 60 clients.
constexpr std::uint32_t kCensusNames = 64;

FileDescriptor open_census_socket() {
  FileDescriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (!socket) {
    fail(TUTTI_ERROR_SYSTEM, "cannot open a socket ({}); raise the limit on open files (ulimit -n)",
         describe_errno(errno));
  }
  socket.keep_from_children();
  return socket;
}

/// Calls bind() or connect() with one name of the series.
bool use_census_name(decltype(&::connect) use, const FileDescriptor& socket, std::uint64_t series,
                     std::uint32_t index) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length =
      fmt::format_to_n(&address.sun_path[1], sizeof address.sun_path - 1, "tutti-gpu-{:016x}-{}", series, index).size;
  return use(socket.get(), reinterpret_cast<const sockaddr*>(&address),
             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0;
}

}  // namespace

GpuCensus::GpuCensus(const device::Gpu& gpu) {
  if (!gpu.under_mps()) return;
  for (const std::uint8_t byte : gpu.uuid()) series_ = mix_hash(series_, byte);
  name_ = open_census_socket();
  probe_ = open_census_socket();
  for (std::uint32_t index = 0; index < kCensusNames && !use_census_name(::bind, name_, series_, index);) ++index;
  ::shutdown(name_.get(), SHUT_RD);  // Only the name matters.
}

std::uint32_t GpuCensus::count() const {
  std::uint32_t taken = 0;
  for (std::uint32_t index = 0; probe_ && index < kCensusNames; ++index)
    taken += use_census_name(::connect, probe_, series_, index) ? 1 : 0;
  return std::max(taken, 1U);
}

}  // namespace tutti::transport
