#pragma once

#include "core/select/model.hpp"

namespace tutti::api {

/// The text of tutti_describe_plan(), for tutti_text_free().
[[nodiscard]] char* export_plan_document(const core::Model& model, const core::Candidate& choice);

}  // namespace tutti::api
