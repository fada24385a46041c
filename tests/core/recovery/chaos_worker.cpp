// The program that the chaos run tries to break.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <optional>
#include <vector>

#include "tests/core/recovery/chaos.hpp"
#include "tests/core/recovery/ranks.hpp"

namespace tutti::test::chaos {
namespace {

constexpr std::size_t kMostElements = 2000;

template <typename Condition>
void wait_until(Condition condition) {
  while (!condition()) sleep_ms(5);
}

std::vector<int> list_of(Workers workers) {
  std::vector<int> list;
  for (; workers != 0; workers &= workers - 1) list.push_back(std::countr_zero(workers));
  return list;
}

std::string lobby_addresses() {
  if (!has_namespaces()) return fmt::format("127.0.0.1:{}", stage().lobby_port);
  return fmt::format("192.0.2.1:{0},192.0.2.2:{0},192.0.2.3:{0},192.0.2.4:{0}", stage().lobby_port);
}

/// One worker's part in one round.
class Player {
 public:
  Player(const Rank& worker, Buffer& buffer)
      : self_{worker.index},
        buffer_{buffer},
        silence_{std::to_string(plan_.silence_ms)},
        settings_{{{"TUTTI_SILENCE_MS", silence_.c_str()},
                   {"TUTTI_LOBBY", lobby_.c_str()},
                   {"TUTTI_TOKEN", "the secret of a chaos run"}}},
        config_{.struct_size = sizeof config_,
                .home = worker.world.gpu ? TUTTI_HOME_AUTO : TUTTI_HOME_HOST,
                .timeout_ms = plan_.timeout_ms,
                .max_channels = 2,
                .settings = settings_.data(),
                .setting_count = plan_.has_lobby ? settings_.size() : 1} {}

  void play() {
    for (bool goes_on = join(); goes_on;) {
      const std::optional<Votes> votes = call();
      if (!votes) {
        goes_on = recover();
      } else if (votes->for_growth) {
        goes_on = (plan_.has_lobby ? grow_from_lobby() : grow()) || recover();
      } else if (votes->for_end) {
        // Another rank's last call may have failed.
        slot_.phase = Phase::kSettled;
        wait_until([&] { return stage().is_over || tutti_comm_status(required(comm_), nullptr, 0) != TUTTI_OK; });
        goes_on = !stage().is_over;
      }
    }
    if (!stage().is_over) slot_.phase = Phase::kOut;
  }

 private:
  /// Whether all ranks had seen that on the stage.
  struct Votes {
    bool for_end;
    bool for_growth;
  };

  bool join() {
    slot_.phase = Phase::kJoining;
    members_ = list_of(plan_.founders);
    if ((plan_.newcomers & only(self_)) != 0) return plan_.has_lobby ? come_in_by_lobby() : come_in();
    if (self_ == members_.front()) {
      expect_ok(tutti_id_create(stage().ids.data()));
      ++stage().id_count;
    }
    wait_until([] { return stage().id_count > 0; });
    tutti_comm_config_t config = config_;
    if (plan_.newcomers != 0) config.timeout_ms = 0;  // The short one is only for the growth.
    tutti_comm_t* handle = nullptr;
    expect_ok(tutti_comm_create(stage().ids.data(), own_rank(), size(), &config, &handle));
    adopt(handle, 0);
    return true;
  }

  /// Rank 0 makes the id, and a round grows only its first communicator.
  bool grow() {
    const bool has_id = own_rank() == 0;
    if (has_id) {
      expect_ok(tutti_id_create(&stage().ids[1]));
      ++stage().id_count;
    }
    slot_.phase = Phase::kGrowing;
    slot_.has_grown = true;
    tutti_comm_t* handle = nullptr;
    const tutti_status_t status = tutti_comm_grow(required(comm_), has_id ? &stage().ids[1] : nullptr,
                                                  std::popcount(plan_.newcomers), &config_, &handle);
    return end_growth(status, handle);
  }

  bool come_in() {
    wait_until([] { return stage().id_count > 1 || stage().is_calm; });
    slot_.phase = Phase::kGrowing;
    slot_.has_grown = true;
    if (stage().id_count < 2) return false;
    const int rank = size() + std::popcount(plan_.newcomers & (only(self_) - 1));
    tutti_comm_t* handle = nullptr;
    const tutti_status_t status =
        tutti_comm_create(&stage().ids[1], rank, size() + std::popcount(plan_.newcomers), &config_, &handle);
    return end_growth(status, handle);
  }

  /// Does nothing until all newcomers wait there.
  bool grow_from_lobby() {
    std::int32_t count = 0;
    if (tutti_comm_newcomers(required(comm_), &count, nullptr) != TUTTI_OK) return false;
    if (count != std::popcount(plan_.newcomers)) return true;
    slot_.phase = Phase::kGrowing;
    slot_.has_grown = true;
    for (const int newcomer : list_of(plan_.newcomers)) stage().slots.at(newcomer).has_grown = true;
    tutti_comm_t* handle = nullptr;
    const tutti_status_t status = tutti_comm_grow(required(comm_), nullptr, count, &config_, &handle);
    return end_growth(status, handle);
  }

  bool come_in_by_lobby() {
    const std::string launched_as = std::to_string(self_);
    std::vector<tutti_param_t> settings{settings_.begin(), settings_.end()};
    settings.insert(settings.end(), {{"TUTTI_NEWCOMER", "on"}, {"TUTTI_RANK", launched_as.c_str()}});
    tutti_comm_config_t config = config_;
    config.flags = TUTTI_NONBLOCKING;
    config.settings = settings.data();
    config.setting_count = settings.size();
    slot_.phase = Phase::kGrowing;
    tutti_comm_t* handle = nullptr;
    expect_ok(tutti_comm_create_from_env(&config, &handle));
    // The members grow only once, so one that they have gone on without would wait for ever.
    const auto is_left_out = [&] { return stage().lineage[1] != 0 && (stage().lineage[1] & only(self_)) == 0; };
    wait_until([&] { return tutti_comm_status(handle, nullptr, 0) != TUTTI_IN_PROGRESS || is_left_out(); });
    // A child that has failed at once still has its ranks.
    tutti_comm_info_t info{.struct_size = sizeof info};
    if (!is_left_out() && tutti_comm_info(handle, &info) == TUTTI_OK) return end_growth(TUTTI_OK, handle);
    expect_ok(tutti_comm_abort(handle));
    expect_ok(tutti_comm_destroy(handle));
    return false;
  }

  bool end_growth(tutti_status_t status, tutti_comm_t* handle) {
    if (status != TUTTI_OK) {
      set_activity(tutti_last_error());
      expect(status != TUTTI_ERROR_INTERNAL && status != TUTTI_ERROR_INVALID_ARGUMENT, tutti_last_error());
      return false;
    }
    for (const int newcomer : list_of(plan_.newcomers)) members_.push_back(newcomer);
    adopt(handle, 1);
    return true;
  }

  /// An all-reduce whose every element depends on who the members are. Gives nothing if it fails.
  std::optional<Votes> call() {
    slot_.phase = Phase::kCalling;
    Random random{(std::uint64_t{1000} * generation_) + ++calls_};
    const auto factor = static_cast<std::uint32_t>(random.bits());
    const auto input = [&](std::size_t i, Workers workers) {
      return workers * (factor + static_cast<std::uint32_t>(i));
    };
    std::vector<std::uint32_t> values{stage().is_calm ? 1U : 0U, stage().wants_growth && generation_ == 0 ? 1U : 0U};
    for (const std::size_t count = 3 + random.size(kMostElements - 3); values.size() < count;)
      values.push_back(input(values.size(), only(self_)));

    for (slot_.is_in_call = true; slot_.is_held; slot_.is_in_call = true) {
      slot_.is_in_call = false;
      wait_until([&] { return !slot_.is_held; });
    }
    buffer_.store(values);
    const tutti_status_t status = all_reduce(values.size());
    if (status == TUTTI_OK) values = buffer_.load<std::uint32_t>(values.size());
    slot_.is_in_call = false;
    if (status != TUTTI_OK) {
      expect(status == TUTTI_ERROR_PEER_LOST || status == TUTTI_ERROR_TIMEOUT || status == TUTTI_ERROR_ABORTED,
             tutti_last_error());
      return std::nullopt;
    }
    bool is_right = values[0] <= members_.size() && values[1] <= members_.size();
    for (std::size_t i = 2; i < values.size(); ++i) is_right = is_right && values[i] == input(i, slot_.members);
    expect(is_right, "the sum over the agreed members");
    ++stage().checked_calls;
    if (calls_ == 1) slot_.working_since = now_ms();
    if (values[0] == 0) sleep_ms(1);  // Leaves the processors to those that recover.
    return Votes{values[0] == members_.size(), values[1] == members_.size()};
  }

  tutti_status_t all_reduce(std::size_t count) {
    tutti_request_t* request = nullptr;
    const tutti_status_t status = tutti_all_reduce(required(comm_), buffer_.data(), buffer_.data(), count, TUTTI_U32,
                                                   TUTTI_SUM, nullptr, plan_.has_alarm ? &request : nullptr);
    if (status != TUTTI_OK || request == nullptr) return status;
    while (tutti_request_test(request) == TUTTI_IN_PROGRESS) {
      const Workers far_side = (stage().cut_off & only(self_)) != 0 ? ~stage().cut_off : stage().cut_off.load();
      if ((slot_.members & (stage().stopped | far_side)) != 0) expect_ok(tutti_comm_abort(required(comm_)));
      sleep_ms(2);
    }
    return tutti_request_wait(request);
  }

  /// Returns whether this rank goes on.
  bool recover() {
    for (bool may_retry = plan_.retries;; may_retry = false) {
      slot_.phase = Phase::kRecovering;
      slot_.has_recovered = true;
      tutti_comm_t* handle = nullptr;
      const tutti_status_t status = tutti_comm_recover(required(comm_), &config_, &handle);
      if (status == TUTTI_OK) {
        const std::vector<std::int32_t> lost = lost_ranks_of(required(comm_));
        for (std::size_t i = lost.size(); i > 0; --i) members_.erase(members_.begin() + lost[i - 1]);
        adopt(handle, generation_ + 1);
        return true;
      }
      set_activity(tutti_last_error());
      expect_error(status, TUTTI_ERROR_PEER_LOST, {});
      if (!may_retry) return false;
      slot_.phase = Phase::kBiding;
      wait_until([] { return stage().is_healed.load(); });
    }
  }

  void adopt(tutti_comm_t* handle, int generation) {
    comm_.emplace(handle);
    generation_ = generation;
    calls_ = 0;
    Workers members = 0;
    for (const int member : members_) members |= only(member);
    slot_.members = members;
    Workers earlier = 0;
    stage().lineage.at(generation).compare_exchange_strong(earlier, members);
    expect(earlier == 0 || earlier == members,
           fmt::format("one communicator of generation {}, not {:04x} and {:04x}", generation, earlier, members));
    expect(required(comm_).info().size == size() && required(comm_).info().rank == own_rank(),
           "the ranks in their old order");
  }

  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int own_rank() const { return static_cast<int>(std::ranges::find(members_, self_) - members_.begin()); }

  Plan plan_ = stage().plan;
  int self_;
  Slot& slot_ = stage().slots.at(self_);
  Buffer& buffer_;
  std::string silence_;
  std::string lobby_ = lobby_addresses();
  std::array<tutti_param_t, 3> settings_;
  tutti_comm_config_t config_;
  std::optional<Comm> comm_;
  std::vector<int> members_;  // The worker of each rank.
  int generation_ = 0;
  std::uint64_t calls_ = 0;
};

}  // namespace

void work(const Rank& worker) {
  if (has_namespaces()) {
    enter_machine(machine_of(worker.index));
  } else {
    setenv("TUTTI_MACHINE", std::to_string(machine_of(worker.index)).c_str(), 1);
  }
  Buffer buffer{home_memory(worker.world), kMostElements * sizeof(std::uint32_t)};
  Slot& slot = stage().slots.at(worker.index);
  while (true) {
    wait_until([&] { return slot.round != 0; });
    if (slot.round < 0) return;
    Player{worker, buffer}.play();
    wait_until([] { return stage().is_over.load(); });
    slot.round = 0;
  }
}

}  // namespace tutti::test::chaos
