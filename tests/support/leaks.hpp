#pragma once

namespace tutti::test {

/// For a process that exits with a live network link. UCX points to its endpoints only from memory that it has mapped
/// itself, where LeakSanitizer does not look, so they would pass for leaks.
void excuse_leaks_at_exit();

}  // namespace tutti::test
