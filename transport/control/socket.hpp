/// @file
/// Sockets that never block and are closed on exec. "Local" ones are abstract Unix sockets, which leave no file.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/file_descriptor.hpp"
#include "transport/control/address.hpp"

namespace tutti::transport {

/// A connection under way, or why there is none.
struct Dialled {
  FileDescriptor socket;
  int error = 0;
};

/// Port 0 takes any free port. An address of no family stands for all of this machine's, IPv4 and IPv6.
/// With `only_if_free`, a port that is taken or an address that is not usable yet gives no socket, and no error.
[[nodiscard]] FileDescriptor listen_at(const Address& address, bool only_if_free = false);
/// Shares the port with the user's other processes that listen there in this way. Each caller reaches one of them.
[[nodiscard]] FileDescriptor listen_beside_others(const Address& address);
[[nodiscard]] FileDescriptor listen_locally(std::uint64_t name);
[[nodiscard]] Dialled dial(const Address& address);
[[nodiscard]] Dialled dial_locally(std::uint64_t name);
[[nodiscard]] Address local_address(const FileDescriptor& socket);
/// The address from which this machine would call `peer`, if it has a route. Nothing is sent.
[[nodiscard]] std::optional<Address> source_towards(const Address& peer);

/// How long a connection may be cut off before it counts as broken, for a communicator's timeout.
[[nodiscard]] int partition_timeout_ms(std::int64_t timeout_ms);
/// Makes a TCP socket prompt, and makes it fail after that long without an answer from the other kernel.
void tune_connection(const FileDescriptor& socket, int timeout_ms);
[[nodiscard]] std::size_t descriptor_limit();

}  // namespace tutti::transport
