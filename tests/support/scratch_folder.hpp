#pragma once

#include <ftw.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>

namespace tutti::test {

/// A temporary folder that is removed with its files. It throws on failure, so it works in the body of a rank.
class ScratchFolder {
 public:
  ScratchFolder() {
    if (mkdtemp(path_.data()) == nullptr) throw std::system_error{errno, std::generic_category(), path_};
  }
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
    if (stream == nullptr) throw std::system_error{errno, std::generic_category(), file};
    const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
    if (std::fclose(stream) != 0 || !written) throw std::system_error{errno, std::generic_category(), file};
    return file;
  }

 private:
  std::string path_ = "/tmp/tutti-test-XXXXXX";
};

}  // namespace tutti::test
