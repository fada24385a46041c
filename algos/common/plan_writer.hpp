/// @file
/// Writes a rank's plan: channels of steps, each of which folds its sources and sends the result to its destinations.
/// <tutti/module.h> has the rules that a plan must keep.
#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <vector>

namespace tutti::algos {

using Operands = std::vector<tutti_operand_t>;

/// A block of this rank's send buffer. In a run it is the first, and rows start `stride` blocks apart.
[[nodiscard]] constexpr tutti_operand_t input(int block = 0, int stride = 0) {
  return {.kind = TUTTI_OPERAND_INPUT, .index = block, .stride = stride};
}
/// A block of this rank's receive buffer.
[[nodiscard]] constexpr tutti_operand_t output(int block = 0, int stride = 0) {
  return {.kind = TUTTI_OPERAND_OUTPUT, .index = block, .stride = stride};
}
/// A tile below Cost::scratch. `weight` is as in Route::from().
[[nodiscard]] constexpr tutti_operand_t scratch_tile(int tile, int stride = 0, int weight = 0) {
  return {.kind = TUTTI_OPERAND_SCRATCH, .index = tile, .weight = static_cast<std::uint32_t>(weight), .stride = stride};
}

/// Picks one of the links that may join two ranks, by wire and tag. Each link costs memory and modules share them, so
/// prefer tags 0 and 1, which the bundled modules use.
struct Route {
  tutti_wire wire = TUTTI_WIRE_BULK;
  int tag = 0;

  /// As a destination.
  [[nodiscard]] constexpr tutti_operand_t to(int peer) const {
    return {.kind = TUTTI_OPERAND_LINK,
            .wire = static_cast<std::uint8_t>(wire),
            .tag = static_cast<std::uint16_t>(tag),
            .index = peer};
  }
  /// As a source. `weight` is how many ranks' inputs a partial result holds, where it is folded with others.
  [[nodiscard]] constexpr tutti_operand_t from(int peer, int weight = 0) const {
    tutti_operand_t link = to(peer);
    link.weight = static_cast<std::uint32_t>(weight);
    return link;
  }
};

/// Which data a step carries.
struct Piece {
  int part = 0;   ///< Below Cost::parts.
  int block = 0;  ///< Gives the length, where blocks differ in length and the step names no input or output.
  int run = 1;    ///< Blocks, which a link carries as one message; up to Cost::longest_run.
  int width = 1;  ///< Consecutive blocks in each row of the run.
};

/// Writes one rank's plan.
class PlanWriter {
 public:
  explicit PlanWriter(tutti_plan_builder_t& builder) : builder_{&builder} {}

  /// Starts a channel. Its steps run in order, and channels run side by side.
  void add_channel() const { builder_->add_channel(builder_); }

  /// Appends to the latest channel.
  void add_step(Piece piece, const Operands& sources, const Operands& destinations) const {
    const tutti_step_t step{.struct_size = sizeof(tutti_step_t),
                            .part = static_cast<std::uint32_t>(piece.part),
                            .block = piece.block,
                            .source_count = static_cast<std::uint32_t>(sources.size()),
                            .destination_count = static_cast<std::uint32_t>(destinations.size()),
                            .sources = sources.data(),
                            .destinations = destinations.data(),
                            .run = static_cast<std::uint32_t>(piece.run),
                            .width = static_cast<std::uint32_t>(piece.width)};
    builder_->add_step(builder_, &step);
  }

  /// Starts a channel with this step, so that it waits behind no other.
  void add_lone_step(Piece piece, const Operands& sources, const Operands& destinations) const {
    add_channel();
    add_step(piece, sources, destinations);
  }

 private:
  tutti_plan_builder_t* builder_;
};

}  // namespace tutti::algos
