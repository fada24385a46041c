#include "exec/diagnose/rank_state.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace tutti::exec {

std::string RankName::describe() const {
  return fmt::format("job rank {}, process {} on {}", job_rank, process_id, host);
}

void RankName::write(Writer& writer) const { writer.put(key).put(job_rank).put(process_id).put(status).put_text(host); }

RankName RankName::read(Reader& reader) {
  return {reader.get<std::uint64_t>(), reader.get<std::int32_t>(), reader.get<std::int32_t>(),
          reader.get<transport::Address>(), reader.get_text()};
}

std::string communicator_name(std::uint64_t identity) { return fmt::format("{:08x}", identity >> 32U); }

std::string shorten_call(const std::string& call, std::size_t keep) {
  constexpr std::size_t kShown = 160;
  if (call.size() <= 5 * kShown) return call;
  const std::size_t tail = call.size() - kShown;
  const std::size_t first = std::clamp(keep, 2 * kShown, tail) - kShown;
  const std::size_t end = std::min(first + (2 * kShown), tail);
  return call.substr(0, kShown) + (first > kShown ? "..." : "") + call.substr(first, end - first) +
         (end < tail ? "..." : "") + call.substr(tail);
}

std::string Wait::describe(std::int32_t rank) const {
  if (sends) return fmt::format("in {}, rank {} waits to send {} bytes to rank {}", call, rank, bytes, peer);
  return fmt::format("in {}, rank {} waits for {} bytes from rank {}", call, rank, bytes, peer);
}

void Wait::write(Writer& writer) const {
  writer.put(peer).put<std::uint8_t>(sends ? 1 : 0).put(bytes).put(milliseconds).put(lane_sequence).put(stamp);
  writer.put<std::uint8_t>(is_transfer ? 1 : 0).put_text(call).put(call_id).put(sequence);
  peer_name.write(writer.put<std::uint8_t>(in_background ? 1 : 0));
}

Wait Wait::read(Reader& reader) {
  return {reader.get<std::int32_t>(),      reader.get<std::uint8_t>() != 0,
          reader.get<std::uint64_t>(),     reader.get<std::uint64_t>(),
          reader.get<std::uint64_t>(),     reader.get<std::uint32_t>(),
          reader.get<std::uint8_t>() != 0, reader.get_text(),
          reader.get<std::uint64_t>(),     reader.get<std::uint64_t>(),
          reader.get<std::uint8_t>() != 0, RankName::read(reader)};
}

const CommState* RankState::find(std::uint64_t identity) const {
  const auto found = std::ranges::find(communicators, identity, &CommState::identity);
  return found != communicators.end() ? &*found : nullptr;
}

bool RankState::is_blocked() const {
  return std::ranges::any_of(
      communicators, [](const CommState& comm) { return !std::ranges::all_of(comm.waits, &Wait::in_background); });
}

void RankState::write(Writer& writer) const {
  name.write(writer);
  writer.put(static_cast<std::uint32_t>(communicators.size()));
  for (const CommState& comm : communicators) {
    writer.put(comm.identity).put(comm.rank).put(comm.collectives).put<std::uint8_t>(comm.searches ? 1 : 0);
    writer.put_text(comm.latest).put_text(comm.timeout).put(static_cast<std::uint32_t>(comm.waits.size()));
    for (const Wait& wait : comm.waits) wait.write(writer);
  }
}

RankState RankState::read(Reader& reader) {
  RankState state{RankName::read(reader)};
  for (auto left = reader.get<std::uint32_t>(); left != 0; --left) {
    CommState comm{reader.get<std::uint64_t>(),     reader.get<std::int32_t>(), reader.get<std::uint64_t>(),
                   reader.get<std::uint8_t>() != 0, reader.get_text(),          reader.get_text()};
    for (auto waits = reader.get<std::uint32_t>(); waits != 0; --waits) comm.waits.push_back(Wait::read(reader));
    state.communicators.push_back(std::move(comm));
  }
  return state;
}

}  // namespace tutti::exec
