#include "tests/support/image.hpp"

#include <algorithm>
#include <cstring>

namespace tutti::test {

void Image::Run::render(std::byte* to, std::size_t length) const {
  const std::size_t period = pattern->size();
  const std::size_t start = pattern_offset % period;
  const std::size_t head = std::min(length, period - start);
  std::copy_n(pattern->data() + start, head, to);
  std::copy_n(pattern->data(), std::min(length - head, start), to + head);
  for (std::size_t done = period; done < length; done *= 2) std::memcpy(to + done, to, std::min(done, length - done));
}

void Image::cover(std::size_t wanted) {
  static const Pattern guard = std::make_shared<Bytes>(kGuardBytes, std::byte{0xA5});
  if (wanted + kGuardBytes > bytes()) runs_.push_back({bytes(), wanted + kGuardBytes - bytes(), guard, 0});
}

void Image::paint(const Run& run) {
  const std::size_t end = run.offset + run.bytes;
  cover(end);
  if (run.bytes == 0) return;
  const auto holding = [&](std::size_t offset) {
    return std::partition_point(runs_.begin(), runs_.end(),
                                [&](const Run& other) { return other.offset + other.bytes <= offset; });
  };
  const auto first = holding(run.offset);
  const auto last = holding(end);
  const Run before{first->offset, run.offset - first->offset, first->pattern, first->pattern_offset};
  const Run after{end, last->offset + last->bytes - end, last->pattern, last->pattern_offset + (end - last->offset)};
  const auto place = runs_.insert(runs_.erase(first, last + 1), {run, after});
  if (before.bytes != 0) runs_.insert(place, before);
}

Image::Run Image::flattened() const {
  auto flat = std::make_shared<Bytes>(bytes());
  for (const Run& run : runs_) run.render(flat->data() + run.offset, run.bytes);
  return {0, bytes(), std::move(flat), 0};
}

}  // namespace tutti::test
