#pragma once

#include <unistd.h>

#include <utility>

#include "base/process.hpp"

namespace tutti {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int descriptor) : descriptor_{descriptor} {}
  FileDescriptor(FileDescriptor&& other) noexcept { *this = std::move(other); }
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(kept_from_children_, other.kept_from_children_);
    std::swap(origin_, other.origin_);
    return *this;
  }
  ~FileDescriptor() {
    if (descriptor_ < 0 || (kept_from_children_ && origin_.inherited())) return;
    if (kept_from_children_) close_in_children(descriptor_, false);
    ::close(descriptor_);
  }

  [[nodiscard]] int get() const { return descriptor_; }
  [[nodiscard]] explicit operator bool() const { return descriptor_ >= 0; }
  /// For a socket that tells others that this process lives: a forked child's copy would hide its death.
  void keep_from_children() {
    kept_from_children_ = true;
    origin_ = {};
    close_in_children(descriptor_, true);
  }

 private:
  int descriptor_ = -1;
  bool kept_from_children_ = false;
  Origin origin_;
};

}  // namespace tutti
