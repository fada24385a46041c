// A rank dies in place of its nth message of a growth. That reaches moments which no timer would hit.
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <utility>

#include "tests/core/growing_job.hpp"
#include "tests/support/reserved_port.hpp"

using namespace tutti::test;

namespace {

constexpr int kMembers = 3;
constexpr int kNewcomers = 2;
constexpr int kAfterGrowth = 1'000'000;

std::atomic<std::int64_t>& death_ms() { return Rank::shared(0); }
std::atomic<std::int64_t>& members_ready() { return Rank::shared(1); }
std::atomic<std::int64_t>& members_with_child() { return Rank::shared(2); }
std::atomic<std::int64_t>& members_without_child() { return Rank::shared(3); }
std::atomic<std::int64_t>& victims_messages() { return Rank::shared(4); }

std::atomic<int> fatal_message = 0;  // In the victim's process.

void die() {
  death_ms() = now_ms();
  kill(getpid(), SIGKILL);
}

/// A newcomer that was never admitted goes on waiting, as it should.
tutti_status_t join_unless_given_up(const GrowingJob& job, tutti_comm_t** handle) {
  expect_ok(job.join(handle, {.flags = TUTTI_NONBLOCKING}));
  while (tutti_comm_status(*handle, nullptr, 0) == TUTTI_IN_PROGRESS && members_without_child() == 0) sleep_ms(1);
  if (tutti_comm_status(*handle, nullptr, 0) == TUTTI_IN_PROGRESS) expect_ok(tutti_comm_abort(*handle));
  tutti_comm_info_t info{.struct_size = sizeof info};
  const tutti_status_t status = tutti_comm_info(*handle, &info);  // It fails only if the creation has.
  if (status != TUTTI_OK) expect_ok(tutti_comm_destroy(std::exchange(*handle, nullptr)));
  return status;
}

void grow_with_a_death(const Rank& rank, int port, int nth) {
  const GrowingJob job{rank, kMembers, port};
  const bool is_victim = rank.index == rank.world.mortal;
  if (is_victim) fatal_message = nth;
  std::optional<Comm> parent;
  tutti_comm_t* handle = nullptr;
  tutti_status_t status = TUTTI_OK;
  if (job.is_newcomer()) {
    status = join_unless_given_up(job, &handle);
  } else {
    await_newcomers(parent.emplace(job.start()), kNewcomers);
    for (++members_ready(); members_ready() < kMembers;) sleep_ms(0.2);
    status = tutti_comm_grow(*parent, nullptr, kNewcomers, nullptr, &handle);
    if (status != TUTTI_OK) expect_error(status, TUTTI_ERROR_PEER_LOST, {});
    expect(death_ms() == 0 || now_ms() - death_ms() <= 2 * kPromptMs, "a prompt return");
    if (!is_victim) ++(status == TUTTI_OK ? members_with_child() : members_without_child());
  }
  if (is_victim) die();
  const Comm child{handle};
  if (status == TUTTI_OK) parent.reset();  // As a program would, while others may still be in the call.
  rank.barrier();

  expect(members_with_child() == 0 || members_without_child() == 0, "a child for all members, or for none");
  expect(members_with_child() != 0 || status != TUTTI_OK, "no newcomer in a child that the members have given up");
  if (job.is_newcomer() && status != TUTTI_OK) return;
  if (status == TUTTI_OK) expect_error(tutti_barrier(child, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {});
  const Comm survivors = recovered(status == TUTTI_OK ? child : required(parent));
  expect(survivors.info().size >= members_with_child() + members_without_child(), "all members that live");
  Checker{rank, survivors, 4096}.check({.count = 1000});
}

/// Returns how many messages the victim got to.
int run_trial(int victim, int nth) {
  CAPTURE(victim);
  CAPTURE(nth);
  const ReservedPort lobby;
  run_ranks({.ranks = kMembers + kNewcomers, .processes = true, .mortal = victim},
            [port = lobby.port(), nth](const Rank& rank) { grow_with_a_death(rank, port, nth); });
  return static_cast<int>(victims_messages());
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" [[gnu::visibility("default")]] ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  static const auto real = reinterpret_cast<decltype(&sendmsg)>(dlsym(RTLD_NEXT, "sendmsg"));
  if (fatal_message != 0 && members_ready() == kMembers && ++victims_messages() == fatal_message) die();
  return real(socket, message, flags);
}

TEST_CASE("whoever dies during a growth, the members all get the child or all do not, and recover") {
  Random random{71};
  for (const int victim : {0, 2, kMembers}) {
    const int messages = run_trial(victim, kAfterGrowth);
    REQUIRE(messages > 5);
    // Rank 0's last messages tell the others, one by one, that all have the child.
    const int last_ones = long_run() ? messages : victim == 0 ? scaled(6, 7, 7) : 0;
    for (int nth = messages - last_ones + 1; nth <= messages; ++nth) run_trial(victim, nth);
    run_trial(victim, 1 + random.below(messages));
  }
}
