#include "tests/support/exchange.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "tests/support/paths.hpp"

namespace tutti::test {

Exchange::Exchange(const Transfers& transfers, int rank, std::uint64_t seed, Buffer& send, Buffer& recv)
    : recv_{&recv} {
  set_activity(fmt::format("a group of {} transfers, seed {}", transfers.size(), seed));
  const Pattern noise = Inputs{{.collective = Collective::kBroadcast, .dtype = TUTTI_U64, .seed = seed}, 1}.of_rank(0);
  Image input;
  std::size_t sent = Image::kGuardBytes;
  std::size_t received = Image::kGuardBytes;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    const auto [from, to, bytes] = transfers[i];
    const std::size_t pattern_offset = i * 13;
    if (from == rank) {
      input.paint({sent, bytes, noise, pattern_offset});
      postings_.push_back({true, to, send.data() + sent, bytes});
      sent += bytes;
    }
    if (to == rank) {
      expected_.paint({received, bytes, noise, pattern_offset});
      postings_.push_back({false, from, recv.data() + received, bytes});
      received += bytes + 16;  // A gap, to show an overrun.
    }
  }
  Image blank;
  input.cover(sent);
  expected_.cover(received);
  blank.cover(received);
  send.write(input);
  recv.write(blank);

  Random random{seed * 64 + rank};
  for (std::size_t swaps = postings_.size() * postings_.size() * 4; swaps > 0 && postings_.size() > 1; --swaps) {
    const std::size_t i = random.below(postings_.size() - 1);
    Posting& first = postings_[i];
    Posting& second = postings_[i + 1];
    if (first.sends != second.sends || first.peer != second.peer) std::swap(first, second);
  }
}

void Exchange::post(tutti_comm_t* comm, const tutti_options_t& options) const { expect_ok(try_post(comm, options)); }

tutti_status_t Exchange::try_post(tutti_comm_t* comm, const tutti_options_t& options) const {
  for (const auto& [sends, peer, data, bytes] : postings_) {
    const tutti_status_t status = sends ? tutti_send(comm, data, bytes, TUTTI_U8, peer, &options, nullptr)
                                        : tutti_recv(comm, data, bytes, TUTTI_U8, peer, &options, nullptr);
    if (status != TUTTI_OK) return status;
  }
  return TUTTI_OK;
}

void Exchange::verify(Where where) const {
  const auto wrong = recv_->difference(expected_);
  expect(!wrong, wrong ? "every byte to arrive, but see " + *wrong : "", where);
}

std::size_t busiest_bytes(const Transfers& transfers, int rank) {
  std::size_t sent = 0;
  std::size_t received = 0;
  for (const auto& [from, to, bytes] : transfers) {
    if (from == rank) sent += bytes;
    if (to == rank) received += bytes + 16;
  }
  return std::max(sent, received);
}

void check_transfers(Checker& checker, const Comm& comm, const Transfers& transfers, std::uint64_t seed, Mode mode,
                     Where where) {
  const Exchange exchange{transfers, comm.info().rank, seed, checker.send(), checker.recv()};
  tutti_options_t options = checker.options(mode);
  expect_ok(tutti_group_create(&options.group), where);
  exchange.post(comm, options);
  tutti_request_t* request = nullptr;
  expect_ok(tutti_group_submit(options.group, mode == Mode::kRequest ? &request : nullptr), where);
  if (mode == Mode::kRequest) expect_ok(tutti_request_wait(request), where);
  if (options.stream != nullptr) checker.stream().synchronize(where);
  if (tutti_comm_status(comm, nullptr, 0) != TUTTI_OK) expect_ok(tutti_comm_flush(comm), where);
  exchange.verify(where);
}

Transfers transfers_of(const Matrix& bytes) {
  Transfers transfers;
  for (int from = 0; from < std::ssize(bytes); ++from) {
    for (int to = 0; to < std::ssize(bytes); ++to) {
      if (bytes[from][to] != 0) transfers.push_back({from, to, bytes[from][to]});
    }
  }
  return transfers;
}

Matrix read_trace(const std::string& name) {
  std::ifstream file;
  if (const char* folder = std::getenv("TEST_TRACES")) file.open(fmt::format("{}/{}", folder, name));
  for (std::string folder = executable_folder(); !file.is_open() && !folder.empty(); folder.resize(folder.rfind('/'))) {
    file.open(fmt::format("{}/shared/traces/{}", folder, name));
  }
  if (!file.is_open()) skip_world(fmt::format("no {}; name its folder in TEST_TRACES", name));
  Matrix matrix;
  for (std::string line; std::getline(file, line);) {
    std::istringstream cells{line};
    matrix.emplace_back();
    for (std::string cell; std::getline(cells, cell, ',');) matrix.back().push_back(std::stoull(cell));
  }
  return matrix;
}

}  // namespace tutti::test
