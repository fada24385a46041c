#include "common/text.hpp"
#include "doctor/stages.hpp"

namespace tutti::tools::doctor {
namespace {

constexpr std::uint64_t kBytesOnHost = std::uint64_t{4} << 20;
constexpr std::uint64_t kBytesOnGpu = std::uint64_t{32} << 20;

/// For an error whose text may not have a remedy of its own.
std::string remedy_for(const std::string& error, const char* otherwise) {
  const bool late = error.find("no answer") != std::string::npos || error.find("_TIMEOUT") != std::string::npos;
  return late ? "If it was only slow, raise --budget-s and --timeout-ms" : otherwise;
}

void choose_home(Examination& exam, const Replies& survey) {
  const std::vector<int> without = ranks_with(survey, "gpu_error");
  exam.gpu = exam.options.home != "host" && without.empty();
  if (without.empty()) return;
  const std::string cause = survey.of[without.front()].at("gpu_error");
  if (exam.options.home == "auto" && std::ssize(without) == exam.ranks()) {
    exam.add({Severity::kNote, "no_gpu", "The ranks ran on the host: " + cause, ""});
  } else {
    exam.add({Severity::kFailure, "missing_gpu",
              fmt::format("There is no GPU for {}, so all ranks ran on the host: {}", exam.name_of(without), cause),
              "Check nvidia-smi and CUDA_VISIBLE_DEVICES there"});
  }
}

}  // namespace

bool examine_machines(Examination& exam) {
  exam.begin("starting " + counted(exam.ranks(), "rank"), 1);
  const Replies survey = exam.survey();
  for (const Json& reply : survey.of) exam.hosts.push_back(reply.value("host", ""));
  if (survey.broken()) {
    exam.add(
        {Severity::kFailure, "no_survey", "While it described its machine, " + exam.explain(survey),
         remedy_for(survey.error(), "Run tutti info there; check the driver, the settings and TUTTI_MODULE_PATH")});
    return false;
  }
  for (const int rank : ranks_with(survey, "system")) {
    Json system{{"first_rank", rank}, {"host", exam.hosts[rank]}};
    system.update(survey.of[rank].at("system"));
    exam.report["systems"].push_back(system);
  }
  choose_home(exam, survey);
  exam.bytes = exam.options.size.empty() ? (exam.gpu ? kBytesOnGpu : kBytesOnHost) : parse_size(exam.options.size);
  exam.report["bytes"] = exam.bytes;

  const std::optional<std::string> error = exam.connect();
  if (error) {
    exam.add({Severity::kFailure, "no_communicator", "The ranks cannot make a communicator: " + *error,
              remedy_for(*error, "")});
  }
  return !error;
}

}  // namespace tutti::tools::doctor
