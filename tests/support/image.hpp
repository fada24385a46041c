#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace tutti::test {

using Bytes = std::vector<std::byte>;
using Pattern = std::shared_ptr<const Bytes>;

/// What a buffer holds, as runs of repeating patterns over guard bytes, so that gigabytes are cheap to state and check.
class Image {
 public:
  static constexpr std::size_t kGuardBytes = 256;

  struct Run {
    std::size_t offset;
    std::size_t bytes;
    Pattern pattern;
    std::size_t pattern_offset;

    /// Writes the run's first `length` bytes.
    void render(std::byte* to, std::size_t length) const;
  };

  /// Lays a run over what is there.
  void paint(const Run& run);
  /// Makes sure that at least `wanted` bytes, and a guard after them, are covered.
  void cover(std::size_t wanted);

  /// In rising order, without gaps, from offset 0.
  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }
  [[nodiscard]] std::size_t bytes() const { return runs_.empty() ? 0 : runs_.back().offset + runs_.back().bytes; }
  /// The same bytes as a single run.
  [[nodiscard]] Run flattened() const;

 private:
  std::vector<Run> runs_;
};

}  // namespace tutti::test
