#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <vector>

namespace tutti::algos {

using Operands = std::vector<tutti_operand_t>;

[[nodiscard]] constexpr tutti_operand_t input(int block = 0) { return {.kind = TUTTI_OPERAND_INPUT, .index = block}; }
[[nodiscard]] constexpr tutti_operand_t output(int block = 0) { return {.kind = TUTTI_OPERAND_OUTPUT, .index = block}; }

/// One of the links that may join two ranks. Each costs memory, so the bundled modules share tags 0 and 1.
struct Route {
  tutti_wire wire = TUTTI_WIRE_BULK;
  int tag = 0;

  [[nodiscard]] constexpr tutti_operand_t to(int peer) const {
    return {.kind = TUTTI_OPERAND_LINK,
            .wire = static_cast<std::uint8_t>(wire),
            .tag = static_cast<std::uint16_t>(tag),
            .index = peer};
  }
  /// `weight` is how many ranks' inputs a partial result holds, where it is folded with others.
  [[nodiscard]] constexpr tutti_operand_t from(int peer, int weight = 0) const {
    tutti_operand_t link = to(peer);
    link.weight = static_cast<std::uint32_t>(weight);
    return link;
  }
};

/// The data that a step carries.
struct Piece {
  int part = 0;
  int block = 0;
};

/// Writes one rank's plan.
class PlanWriter {
 public:
  explicit PlanWriter(tutti_plan_builder_t& builder) : builder_{&builder} {}

  void add_channel() const { builder_->add_channel(builder_); }

  void add_step(Piece piece, const Operands& sources, const Operands& destinations) const {
    const tutti_step_t step{.struct_size = sizeof(tutti_step_t),
                            .part = static_cast<std::uint32_t>(piece.part),
                            .block = piece.block,
                            .source_count = static_cast<std::uint32_t>(sources.size()),
                            .destination_count = static_cast<std::uint32_t>(destinations.size()),
                            .sources = sources.data(),
                            .destinations = destinations.data()};
    builder_->add_step(builder_, &step);
  }

  /// A step in a channel of its own, so that it waits behind no other.
  void add_lone_step(Piece piece, const Operands& sources, const Operands& destinations) const {
    add_channel();
    add_step(piece, sources, destinations);
  }

 private:
  tutti_plan_builder_t* builder_;
};

}  // namespace tutti::algos
