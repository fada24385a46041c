#pragma once

#include "algos/hierarchical/island.hpp"

namespace tutti::algos::hierarchical {

/// The ring that one rail forms through all islands, as one of its ranks sees it. Each island has a chunk of the
/// rail's data. In a *lap*, all chunks are either reduced towards their islands, or spread from them.
///
/// A message skips ahead by kStride islands, so a chunk travels along kStride interleaved chains at once. That moves
/// the bytes of a plain ring in a quarter of its hops, and keeps four messages in flight where a plain ring has one.
/// The two kinds of lap share no link, so each may have a channel of its own.
class RailRing {
 public:
  static constexpr int kStride = 4;

  RailRing(const Setup& setup, const Island& own, int rail)
      : setup_{&setup}, own_{own.index()}, rail_{rail}, islands_{setup.topology.island_count} {}

  /// What `laps` laps add to a cost, with chunks of `bytes`.
  static void add_laps(Cost& cost, const tutti_topology_t& topology, int laps, double bytes) {
    const int others = topology.island_count - 1;
    const int hops = laps * ((others + kStride - 1) / kStride);
    cost.links += laps * std::min(others, kStride - 1 + kStrideTags);
    cost.messages += laps * others;
    cost.hops.add(topology.outer_class, hops);
    cost.bytes.add(topology.outer_class, bytes * laps * others);
  }

  /// Calls `add_step(island, partial results, onward links)` for each chunk. The last is this island's own, whose step
  /// gets no onward link.
  template <class AddStep>
  void reduce(AddStep add_step) {
    int held = 0;
    for (int ahead = islands_ - 1; ahead > 0; --ahead) {
      Operands partial;
      if (const int behind = (islands_ - 1 - ahead) / kStride * kStride; behind > 0) {
        if (behind == islands_ - 1 - ahead) held += island(-behind).size();
        partial.push_back(receive(kStride, kReduceLap, held));
      }
      add_step(island(ahead), partial, Operands{send(ahead, kReduceLap)});
    }
    Operands partials;
    for (int chain = 1; chain <= std::min(kStride, islands_ - 1); ++chain) {
      held = 0;
      for (int behind = chain; behind < islands_; behind += kStride) held += island(-behind).size();
      partials.push_back(receive(chain, kReduceLap, held));
    }
    add_step(island(0), partials, Operands{});
  }

  /// The links on which this island's chunk starts to spread. Call it once, before spread().
  [[nodiscard]] Operands start_spreading() {
    Operands links;
    for (int ahead = std::min(kStride, islands_ - 1); ahead > 0; --ahead) links.push_back(send(ahead, kSpreadLap));
    return links;
  }

  /// Calls `add_step(island, source, onward links)` for each other island's chunk, the nearest behind first.
  template <class AddStep>
  void spread(AddStep add_step) {
    for (int behind = 1; behind < islands_; ++behind) {
      Operands onward;
      if (behind + kStride < islands_) onward.push_back(send(kStride, kSpreadLap));
      add_step(island(-behind), Operands{receive(behind, kSpreadLap, 0)}, onward);
    }
  }

 private:
  // A step takes its message only when it has room to pass the result on, and a message that skips ahead is taken
  // kStride steps after it was sent. With fewer links than this, queues of depth one would all fill and deadlock.
  static constexpr int kStrideTags = kStride + 1;
  static constexpr int kReduceLap = 0;
  static constexpr int kSpreadLap = 1;

  [[nodiscard]] Island island(int ahead) const { return {*setup_, own_ + ahead}; }

  /// `skips` counts the messages that have skipped ahead.
  [[nodiscard]] static Route route(int distance, int lap, int& skips) {
    return {TUTTI_WIRE_BULK, lap + (distance >= kStride ? 2 * (skips++ % kStrideTags) : 0)};
  }
  [[nodiscard]] tutti_operand_t send(int ahead, int lap) {
    return route(ahead, lap, sent_).to(island(std::min(ahead, kStride)).member(rail_));
  }
  [[nodiscard]] tutti_operand_t receive(int behind, int lap, int weight) {
    return route(behind, lap, received_).from(island(-std::min(behind, kStride)).member(rail_), weight);
  }

  const Setup* setup_;
  int own_;
  int rail_;
  int islands_;
  int sent_ = 0;
  int received_ = 0;
};

[[nodiscard]] inline Operands joined(Operands first, const Operands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace tutti::algos::hierarchical
