#include "exec/diagnose/record_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "transport/control/wire.hpp"

namespace tutti::exec {
namespace {

/// What comes before the ranks' pages.
struct FileStart {
  records::FileHeader header;
  records::Process process;
  records::Event exit;
  records::Event dropped;
};

std::uint32_t record_checksum(std::span<const std::byte> record) {
  std::uint64_t hash = 0;
  for (std::size_t at = 0; at < record.size(); at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &record[at], sizeof word);
    hash = (hash ^ (at == 0 ? word >> 32U : word)) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 29U;
  }
  return static_cast<std::uint32_t>(hash >> 32U) | 1U;
}

/// The first word of a record is stored at once, and no other store moves across it. The process may die between any
/// two instructions, so only the compiler's order matters.
void store_first_word(std::byte* record, std::uint64_t word) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::atomic_ref{*reinterpret_cast<std::uint64_t*>(record)}.store(word, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

std::uint64_t clock_key() {
  std::array<char, 64> boot_id{};
  const FileDescriptor file{::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC)};
  if (::read(file.get(), boot_id.data(), boot_id.size() - 1) <= 0) return transport::random_word();
  struct stat space{};
  return mix_hash(::stat("/proc/self/ns/time", &space) == 0 ? space.st_ino : 0, boot_id.data());
}

records::Process describe_process() {
  records::Process process{
      .head = {.value = ::getpid(), .time = record_time()},
      .wall_time = std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count(),
      .clock = clock_key(),
      .key = transport::random_word(),
      .release = TUTTI_VERSION};
  ::gethostname(process.host.data(), process.host.size() - 1);
  copy_text(process.program, program_invocation_short_name);
  return process;
}

/// A folder on the way may exist though it cannot be made, so only the last one counts.
void make_folders(const std::string& folder) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    if (::mkdir(folder.substr(0, end).c_str(), 0777) != 0 && errno != EEXIST && end == std::string::npos) {
      fail(TUTTI_ERROR_SYSTEM, "cannot make the folder {} for flight records ({}); correct TUTTI_RECORD, or unset it",
           folder, describe_errno(errno));
    }
  }
}

}  // namespace

bool overwrites_in_place(int file) {
  struct statfs facts{};
  if (::fstatfs(file, &facts) != 0) return false;
  return facts.f_type == EXT4_SUPER_MAGIC || facts.f_type == XFS_SUPER_MAGIC || facts.f_type == TMPFS_MAGIC;
}

void RecordFile::Unmap::operator()(std::byte* memory) const { ::munmap(memory, bytes); }

RecordFile& RecordFile::of(const Settings& settings) {
  auto& [mutex, files] = process_wide<std::pair<std::mutex, std::map<std::string, std::unique_ptr<RecordFile>>>>();
  const std::lock_guard lock{mutex};
  std::unique_ptr<RecordFile>& file = files[settings.record];
  if (file == nullptr) {
    file.reset(new RecordFile{settings.record, std::size_t{settings.record_kib} * 1024});
    if (::on_exit(record_exit, file.get()) != 0) throw std::bad_alloc{};
  }
  return *file;
}

RecordFile::RecordFile(const std::string& folder, std::size_t bytes)
    : next_page_{sizeof(FileStart)},
      ring_{round_up(bytes / 4, sizeof(records::Call))},
      ring_calls_{static_cast<std::uint32_t>((bytes - ring_) / sizeof(records::Call))} {
  const records::Process process = describe_process();
  std::string host = process.host.data();
  std::ranges::replace_if(host, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '-');
  const std::string path = fmt::format("{}/{}-{}-{:016x}.tutti", folder, host, process.head.value, process.key);
  make_folders(folder);
  file_ = FileDescriptor{::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
  if (!file_) {
    fail(TUTTI_ERROR_SYSTEM, "cannot write flight records in {} ({}); correct TUTTI_RECORD, or unset it", folder,
         describe_errno(errno));
  }
  try {
    reserve_and_map(path, bytes);
  } catch (...) {
    ::unlink(path.c_str());
    throw;
  }
  // Tells a reader that the process still runs. Children do not inherit this kind of lock.
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  ::fcntl(file_.get(), F_SETLK, &whole);
  const records::FileHeader header{.file_bytes = bytes};
  std::memcpy(memory_.get(), &header, sizeof header);
  publish(0, sizeof header);
  put(offsetof(FileStart, process), records::Kind::kProcess, process);
}

void RecordFile::reserve_and_map(const std::string& path, std::size_t bytes) {
  // To pass the limit on a file's size is no error, but a fatal signal.
  rlimit limit{};
  const bool is_allowed = ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= bytes;
  if (const int error = is_allowed ? ::posix_fallocate(file_.get(), 0, static_cast<off_t>(bytes)) : EFBIG; error != 0) {
    fail(TUTTI_ERROR_SYSTEM,
         "cannot reserve {} KiB for the flight records {} ({}); make room, lower TUTTI_RECORD_KIB, or name another "
         "folder in TUTTI_RECORD",
         bytes / 1024, path, describe_errno(error));
  }
  is_mapped_ = overwrites_in_place(file_.get());
  void* const memory =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
             is_mapped_ ? MAP_SHARED | MAP_POPULATE : MAP_PRIVATE | MAP_ANONYMOUS, is_mapped_ ? file_.get() : -1, 0);
  if (memory == MAP_FAILED) {
    fail(TUTTI_ERROR_OUT_OF_MEMORY, "cannot map the flight records {} ({}); lower TUTTI_RECORD_KIB", path,
         describe_errno(errno));
  }
  memory_ = {static_cast<std::byte*>(memory), Unmap{bytes}};
}

void RecordFile::record_exit(int status, void* file) {
  auto& self = *static_cast<RecordFile*>(file);
  if (self.origin_.inherited()) return;
  self.put(offsetof(FileStart, exit), records::Kind::kExit, records::Event{{.value = status, .time = record_time()}});
}

void RecordFile::publish(std::size_t offset, std::size_t bytes) noexcept {
  if (is_mapped_) return;
  // A record that finds no room is lost, which must not fail the job.
  [[maybe_unused]] const ssize_t written =
      ::pwrite(file_.get(), memory_.get() + offset, bytes, static_cast<off_t>(offset));
}

void RecordFile::put_bytes(std::size_t offset, std::span<const std::byte> record) noexcept {
  std::uint64_t first = 0;
  std::memcpy(&first, record.data(), sizeof first);
  first = first >> 32U << 32U;
  std::byte* const place = memory_.get() + offset;
  store_first_word(place, first);
  std::memcpy(place + sizeof first, record.data() + sizeof first, record.size() - sizeof first);
  store_first_word(place, first | record_checksum(record));
  publish(offset, record.size());
}

/// Meanwhile the page reads as one torn record.
void RecordFile::erase_page(std::size_t offset) noexcept {
  constexpr std::uint64_t kTorn = (std::uint64_t{sizeof(RankPage) / records::kCellBytes} << 48U) |
                                  (static_cast<std::uint64_t>(records::Kind::kBirth) << 32U);
  std::byte* const page = memory_.get() + offset;
  store_first_word(page, kTorn);
  std::memset(page + sizeof kTorn, 0, sizeof(RankPage) - sizeof kTorn);
  store_first_word(page, 0);
  publish(offset, sizeof(RankPage));
}

std::optional<RecordFile::Claim> RecordFile::claim_page() {
  const std::lock_guard lock{mutex_};
  if (next_page_ + sizeof(RankPage) <= ring_)
    return Claim{std::exchange(next_page_, next_page_ + sizeof(RankPage)), ++rank_keys_};
  for (std::deque<std::size_t>& pages : released_) {
    if (pages.empty()) continue;
    const std::size_t offset = pages.front();
    pages.pop_front();
    erase_page(offset);
    return Claim{offset, ++rank_keys_};
  }
  put(offsetof(FileStart, dropped), records::Kind::kDropped,
      records::Event{{.value = ++dropped_, .time = record_time()}});
  return std::nullopt;
}

void RecordFile::release_page(const Claim& claim, bool has_failed) noexcept try {
  const std::lock_guard lock{mutex_};
  released_[has_failed ? 1 : 0].push_back(claim.offset);
} catch (...) {  // NOLINT(bugprone-empty-catch): the page then stays as it is.
}

std::uint32_t RecordFile::add_call(const records::Call& call) noexcept {
  const auto place = static_cast<std::uint32_t>(calls_.fetch_add(1, std::memory_order_relaxed) % ring_calls_);
  const std::lock_guard lock{call_mutexes_[place % call_mutexes_.size()]};
  put(ring_ + (place * sizeof call), records::Kind::kCall, call);
  return place;
}

void RecordFile::end_call(std::uint32_t place, std::uint32_t rank_key, std::uint64_t id, records::Outcome outcome,
                          std::int64_t time) noexcept {
  const std::size_t offset = ring_ + (place * sizeof(records::Call));
  const std::lock_guard lock{call_mutexes_[place % call_mutexes_.size()]};
  records::Call call;
  std::memcpy(static_cast<void*>(&call), memory_.get() + offset, sizeof call);
  if (call.head.rank_key != rank_key || call.id != id || call.outcome == records::Outcome::kCaptured) return;
  call.outcome = outcome;
  call.end = time;
  put(offset, records::Kind::kCall, call);
}

}  // namespace tutti::exec
