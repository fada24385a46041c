#include "tests/exec/gpu/dynamic_trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace tutti::test {
namespace {

constexpr std::uint16_t kBlank = 0xA5A5;
constexpr std::size_t kGuardElements = 64;

}  // namespace

DynamicTrial::DynamicTrial(Memory kind, int rank, int size, std::size_t most)
    : rank_{rank},
      size_{size},
      most_{most},
      send_{kind, 2 * capacity()},
      recv_{kind, 2 * capacity()},
      send_counts_{kind, 0},
      send_offsets_{kind, 0},
      recv_counts_{kind, 0},
      recv_offsets_{kind, 0} {}

std::vector<std::uint16_t> DynamicTrial::cell(int from, int to) const {
  Random random{(seed_ * 64 + from) * 64 + to};
  std::vector<std::uint16_t> elements(random.one_in(4) && from != to ? 0 : 2 + random.below(most_ - 1));
  std::iota(elements.begin(), elements.end(), static_cast<std::uint16_t>(random.bits()));
  return elements;
}

void DynamicTrial::refill(std::uint64_t seed) {
  set_activity(fmt::format("dynamic all-to-all-v, seed {}", seed));
  seed_ = seed;
  std::vector<std::uint16_t> data;
  std::vector<std::uint64_t> counts(size_);
  std::vector<std::uint64_t> offsets(size_);
  for (int i = 0; i < size_; ++i) {
    const int to = rank_ % 2 == 0 ? i : size_ - 1 - i;  // Even ranks pack, and give no offsets.
    const std::vector<std::uint16_t> elements = cell(rank_, to);
    counts[to] = elements.size();
    offsets[to] = data.size();
    data.insert(data.end(), elements.begin(), elements.end());
  }
  send_.store(data);
  send_counts_.store(counts);
  send_offsets_.store(offsets);
  recv_.store(std::vector(capacity() + kGuardElements, kBlank));
}

tutti_status_t DynamicTrial::start(tutti_comm_t* comm, const tutti_options_t& options, std::size_t room) const {
  const auto table = [](const Buffer& buffer) { return reinterpret_cast<std::uint64_t*>(buffer.data()); };
  return tutti_all_to_all_v_dynamic(comm, send_.data(), capacity(), table(send_counts_),
                                    rank_ % 2 == 0 ? nullptr : table(send_offsets_), recv_.data(),
                                    room != 0 ? room : capacity(), table(recv_counts_), table(recv_offsets_), TUTTI_U16,
                                    &options, nullptr);
}

void DynamicTrial::verify() {
  std::vector<std::uint16_t> data;
  std::vector<std::uint64_t> counts;
  std::vector<std::uint64_t> offsets;
  for (int from = 0; from < size_; ++from) {
    const std::vector<std::uint16_t> elements = cell(from, rank_);
    counts.push_back(elements.size());
    offsets.push_back(data.size());
    data.insert(data.end(), elements.begin(), elements.end());
  }
  data.resize(capacity() + kGuardElements, kBlank);
  expect(recv_counts_.load<std::uint64_t>(size_) == counts, "the senders' counts");
  expect(recv_offsets_.load<std::uint64_t>(size_) == offsets, "packed offsets");
  expect(recv_.load<std::uint16_t>(data.size()) == data, "the blocks in rank order, and nothing after them");
}

void DynamicTrial::verify_untouched_from(std::size_t room) {
  const std::vector<std::uint16_t> data = recv_.load<std::uint16_t>(capacity() + kGuardElements);
  expect(std::all_of(data.begin() + static_cast<std::ptrdiff_t>(room), data.end(),
                     [](std::uint16_t value) { return value == kBlank; }),
         "nothing past the capacity");
}

}  // namespace tutti::test
