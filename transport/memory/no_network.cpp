// Stands in until transport/network has sources.
#include "transport/network/proxy.hpp"

namespace tutti::transport {

Proxy::Proxy(const Site&) { fail(TUTTI_ERROR_UNSUPPORTED, "this build has no network; run all ranks on one machine"); }
Proxy::~Proxy() = default;
void Proxy::carry(const LinkEnd&, std::byte*) {}
void Proxy::close() {}
std::uint64_t Proxy::bytes_sent() const { return 0; }
std::uint64_t Proxy::bytes_received() const { return 0; }

}  // namespace tutti::transport
