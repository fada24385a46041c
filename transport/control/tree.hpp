/// @file
/// The tree over which ranks gather, and along which they watch each other. Rank 0 is its root.
#pragma once

#include <cstdint>
#include <vector>

namespace tutti::transport {

inline constexpr std::int32_t kTreeFanOut = 4;

[[nodiscard]] constexpr std::int32_t tree_parent(std::int32_t rank) { return (rank - 1) / kTreeFanOut; }

[[nodiscard]] inline std::vector<std::int32_t> tree_children(std::int32_t rank, std::int32_t size) {
  std::vector<std::int32_t> children;
  for (std::int32_t child = (rank * kTreeFanOut) + 1; child < size && tree_parent(child) == rank; ++child) {
    children.push_back(child);
  }
  return children;
}

[[nodiscard]] inline std::vector<std::int32_t> tree_neighbours(std::int32_t rank, std::int32_t size) {
  std::vector<std::int32_t> neighbours = tree_children(rank, size);
  if (rank != 0) neighbours.push_back(tree_parent(rank));
  return neighbours;
}

/// Levels above `rank`.
[[nodiscard]] constexpr std::int32_t tree_depth(std::int32_t rank) {
  std::int32_t depth = 0;
  for (; rank != 0; rank = tree_parent(rank)) ++depth;
  return depth;
}

/// Levels below `rank`.
[[nodiscard]] constexpr std::int32_t tree_height(std::int32_t rank, std::int32_t size) {
  std::int32_t height = 0;
  for (rank = (rank * kTreeFanOut) + 1; rank < size; rank = (rank * kTreeFanOut) + 1) ++height;
  return height;
}

}  // namespace tutti::transport
