#include "common/text.hpp"

#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <memory>
#include <system_error>

#include "common/problem.hpp"

namespace tutti::tools {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

std::string canonical_name(std::string_view text) {
  std::string name{trim(text)};
  for (char& character : name) {
    if (character >= 'A' && character <= 'Z') character = static_cast<char>(character - 'A' + 'a');
    if (character == '-') character = '_';
  }
  return name;
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) {
    if (&word != words.data()) text += separator;
    text += word;
  }
  return text;
}

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const bool special = character == '&' || character == '<' || character == '>' || character == '"';
    escaped += special ? fmt::format("&#{};", int{character}) : std::string(1, character);
  }
  return escaped;
}

std::string describe_errno(int error) { return std::generic_category().message(error); }

std::uint64_t parse_size(std::string_view text) {
  const std::string_view trimmed = trim(text);
  const char* const first = trimmed.data();
  const char* const last = first + trimmed.size();
  double number = 0;
  const auto [end, error] = std::from_chars(first, last, number);
  std::string unit = canonical_name({end, last});
  const std::size_t prefix = unit.empty() ? std::string_view::npos : std::string_view{"kmgt"}.find(unit.front());
  if (prefix != std::string_view::npos) {
    number = std::ldexp(number, 10 * static_cast<int>(prefix + 1));
    unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
  }
  const bool whole = number >= 0 && number == std::floor(number);
  if (error != std::errc{} || !whole || (!unit.empty() && unit != "b")) {
    throw Problem{"'{}' is not a whole number of bytes; write a size as 4096, 64K, 16M or 1G", text};
  }
  if (number > 0x1p50) throw Problem{"the size '{}' is over the limit of 1024T", text};
  return static_cast<std::uint64_t>(number);
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array kUnits{"", "K", "M", "G", "T"};
  std::size_t unit = 0;
  auto number = static_cast<double>(bytes);
  for (; number >= 1024 && unit + 1 < kUnits.size(); ++unit) number /= 1024;
  return fmt::format("{:.{}f}{}", number, number == std::floor(number) ? 0 : 1, kUnits[unit]);
}

std::string format_bytes(std::uint64_t bytes) {
  std::string text = format_size(bytes);
  return bytes < 1024 ? text + " B" : text.insert(text.size() - 1, " ") + "iB";
}

std::string read_file(const std::string& path, std::size_t limit) {
  const File file{std::fopen(path.c_str(), "rbe")};
  if (!file) throw Problem{"cannot open {}: {}", path, describe_errno(errno)};
  std::string text;
  std::array<char, 65536> chunk{};
  while (std::feof(file.get()) == 0) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) throw Problem{"cannot read {}: {}", path, describe_errno(errno)};
    text.append(chunk.data(), count);
    if (text.size() > limit) throw Problem{"{} is over the limit of {}", path, format_bytes(limit)};
  }
  return text;
}

void write_file(const std::string& path, std::string_view text) {
  const File file{std::fopen(path.c_str(), "wbe")};
  if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() || std::fflush(file.get()) != 0) {
    throw Problem{"cannot write {}: {}", path, describe_errno(errno)};
  }
}

}  // namespace tutti::tools
