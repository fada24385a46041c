#pragma once

#include <cfenv>
#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tutti {

/// Gives the thread IEEE arithmetic while it lives: rounding to nearest, subnormals, and no traps. Folds and the cost
/// model must give every rank the same bits, and loading a library built with -ffast-math is enough to change a mode.
class DefaultFloatModes {
 public:
  DefaultFloatModes() noexcept {
    if (!changed_) return;
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatModes(DefaultFloatModes&&) = delete;
  ~DefaultFloatModes() {
    if (changed_) std::fesetenv(&callers_);
  }

 private:
  /// Saving the whole environment would be a tenth of a short call, so ask the control register first.
  static bool may_differ() noexcept {
#ifdef __x86_64__
    return (_mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK}) != _MM_MASK_MASK;
#elif defined(__aarch64__)
    std::uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control != 0;
#else
    return true;
#endif
  }

  bool changed_ = may_differ();
  std::fenv_t callers_{};
};

}  // namespace tutti
