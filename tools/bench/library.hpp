#pragma once

#include <optional>
#include <string>

#include "bench/layout.hpp"
#include "bench/team.hpp"

namespace tutti::tools {

/// A rank's two buffers. In place, only `recv` is used.
struct Buffers {
  Owned send;
  Owned recv;
};

/// One rank's arguments for a case.
struct Call {
  const Case& what;
  const Layout& layout;
  std::byte* send;
  std::byte* recv;
  const char* algorithm;           ///< Null for the library's own choice.
  const void* prescale = nullptr;  ///< This rank's factor, in host memory, if the case has one.
};

/// One rank's end of a library under measurement.
class Library {
 public:
  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual bool serves(const Case& what) const = 0;
  /// Collective: allocates and registers the buffers of the cases with windows.
  virtual void make_windows(std::size_t bytes) = 0;
  [[nodiscard]] virtual const Buffers& windows() const = 0;
  /// Likewise for the cases with registered buffers. Each library has its own, so that neither finds them mapped.
  virtual void make_registered(std::size_t bytes) = 0;
  [[nodiscard]] virtual const Buffers& registered() const = 0;
  /// Makes the call, or enqueues it on the home's stream. Returns the reason if the library declines it.
  [[nodiscard]] virtual std::optional<std::string> start(const Call& call) = 0;
  /// Throws if a call failed after it was enqueued.
  virtual void require_health() = 0;
  /// Ends running calls, so that a rank that failed can free its memory.
  virtual void abort() = 0;
};

}  // namespace tutti::tools
