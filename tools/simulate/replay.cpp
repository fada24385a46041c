// SimGrid's seconds stand for microseconds here, which keeps short messages well above its numerical precision.
#include "simulate/replay.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <simgrid/s4u.hpp>
#include <string>
#include <vector>

#include "common/problem.hpp"

namespace tutti::tools::simulation {
namespace {

namespace s4u = simgrid::s4u;

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kInstant = 1e-4;

double now() { return s4u::Engine::get_clock(); }

}  // namespace

/// Lets an actor sleep until a time, which others may bring forward.
class Alarm {
 public:
  void sleep_until(double time) {
    due_ = time;
    if (time == kNever) {
      semaphore_->acquire();
    } else {
      semaphore_->acquire_timeout(time - now());
    }
    due_ = 0;
  }
  void look_by(double time) {
    if (time >= due_) return;
    due_ = 0;
    semaphore_->release();
  }

 private:
  s4u::SemaphorePtr semaphore_ = s4u::Semaphore::create(0);
  double due_ = 0;  // 0 while awake.
};

/// The two directions of a GPU's NVLinks, or of a card.
struct Port {
  s4u::Host* out;
  s4u::Host* in;
};

struct Cluster::Platform {
  const Schedule& schedule;
  Hardware hardware;
  s4u::Engine engine{"tutti-simulate"};
  std::vector<Port> nvlinks;
  std::vector<Port> cards;
};

/// One run. A lane is an actor that works as a GPU block does: in each round it runs the next step of every channel
/// whose messages have arrived and whose queues have room. It writes to NVLink peers itself. Messages to another
/// machine are sent by an actor for that peer, one after another.
class Cluster::Replay {
 public:
  Replay(const Platform& platform, const Load& load)
      : platform_{platform},
        schedule_{platform.schedule},
        load_{load},
        queues_(schedule_.links.size() * load.lanes, Queue{{}, std::vector<double>(load.depth)}),
        alarms_(schedule_.ranks.size() * load.lanes),
        connections_(schedule_.connections) {
    for (const Schedule::Link& link : schedule_.links) {
      if (link.link_class == TUTTI_LINK_RDMA)
        connections_[link.connection].unsent += link.messages * load.tiles * load.lanes;
    }
  }

  double run() {
    const double start = now();
    s4u::Host* anywhere = platform_.cards.front().out;
    for (std::size_t i = 0; i < alarms_.size(); ++i)
      s4u::Actor::create("lane", anywhere, [this, i] { run_lane(i / load_.lanes, i % load_.lanes); });
    for (Connection& connection : connections_) {
      if (connection.unsent != 0) s4u::Actor::create("card", anywhere, [this, &connection] { send_all(connection); });
    }
    platform_.engine.run();
    if (finished_ != alarms_.size()) throw Problem{"the plans deadlock; `tutti verify` shows where"};
    return now() - start;
  }

 private:
  /// When each message arrives, and when each free slot becomes known to the writer; the earliest first.
  struct Queue {
    std::vector<double> arrivals;
    std::vector<double> credits;
  };
  struct Message {
    std::size_t link;
    std::size_t lane;
    std::uint64_t bytes;
  };
  struct Connection {
    std::deque<Message> waiting;
    std::size_t unsent = 0;
    Alarm alarm;
  };

  Queue& queue(std::size_t link, std::size_t lane) { return queues_[(link * load_.lanes) + lane]; }
  Alarm& alarm(std::size_t rank, std::size_t lane) { return alarms_[(rank * load_.lanes) + lane]; }
  [[nodiscard]] const LinkFigures& figures_of(const Schedule::Link& link) const {
    return platform_.hardware.at(static_cast<std::size_t>(link.link_class));
  }
  [[nodiscard]] double after_latency(const Schedule::Link& link) const { return now() + figures_of(link).microseconds; }

  double ready_at(const Schedule::Step& step, std::size_t lane) {
    const auto first = [](const std::vector<double>& times) { return times.empty() ? kNever : times.front(); };
    double time = 0;
    for (const std::size_t link : step.reads) time = std::max(time, first(queue(link, lane).arrivals));
    for (const std::size_t link : step.writes) time = std::max(time, first(queue(link, lane).credits));
    return time;
  }

  void deliver(const Message& message) {
    const Schedule::Link& link = schedule_.links[message.link];
    queue(message.link, message.lane).arrivals.push_back(after_latency(link));
    alarm(link.reader, message.lane).look_by(after_latency(link));
  }

  void free_slot(std::size_t number, std::size_t lane) {
    const Schedule::Link& link = schedule_.links[number];
    Queue& own = queue(number, lane);
    own.arrivals.erase(own.arrivals.begin());
    own.credits.push_back(after_latency(link));
    alarm(link.writer, lane).look_by(after_latency(link));
  }

  void send_all(Connection& connection) {
    for (; connection.unsent != 0; --connection.unsent) {
      while (connection.waiting.empty()) connection.alarm.sleep_until(kNever);
      const Message message = connection.waiting.front();
      connection.waiting.pop_front();
      const Schedule::Link& link = schedule_.links[message.link];
      s4u::Comm::sendto(platform_.cards[link.writer].out, platform_.cards[link.reader].in, message.bytes);
      deliver(message);
    }
  }

  void run_round(const std::vector<const Schedule::Step*>& steps, std::size_t lane) {
    std::vector<Message> messages;
    std::vector<s4u::CommPtr> stores;
    double copied = 0;
    double overhead = 0;
    for (const Schedule::Step* step : steps) {
      const double bytes = load_.tile_bytes * static_cast<double>(step->blocks);
      copied += bytes * static_cast<double>(step->operands) / 2;  // A copy has two operands.
      for (const std::size_t number : step->writes) {
        const Schedule::Link& link = schedule_.links[number];
        std::vector<double>& credits = queue(number, lane).credits;
        credits.erase(credits.begin());
        messages.push_back({number, lane, static_cast<std::uint64_t>(std::ceil(bytes))});
        overhead += figures_of(link).message_microseconds;
        if (link.link_class != TUTTI_LINK_NVLINK) continue;
        stores.push_back(s4u::Comm::sendto_async(platform_.nvlinks[link.writer].out, platform_.nvlinks[link.reader].in,
                                                 messages.back().bytes));
      }
    }
    s4u::this_actor::sleep_for(std::max(copied / load_.lane_bytes_per_microsecond, kInstant));
    for (const s4u::CommPtr& store : stores) store->wait();
    if (overhead > 0) s4u::this_actor::sleep_for(overhead);

    for (const Schedule::Step* step : steps) {
      for (const std::size_t link : step->reads) free_slot(link, lane);
    }
    for (const Message& message : messages) {
      if (const Schedule::Link& link = schedule_.links[message.link]; link.link_class == TUTTI_LINK_RDMA) {
        connections_[link.connection].waiting.push_back(message);
        connections_[link.connection].alarm.look_by(now());
      } else {
        deliver(message);
      }
    }
  }

  void run_lane(std::size_t rank, std::size_t lane) {
    const std::vector<Schedule::Channel>& channels = schedule_.ranks[rank];
    std::vector<std::size_t> done(channels.size());
    std::vector<const Schedule::Step*> round;
    for (std::size_t open = channels.size(); open != 0; round.clear()) {
      double next = kNever;
      for (std::size_t i = 0; i < channels.size(); ++i) {
        const std::size_t all = channels[i].size() * load_.tiles;
        if (done[i] == all) continue;
        const Schedule::Step& step = channels[i][done[i] % channels[i].size()];
        const double time = ready_at(step, lane);
        next = std::min(next, time);
        if (time > now() + kInstant) continue;
        round.push_back(&step);
        if (++done[i] == all) --open;
      }
      if (round.empty()) {
        alarm(rank, lane).sleep_until(next);
      } else {
        run_round(round, lane);
      }
    }
    ++finished_;
  }

  const Platform& platform_;
  const Schedule& schedule_;
  Load load_;
  std::vector<Queue> queues_;
  std::vector<Alarm> alarms_;
  std::vector<Connection> connections_;
  std::size_t finished_ = 0;
};

Cluster::Cluster(const Schedule& schedule, const Hardware& hardware) : platform_{new Platform{schedule, hardware}} {
  // By default SimGrid models TCP: its window, its slow start and its acknowledgements.
  for (const char* setting : {"network/model:CM02", "network/TCP-gamma:0", "network/crosstraffic:0",
                              "contexts/stack-size:64", "contexts/guard-size:0"})
    s4u::Engine::set_config(setting);

  s4u::NetZone* zone = s4u::create_star_zone("switches");
  std::size_t count = 0;
  const auto direction = [&](tutti_link_class link_class) {
    const std::string name = std::to_string(count++);
    s4u::Host* host = zone->create_host(name, 1.0)->seal();
    const s4u::Link* link = zone->create_link(name, hardware.at(link_class).bytes_per_microsecond)->seal();
    zone->add_route(host->get_netpoint(), nullptr, nullptr, nullptr, {s4u::LinkInRoute{link}}, true);
    return host;
  };
  for (std::size_t rank = 0; rank < schedule.ranks.size(); ++rank) {
    platform_->nvlinks.push_back({direction(TUTTI_LINK_NVLINK), direction(TUTTI_LINK_NVLINK)});
    platform_->cards.push_back({direction(TUTTI_LINK_RDMA), direction(TUTTI_LINK_RDMA)});
  }
  zone->seal();
}

Cluster::~Cluster() = default;

double Cluster::replay(const Load& load) { return Replay{*platform_, load}.run(); }

}  // namespace tutti::tools::simulation
