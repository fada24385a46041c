#include "tests/fake_driver/simt.hpp"

#include <sys/mman.h>

#include <boost/context/fiber.hpp>
#include <chrono>
#include <cstddef>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace tutti::fake {
namespace {

constexpr std::size_t kStackBytes = 64 * 1024;
constexpr std::size_t kWarp = 32;

/// Lends a fiber its part of the block's one mapping.
struct LentStack {
  std::byte* top;
  [[nodiscard]] boost::context::stack_context allocate() const { return {kStackBytes, top}; }
  static void deallocate(boost::context::stack_context& /*stack*/) {}
};

/// A block's threads are fibers. Boost switches them with no system call, which swapcontext cannot.
class Block {
 public:
  Block(const ThreadPlace& place, const std::function<void()>& body)
      : body_{body},
        fibers_(std::size_t{place.block_size.x} * place.block_size.y * place.block_size.z),
        warps_((fibers_.size() + kWarp - 1) / kWarp),
        stacks_{static_cast<std::byte*>(mmap(nullptr, fibers_.size() * kStackBytes, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))},
        living_{fibers_.size()} {
    if (stacks_ == MAP_FAILED) throw std::bad_alloc{};
    for (unsigned i = 0; i < fibers_.size(); ++i) {
      Fiber& fiber = fibers_[i];
      const Dim& size = place.block_size;
      fiber.place = place;
      fiber.place.thread = {i % size.x, i / size.x % size.y, i / size.x / size.y};
      fiber.context = {std::allocator_arg, LentStack{stacks_ + ((i + 1) * kStackBytes)},
                       [this](boost::context::fiber&& scheduler) { return run_thread(std::move(scheduler)); }};
    }
  }
  Block(Block&&) = delete;
  ~Block() { munmap(stacks_, fibers_.size() * kStackBytes); }

  void run() {
    current = this;
    while (living_ != 0) {
      for (Fiber& fiber : fibers_) {
        running_ = &fiber;
        if (fiber.state == kReady) fiber.context = std::move(fiber.context).resume();
      }
      if (std::exchange(a_warp_has_met_, false)) continue;
      if (waiting_ < living_) {
        std::this_thread::sleep_for(std::chrono::microseconds{100});  // For a peer, which needs a core.
        continue;
      }
      outcome_ = std::exchange(votes_, 0);
      waiting_ = 0;
      for (Fiber& fiber : fibers_) fiber.state = fiber.state == kEnded ? kEnded : kReady;
    }
  }

  unsigned meet(bool value) {
    votes_ += value ? 1 : 0;
    running_->state = kWaiting;
    ++waiting_;
    yield();
    return outcome_;
  }
  std::span<const std::uint64_t> meet_in_warp(std::uint64_t value) {
    const auto thread = static_cast<std::size_t>(running_ - fibers_.data());
    Warp& warp = warps_[thread / kWarp];
    auto& values = warp.values.at(warp.arrivals / kWarp % 2);
    values.at(thread % kWarp) = value;
    if (++warp.arrivals % kWarp != 0) {
      running_->state = kWaitingForWarp;
      yield();
    } else {
      for (Fiber& fiber : std::span{fibers_}.subspan(thread / kWarp * kWarp, kWarp)) fiber.state = kReady;
      a_warp_has_met_ = true;
    }
    return values;
  }
  void yield() { scheduler_ = std::move(scheduler_).resume(); }
  [[nodiscard]] const ThreadPlace& place() const { return running_->place; }

  static inline thread_local Block* current = nullptr;

 private:
  enum State : std::uint8_t { kReady, kWaiting, kWaitingForWarp, kEnded };
  struct Fiber {
    boost::context::fiber context;
    ThreadPlace place{};
    State state = kReady;
  };

  struct Warp {
    std::array<std::array<std::uint64_t, kWarp>, 2> values{};
    std::size_t arrivals = 0;
  };

  boost::context::fiber run_thread(boost::context::fiber&& scheduler) {
    scheduler_ = std::move(scheduler);
    body_();
    running_->state = kEnded;
    --living_;
    return std::move(scheduler_);
  }

  const std::function<void()>& body_;
  std::vector<Fiber> fibers_;
  std::vector<Warp> warps_;
  std::byte* stacks_;
  boost::context::fiber scheduler_;
  Fiber* running_ = nullptr;
  std::size_t living_;
  std::size_t waiting_ = 0;
  unsigned votes_ = 0;
  unsigned outcome_ = 0;
  bool a_warp_has_met_ = false;
};

}  // namespace

const ThreadPlace& thread_place() { return Block::current->place(); }
unsigned meet_block(bool value) { return Block::current->meet(value); }
std::span<const std::uint64_t> meet_warp(std::uint64_t value) { return Block::current->meet_in_warp(value); }
void yield_to_block() { Block::current->yield(); }

void run_grid(const std::array<unsigned, 3>& grid, const std::array<unsigned, 3>& block,
              const std::function<void()>& body) {
  std::vector<std::jthread> blocks;
  for (unsigned i = 0; i < grid[0] * grid[1] * grid[2]; ++i) {
    const ThreadPlace place{{},
                            {i % grid[0], i / grid[0] % grid[1], i / grid[0] / grid[1]},
                            {block[0], block[1], block[2]},
                            {grid[0], grid[1], grid[2]}};
    blocks.emplace_back([place, &body] { Block{place, body}.run(); });
  }
}

}  // namespace tutti::fake
