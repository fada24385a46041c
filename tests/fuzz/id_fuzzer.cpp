// The input is an id, and also the text of an address. Nothing is resolved or dialled.
#include <algorithm>
#include <cstdlib>

#include "transport/control/wire.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tutti::transport;
  tutti_id_t id{};
  std::copy_n(data, std::min(size, sizeof id), id.bytes);
  // Few inputs pass an id's checksum, so each also becomes the address of a sound one.
  RendezvousInfo sound{tutti::Reader{std::as_bytes(std::span{id.bytes})}.get<Address>()};
  sound.address.family = size % 2 == 0 ? AF_INET : AF_INET6;
  if (sound.address.family == AF_INET) std::fill(sound.address.host.begin() + 4, sound.address.host.end(), 0);
  sound.alternatives.assign(size % 20, sound.address);
  const RendezvousInfo decoded = RendezvousInfo::decode(sound.encode());
  if (decoded.address != sound.address || decoded.alternatives.size() > sound.alternatives.size()) std::abort();
  for (const Address& alternative : decoded.alternatives) {
    if (alternative != sound.address) std::abort();
  }
  if (sound.address.port != 0 && HostAndPort::parse(sound.address.text()).port != sound.address.port) std::abort();
  try {
    (void)RendezvousInfo::decode(id).address.text();
  } catch (const tutti::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  try {
    if (HostAndPort::parse({reinterpret_cast<const char*>(data), size}).port == 0) std::abort();
  } catch (const tutti::Error&) {  // NOLINT(bugprone-empty-catch): likewise.
  }
  return 0;
}
