#include "core/ballot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "transport/control/wire.hpp"

namespace tutti::core {
namespace {

void write_proposal(Writer& writer, const Proposal& proposal) { proposal.members.write(writer.put(proposal.origin)); }

Proposal read_proposal(Reader& reader, std::int32_t size) {
  return {reader.get<Ballot>(), RankSet::read(reader, size)};
}

void write_optional_error(Writer& writer, const std::optional<Error>& error) {
  writer.put_bytes(error ? transport::encode_error(*error) : Bytes{});
}

std::optional<Error> read_optional_error(Reader& reader) {
  const auto bytes = reader.get_bytes();
  return bytes.empty() ? std::nullopt : std::optional{transport::decode_error(bytes)};
}

Bytes read_owned_bytes(Reader& reader) {
  const auto bytes = reader.get_bytes();
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::vector<std::int32_t> Poll::children_of(std::int32_t rank, std::int32_t fan_out) const {
  std::vector<std::int32_t> order = relays.ranks();
  std::erase(order, ballot.leader);
  order.insert(order.begin(), ballot.leader);
  std::vector<std::int32_t> rest = doubtful.ranks();
  const auto width = static_cast<std::size_t>(fan_out);
  if (order.size() + rest.size() > (width * order.size()) + 1) {
    // Some must hang below other doubtful ranks, which may be silent. So each poll tries another order.
    std::ranges::sort(rest, {}, [&](std::int32_t one) {
      return std::pair{
          mix_hash(mix_hash(static_cast<std::uint64_t>(ballot.leader) << 32U, serial), static_cast<std::uint64_t>(one)),
          one};
    });
  }
  order.insert(order.end(), rest.begin(), rest.end());
  const auto place = static_cast<std::size_t>(std::ranges::find(order, rank) - order.begin());
  const std::size_t first = std::min((place * width) + 1, order.size());
  const auto children = std::span{order}.subspan(first, std::min(width, order.size() - first));
  return {children.begin(), children.end()};
}

void Tally::add(const Tally& other) {
  promised = std::max(promised, other.promised);
  if (other.accepted > accepted) {
    accepted = other.accepted;
    proposal = other.proposal;
  }
  heard |= other.heard;
  done |= other.done;
  closed |= other.closed;
  dead |= other.dead;
  provable |= other.provable;
  if (!error) error = other.error;
}

Bytes encode_ballot_message(const BallotMessage& message) {
  Writer writer;
  writer.put(static_cast<std::uint8_t>(message.index()));
  if (const auto* poll = std::get_if<Poll>(&message)) {
    writer.put(poll->ballot).put(poll->step).put(poll->serial);
    poll->relays.write(writer);
    poll->doubtful.write(writer);
    write_proposal(writer, poll->proposal);
    write_optional_error(writer.put_bytes(poll->rendezvous), poll->error);
  } else if (const auto* tally = std::get_if<Tally>(&message)) {
    writer.put(tally->ballot).put(tally->step).put<std::uint8_t>(tally->is_complete ? 1 : 0);
    write_proposal(writer.put(tally->promised).put(tally->accepted), tally->proposal);
    for (const RankSet* set : {&tally->heard, &tally->done, &tally->closed, &tally->dead, &tally->provable})
      set->write(writer);
    write_optional_error(writer, tally->error);
  } else {
    write_proposal(writer, std::get<Proposal>(message));
  }
  return writer.take();
}

BallotMessage decode_ballot_message(std::span<const std::byte> bytes, std::int32_t size) {
  Reader reader{bytes};
  const auto read_set = [&] { return RankSet::read(reader, size); };
  switch (reader.get<std::uint8_t>()) {
    case 0:
      return Poll{
          reader.get<Ballot>(), reader.get<BallotStep>(),    reader.get<std::uint32_t>(), read_set(),
          read_set(),           read_proposal(reader, size), read_owned_bytes(reader),    read_optional_error(reader)};
    case 1:
      return Tally{reader.get<Ballot>(),
                   reader.get<BallotStep>(),
                   reader.get<std::uint8_t>() != 0,
                   reader.get<Ballot>(),
                   reader.get<Ballot>(),
                   read_proposal(reader, size),
                   read_set(),
                   read_set(),
                   read_set(),
                   read_set(),
                   read_set(),
                   read_optional_error(reader)};
    default:
      return read_proposal(reader, size);
  }
}

std::string describe_ranks(std::span<const std::int32_t> ranks) {
  constexpr std::size_t kMostShown = 32;
  const auto shown = ranks.first(std::min(ranks.size(), kMostShown));
  return fmt::format("[{}{}]", fmt::join(shown, ", "), shown.size() < ranks.size() ? ", ..." : "");
}

}  // namespace tutti::core
