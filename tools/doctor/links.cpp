// Tries links in rounds of disjoint pairs. Predictions are rough, so a link is judged against the others of its class.
#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "doctor/pairs.hpp"
#include "doctor/stages.hpp"

namespace tutti::tools::doctor {
namespace {

constexpr int kMostRounds = 32;
constexpr int kRetests = 3;
constexpr double kSlowFactor = 3;  // Healthy links differ less than this, even between a machine's packages.
constexpr double kFailingFactor = 10;
constexpr double kFarFromPrediction = 5;
constexpr std::size_t kMostListedLinks = 1000;

/// Both directions between two ranks.
struct Link {
  int low;
  int high;
  double latency;
  double microseconds;  ///< The best so far.
  bool refused;         ///< The topology promised peer access.
  double slowdown = 0;  ///< Against its equals, once retests have confirmed it.
};
using Links = std::vector<Link>;

void pair_up(Partners& partners, const Link& link) {
  partners[link.low] = link.high;
  partners[link.high] = link.low;
}

class LinkStage {
 public:
  explicit LinkStage(Examination& exam) : exam_{exam} {}

  void run() {
    try_rounds();

    for (auto& [carrier, links] : classes_) {
      sort(links);
      confirm_slow(links);
      sort(links);
      record(carrier, links);
      judge_speed(carrier, links);
    }
    judge_host_memory();
    judge_network();
  }

 private:
  static void sort(Links& links) { std::ranges::sort(links, {}, &Link::microseconds); }
  /// The lower quartile of sorted links, since one bad card slows many of a small job's.
  static const Link& typical(const Links& links) { return links[(links.size() - 1) / 4]; }
  [[nodiscard]] double speed(const Link& link) const {
    return static_cast<double>(exam_.bytes) / link.microseconds / 1e3;
  }

  [[nodiscard]] std::string ends_of(int low, int high) const {
    return fmt::format("between {} and {}", exam_.name_of(low), exam_.name_of(high));
  }
  [[nodiscard]] std::string such_as(const Links& links) const {
    return fmt::format("{}{}{}", counted(links.size(), "link"), links.size() > 1 ? ", such as that " : ", ",
                       ends_of(links.back().low, links.back().high));
  }

  /// Returns the links that worked, by class.
  std::map<std::string, Links> measure(const Partners& partners) {
    const std::optional<Replies> replies =
        exam_.run({{"name", "exchange"}, {"partners", partners}, {"bytes", exam_.bytes}});
    if (!replies) return {};
    if (replies->broken()) name_broken(partners, *replies);
    if (const std::vector<int> wrong = ranks_with(*replies, "fault"); !wrong.empty()) {
      const int rank = wrong.front();
      exam_.add({Severity::kFailure, "wrong_data",
                 fmt::format("Data from {} reached {} changed: {}", exam_.name_of(partners[rank]), exam_.name_of(rank),
                             plain_text(replies->of[rank].at("fault"))),
                 "Run no jobs on this hardware. Between GPUs, check the IOMMU and PCIe ACS, and try "
                 "TUTTI_PEER_ACCESS=off; between machines, try TUTTI_GPU_DIRECT=off"});
    }
    std::map<std::string, Links> measured;
    for (const int low : ranks_with(*replies, "microseconds")) {
      const int high = partners[low];
      const Json& near = replies->of[low];
      const Json& far = replies->of[high];
      if (high < low || !far.contains("microseconds")) continue;
      const auto slower = [&](const char* key) {
        return std::max(near.at(key).get<double>(), far.at(key).get<double>());
      };
      measured[near.at("carrier")].push_back(
          {low, high, slower("latency"), slower("microseconds"), near.contains("refused") || far.contains("refused")});
    }
    return measured;
  }

  void name_broken(const Partners& partners, const Replies& replies) {
    exam_.link_is_broken = true;
    const int rank = replies.culprits.front();
    const int peer = partners[rank];
    const std::string subject =
        peer == kIdle ? "A round of transfers" : "The link " + ends_of(std::min(rank, peer), std::max(rank, peer));
    exam_.add({Severity::kFailure, "broken_link", fmt::format("{} does not work: {}", subject, exam_.explain(replies)),
               "Check cables, firewalls, TUTTI_INTERFACE and TUTTI_NIC; between GPUs, try TUTTI_PEER_ACCESS=off. If it "
               "was only slow, raise --timeout-ms"});
  }

  void try_rounds() {
    const std::vector<Partners> rounds = plan_rounds(exam_.machine_of, kMostRounds);
    std::size_t done = 0;
    std::uint64_t measured = 0;
    for (; done < rounds.size() && exam_.has_time(); ++done) {
      exam_.show(fmt::format("round {} of {}", done + 1, rounds.size()));
      for (const auto& [carrier, links] : measure(rounds[done])) {
        classes_[carrier].insert(classes_[carrier].end(), links.begin(), links.end());
        measured += links.size();
      }
    }
    const auto ranks = static_cast<std::uint64_t>(exam_.ranks());
    const std::uint64_t all = ranks * (ranks - 1) / 2;
    if (all == 0) exam_.leave_out("links: there is only one rank");
    if (measured == all) return;
    exam_.leave_out(fmt::format("{} of {}: {}", all - measured, counted(all, "link"),
                                done < rounds.size()   ? exam_.why_stopped()
                                : exam_.link_is_broken ? "their round broke"
                                                       : "a job this large gets a sample, which includes every rank"));
  }

  /// Times links again, and keeps each one's best time.
  void retest(const std::vector<Link*>& links) {
    Partners partners(exam_.ranks(), kIdle);
    for (const Link* link : links) pair_up(partners, *link);
    std::map<int, double> times;
    for (const auto& [carrier, measured] : measure(partners)) {
      for (const Link& link : measured) times[link.low] = link.microseconds;
    }
    for (Link* link : links) {
      if (times.contains(link->low)) link->microseconds = std::min(link->microseconds, times[link->low]);
    }
  }

  /// Takes the slowest suspects that share no machine, and so do not slow each other.
  std::vector<Link*> take_batch(std::vector<Link*>& suspects) const {
    std::vector<Link*> batch;
    std::set<int> busy;
    std::erase_if(suspects, [&](Link* link) {
      const std::array machines{exam_.machine_of[link->low], exam_.machine_of[link->high]};
      if (busy.contains(machines[0]) || busy.contains(machines[1])) return false;
      busy.insert(machines.begin(), machines.end());
      batch.push_back(link);
      return true;
    });
    return batch;
  }

  /// A link may have been slow because the machine was busy just then. So a suspect is timed again, in turns with a
  /// typical link, and counts as slow only if even its best time is far from that one's.
  void confirm_slow(Links& links) {
    const Link usual = typical(links);
    std::vector<Link*> suspects;
    for (auto link = links.rbegin(); link->microseconds > kSlowFactor * usual.microseconds; ++link)
      suspects.push_back(&*link);
    if (!suspects.empty()) exam_.begin("links that seemed slow", 0.3);
    while (!suspects.empty() && exam_.has_time()) {
      std::vector<Link*> batch = take_batch(suspects);
      Link control = usual;
      control.microseconds = std::numeric_limits<double>::max();
      for (int turn = 0; turn < kRetests && !batch.empty(); ++turn) {
        retest(batch);
        retest({&control});
        std::erase_if(batch, [&](const Link* link) { return link->microseconds <= kSlowFactor * usual.microseconds; });
      }
      for (Link* link : batch) link->slowdown = link->microseconds / std::max(usual.microseconds, control.microseconds);
    }
    if (suspects.empty()) return;
    exam_.leave_out(
        fmt::format("a second look at {} that seemed slow: {}", counted(suspects.size(), "link"), exam_.why_stopped()));
  }

  void record(const std::string& carrier, const Links& links) {
    double predicted = 0;
    for (const Json& cost : exam_.report["systems"][0].at("link_costs")) {
      if (cost.at("link_class") != carrier || cost.at("wire") != "bulk") continue;
      const double data_microseconds =
          static_cast<double>(exam_.bytes) / cost.at("gigabytes_per_second").get<double>() / 1e3;
      predicted = speed({.microseconds = cost.at("hop_microseconds").get<double>() + data_microseconds});
    }
    exam_.report["link_classes"].push_back({{"class", carrier},
                                            {"links", links.size()},
                                            {"latency_microseconds", typical(links).latency},
                                            {"gigabytes_per_second", speed(typical(links))},
                                            {"slowest_gigabytes_per_second", speed(links.back())},
                                            {"predicted_gigabytes_per_second", predicted}});
    for (std::size_t i = links.size() - std::min(links.size(), kMostListedLinks); i < links.size(); ++i) {
      exam_.report["links"].push_back({{"ranks", {links[i].low, links[i].high}},
                                       {"class", carrier},
                                       {"latency_microseconds", links[i].latency},
                                       {"gigabytes_per_second", speed(links[i])}});
    }
    // Only these classes have a nominal speed; the others depend on the CPUs.
    const bool nominal = carrier == "nvlink" || carrier == "pcie" || carrier == "rdma";
    if (!nominal || !exam_.options.size.empty() || speed(typical(links)) * kFarFromPrediction > predicted) return;
    exam_.add({Severity::kWarning, "slow_class",
               fmt::format("The {} links move {:.3g} GB/s, where {:.3g} was predicted", carrier, speed(typical(links)),
                           predicted),
               hardware_remedy(carrier)});
  }

  static std::string hardware_remedy(const std::string& carrier) {
    if (carrier == "rdma")
      return "Check the rate and the error counters of the ports (ibstat), their cables and the switch";
    if (carrier == "tcp")
      return "Check the speed and the errors of the interfaces (ethtool), their cables and the route";
    if (carrier == "nvlink") return "Check nvidia-smi nvlink --status, and what else runs on the GPUs";
    if (carrier == "shared_memory") return "Check the CPUs that the ranks are bound to, and what else runs on them";
    return "Check the width of the PCIe links (nvidia-smi -q), PCIe ACS, and what else runs on the GPUs";
  }

  void judge_speed(const std::string& carrier, const Links& links) {
    Links slow;
    std::ranges::copy_if(links, std::back_inserter(slow), [](const Link& link) { return link.slowdown > kSlowFactor; });
    if (slow.empty()) return;
    std::ranges::sort(slow, {}, &Link::slowdown);
    const Link& worst = slow.back();
    std::string text = fmt::format("The {} link {} is slow: {:.3g} GB/s, where its equals move {:.3g}", carrier,
                                   ends_of(worst.low, worst.high), speed(worst), speed(typical(links)));
    if (slow.size() > 1) {
      std::vector<int> ends(exam_.ranks());
      for (const Link& link : slow) {
        ++ends[link.low];
        ++ends[link.high];
      }
      const auto busiest = std::ranges::max_element(ends);
      text += fmt::format(". Of {} slow links, {} has {}", slow.size(),
                          exam_.name_of(static_cast<int>(busiest - ends.begin())), *busiest);
    }
    exam_.add({worst.slowdown > kFailingFactor ? Severity::kFailure : Severity::kWarning, "slow_link", text,
               hardware_remedy(carrier)});
  }

  void judge_host_memory() {
    Links refused;
    Links planned;
    for (const Link& link : classes_["through_host"]) (link.refused ? refused : planned).push_back(link);
    if (!refused.empty()) {
      exam_.add({Severity::kFailure, "peer_access_refused",
                 "Peer access was refused, so data goes through host memory on " + such_as(refused),
                 "End other programs that hold the GPUs' peer connections or their memory, and let every rank see all "
                 "GPUs of its machine"});
    }
    // The library has named the causes that lie in the machine.
    if (planned.empty() || exam_.has_found("hidden_gpus") || exam_.has_found("no_peer_access")) return;
    const bool turned_off = exam_.is_off("TUTTI_PEER_ACCESS");
    if (turned_off) exam_.recommend("unset TUTTI_PEER_ACCESS");
    exam_.add({Severity::kWarning, "through_host", "Data goes through host memory on " + such_as(planned),
               turned_off
                   ? "Leave TUTTI_PEER_ACCESS on"
                   : "Without NVSwitch, a GPU has only TUTTI_PEER_SLOTS peers. Keep ranks that exchange much data "
                     "in one island"});
  }

  /// Why a link uses TCP, as the remedy.
  [[nodiscard]] std::string why_tcp(const Link& link) const {
    for (const Json& system : exam_.report.at("systems")) {
      const int rank = system.at("first_rank");
      const int machine = exam_.machine_of[rank];
      const bool is_an_end = machine == exam_.machine_of[link.low] || machine == exam_.machine_of[link.high];
      if (!is_an_end || !system.at("nics").empty()) continue;
      return fmt::format("The machine of {} has no active RDMA port. {}", exam_.name_of(rank),
                         exam_.has_found("no_rdma_port") ? "See the warning about its card"
                                                         : "If it has a card, load that card's driver");
    }
    return "Both machines have an active port that UCX does not use; see its warning, and ucx_info -d";
  }

  void judge_network() {
    if (exam_.gpu && !classes_["rdma"].empty() && exam_.is_off("TUTTI_GPU_DIRECT")) {
      exam_.add({Severity::kWarning, "no_gpu_direct", "RDMA copies the GPUs' data through host memory",
                 "Leave TUTTI_GPU_DIRECT at auto, unless that has failed here"});
    }
    const Links& tcp = classes_["tcp"];
    const std::string& stated = exam_.options.network;
    if (tcp.empty() || stated == "tcp") return;
    const Json& systems = exam_.report.at("systems");
    const bool expected = stated == "rdma" || std::any_of(systems.begin(), systems.end(), [](const Json& system) {
                            return !system.at("nics").empty();
                          });
    exam_.add(
        {expected ? Severity::kFailure : Severity::kWarning, expected ? "tcp_instead_of_rdma" : "tcp",
         fmt::format("TCP{} carries {}", expected ? ", and not RDMA," : ", which is slower than RDMA,", such_as(tcp)),
         why_tcp(tcp.back()) + ". If TCP is what you want, pass --network tcp"});
  }

  Examination& exam_;
  std::map<std::string, Links> classes_;
};

}  // namespace

void examine_links(Examination& exam) {
  exam.begin("links", 0.3);
  LinkStage{exam}.run();
}

}  // namespace tutti::tools::doctor
