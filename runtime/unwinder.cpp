#include <unwind.h>

namespace {

/// libgcc fills its table of register sizes when it first unwinds. An exception from a module or a callback is unwound
/// by another copy, which asks ours to set registers in our frames; with the table still empty, ours would abort.
[[gnu::constructor]] void prepare_unwinder() {
  _Unwind_Backtrace([](_Unwind_Context* /*frame*/, void* /*unused*/) { return _URC_END_OF_STACK; }, nullptr);
}

}  // namespace
