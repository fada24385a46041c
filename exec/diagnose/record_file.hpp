#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/file_descriptor.hpp"
#include "base/settings.hpp"
#include "exec/diagnose/record_format.hpp"

namespace tutti::exec {

/// Copies as much of `text` as leaves room for a zero.
template <std::size_t size>
void copy_text(std::array<char, size>& field, std::string_view text) {
  text.copy(field.data(), size - 1);
}

/// Whether a store to a mapped file's reserved pages is sure to succeed. Where a file system copies on write, or lies
/// across a network, a full disk or a deleted file turns the store into a SIGBUS.
[[nodiscard]] bool overwrites_in_place(int file);

/// A process's flight records: a file of fixed size, with a page for each rank and a ring of calls. A record is in the
/// kernel's hands as soon as it is written, so it outlasts the process however that ends. Thread-safe.
class RecordFile {
 public:
  /// Where a rank's records lie. No call overwrites them. Those that are rewritten have two places, which take turns,
  /// so that one is always whole.
  struct RankPage {
    records::Birth birth;
    records::Event join;
    records::Event name;
    records::Failure failure;
    records::Event end;
    std::array<records::State, 2> states;
    std::array<records::Waits, 2> waits;
  };
  struct Claim {
    std::size_t offset;  ///< Of the page.
    std::uint32_t rank_key;
  };

  /// The process's file in the folder TUTTI_RECORD. It is made on first use, and stays open until the process ends.
  [[nodiscard]] static RecordFile& of(const Settings& settings);

  /// Nothing if every page belongs to a communicator that still exists.
  [[nodiscard]] std::optional<Claim> claim_page();
  /// Its records stay until the room is needed; those of failed communicators the longest.
  void release_page(const Claim& claim, bool has_failed) noexcept;

  /// Nobody else may be writing at `offset`.
  template <typename Record>
  void put(std::size_t offset, records::Kind kind, Record record) noexcept {
    static_assert(std::has_unique_object_representations_v<Record> && sizeof record % records::kCellBytes == 0);
    record.head.kind = kind;
    record.head.cells = sizeof record / records::kCellBytes;
    put_bytes(offset, std::as_bytes(std::span{&record, 1}));
  }

  /// Puts a call in place of the oldest, and returns that place.
  [[nodiscard]] std::uint32_t add_call(const records::Call& call) noexcept;
  /// Does nothing if a later call has taken the place.
  void end_call(std::uint32_t place, std::uint32_t rank_key, std::uint64_t id, records::Outcome outcome,
                std::int64_t time) noexcept;

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* memory) const;
  };

  RecordFile(const std::string& folder, std::size_t bytes);
  void reserve_and_map(const std::string& path, std::size_t bytes);
  void put_bytes(std::size_t offset, std::span<const std::byte> record) noexcept;
  void erase_page(std::size_t offset) noexcept;
  void publish(std::size_t offset, std::size_t bytes) noexcept;
  static void record_exit(int status, void* file);

  Origin origin_;
  FileDescriptor file_;
  std::unique_ptr<std::byte, Unmap> memory_;
  bool is_mapped_ = false;  ///< Otherwise `memory_` is a copy, and each change is written out.

  std::mutex mutex_;
  std::size_t next_page_ = 0;
  std::array<std::deque<std::size_t>, 2> released_;  ///< Without and with a failure, oldest first.
  std::uint32_t rank_keys_ = 0;
  std::int32_t dropped_ = 0;

  std::size_t ring_ = 0;  ///< Its offset, where the pages end.
  std::uint32_t ring_calls_ = 0;
  std::atomic<std::uint64_t> calls_ = 0;
  std::array<std::mutex, 32> call_mutexes_;  ///< By place, so that threads seldom meet.
};

}  // namespace tutti::exec
