#pragma once

#include <doctest/doctest.h>
#include <ftw.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace tutti::test {

/// A folder that goes with its files.
class ScratchFolder {
 public:
  ScratchFolder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    const auto erase = [](const char* file, const struct stat*, int, FTW*) { return std::remove(file); };
    nftw(path_.c_str(), erase, 4, FTW_DEPTH | FTW_PHYS);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

  /// Returns the file's path.
  [[nodiscard]] std::string write(const std::string& name, const std::string& text) const {
    std::string file = path_ + "/" + name;
    std::FILE* stream = std::fopen(file.c_str(), "w");
    REQUIRE(stream != nullptr);
    CHECK(std::fwrite(text.data(), 1, text.size(), stream) == text.size());
    CHECK(std::fclose(stream) == 0);
    return file;
  }

 private:
  std::string path_ = "/tmp/tutti-test-XXXXXX";
};

}  // namespace tutti::test
