#pragma once

#include <tutti/inspect.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

/// Owners and small conveniences for the C API.
namespace tutti::tools {

template <auto Destroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle* handle) const {
    Destroy(handle);
  }
};
using Comm = std::unique_ptr<tutti_comm_t, Destroyer<tutti_comm_destroy>>;
using Model = std::unique_ptr<tutti_model_t, Destroyer<tutti_model_destroy>>;
using Plan = std::unique_ptr<tutti_plan_t, Destroyer<tutti_plan_destroy>>;
using Registry = std::unique_ptr<tutti_registry_t, Destroyer<tutti_registry_destroy>>;
using Text = std::unique_ptr<char, Destroyer<tutti_text_free>>;

/// Throws with the library's own text unless `status` is TUTTI_OK.
void require(tutti_status_t status);

[[nodiscard]] std::vector<tutti_dtype_t> all_dtypes();
[[nodiscard]] tutti_dtype_t parse_dtype(std::string_view text);
[[nodiscard]] tutti_op_t parse_op(std::string_view text);
[[nodiscard]] constexpr bool is_float(tutti_dtype_t dtype) { return dtype >= TUTTI_F16; }
[[nodiscard]] const char* link_class_name(int link_class);
[[nodiscard]] int parse_link_class(std::string_view text);

[[nodiscard]] tutti_comm_info_t info_of(tutti_comm_t* comm);
[[nodiscard]] Model model_of(tutti_comm_t* comm);
[[nodiscard]] Registry make_registry(std::uint32_t flags);
[[nodiscard]] std::vector<tutti_candidate_t> candidates_for(const tutti_model_t* model, const tutti_call_facts_t& call,
                                                            const tutti_options_t* options);
[[nodiscard]] Plan plan_for(const tutti_model_t* model, const tutti_call_facts_t& call, const char* algorithm,
                            int rank);
/// A module's variants, whatever size of struct it was compiled with.
[[nodiscard]] std::vector<tutti_variant_t> variants_of(const tutti_module_t& module);

/// KEY=VALUE words as a call's parameters, sorted by key.
class Params {
 public:
  explicit Params(std::vector<std::string> words);
  Params(const Params&) = delete;
  Params& operator=(const Params&) = delete;

  [[nodiscard]] const tutti_param_t* data() const { return params_.data(); }
  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(params_.size()); }

 private:
  std::vector<std::string> words_;
  std::vector<tutti_param_t> params_;
};

}  // namespace tutti::tools
