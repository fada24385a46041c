#pragma once

#include "doctor/examination.hpp"

/// The stages of an examination. Each adds to the report, and says what it left out.
namespace tutti::tools::doctor {

/// Describes the machines, chooses the home, and connects the ranks. The other stages need it to return true.
[[nodiscard]] bool examine_machines(Examination& exam);
void examine_links(Examination& exam);
/// Variants, kinds of memory and multicast, as far as the options ask for them.
void examine_calls(Examination& exam);

/// Prints a report for a person.
void print_summary(const Json& report, const std::string& path);

}  // namespace tutti::tools::doctor
