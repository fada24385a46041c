#pragma once

#include <tutti/inspect.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace tutti::test {

struct Step {
  std::vector<tutti_operand_t> sources;
  std::vector<tutti_operand_t> destinations;
  int run = 1;
  bool continues_rounds = false;  ///< Its plan has runs, so it may forward what its channel has received before.
};

/// A machine that need not exist, seen through <tutti/inspect.h>.
class DescribedMachine {
 public:
  /// A non-zero `shuffle_seed` deals the ranks to random places.
  explicit DescribedMachine(tutti_machine_description_t machine, unsigned shuffle_seed = 0,
                            tutti_registry_t* registry = nullptr);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const tutti_topology_t& topology() const { return *tutti_model_topology(model_.get()); }
  [[nodiscard]] int ranks() const { return topology().rank_count; }
  [[nodiscard]] int link_class(int from, int to) const { return topology().link_class(&topology(), from, to); }

  /// Those that do not decline, cheapest first. A wrong plan fails the test.
  [[nodiscard]] std::vector<tutti_candidate_t> candidates(const tutti_call_facts_t& call) const;
  /// The verifier's complaint, or nothing.
  [[nodiscard]] std::string fault(const tutti_call_facts_t& call, const char* algorithm) const;
  /// The steps of all of a rank's channels, one channel after another.
  [[nodiscard]] std::vector<Step> steps(const tutti_call_facts_t& call, const char* algorithm, int rank) const;

 private:
  std::unique_ptr<tutti_model_t, decltype(&tutti_model_destroy)> model_{nullptr, tutti_model_destroy};
  std::string name_;
};

/// A call of `count` floats on windows, so that zero-copy variants serve it too.
[[nodiscard]] tutti_call_facts_t facts(const char* collective, std::uint64_t count, int root = 0);

/// A call of each standard collective, and of the rooted ones for each of `roots`.
[[nodiscard]] std::vector<tutti_call_facts_t> every_call(std::uint64_t count, const std::vector<int>& roots);

}  // namespace tutti::test
