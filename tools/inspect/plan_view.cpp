#include "inspect/plan_view.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <tuple>

#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

constexpr std::array kWireNames{"bulk", "flagged", "pull", "push"};
constexpr std::array kWireColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7"};
constexpr int kColumnWidth = 130;
constexpr int kRowHeight = 56;
constexpr int kBoxWidth = 118;
constexpr int kBoxHeight = 30;
constexpr int kPlanTop = 80;

using Operands = std::span<const tutti_operand_t>;
Operands sources_of(const tutti_step_t& step) { return {step.sources, step.source_count}; }
Operands destinations_of(const tutti_step_t& step) { return {step.destinations, step.destination_count}; }

std::string operand_text(const tutti_operand_t& operand) {
  constexpr std::array kKinds{"input", "output", "scratch"};
  if (operand.kind != TUTTI_OPERAND_LINK) {
    return fmt::format("{}[{}{}]", kKinds.at(operand.kind), operand.index,
                       operand.stride != 0 ? fmt::format(", stride {}", operand.stride) : "");
  }
  return fmt::format("rank {} ({}{})", operand.index, kWireNames.at(operand.wire),
                     operand.tag != 0 ? fmt::format(", tag {}", operand.tag) : "");
}

std::string step_text(const tutti_step_t& step) {
  const auto list = [](Operands operands, const char* separator) {
    std::vector<std::string> words;
    for (const tutti_operand_t& operand : operands) words.push_back(operand_text(operand));
    return join(words, separator);
  };
  const std::string rows = step.width > 1 ? fmt::format(" in rows of {}", step.width) : "";
  const std::string run = step.run > 1 ? fmt::format(" of {} blocks{}", step.run, rows) : "";
  return fmt::format("part {}{}: {} -> {}", step.part, run, list(sources_of(step), " + "),
                     list(destinations_of(step), ", "));
}

Json operands_json(Operands operands) {
  constexpr std::array kKinds{"input", "output", "scratch", "link"};
  Json list = Json::array();
  for (const tutti_operand_t& operand : operands) {
    Json json{{"kind", kKinds.at(operand.kind)}, {"index", operand.index}, {"weight", operand.weight}};
    if (operand.stride != 0) json["stride"] = operand.stride;
    if (operand.kind == TUTTI_OPERAND_LINK) json.update({{"wire", kWireNames.at(operand.wire)}, {"tag", operand.tag}});
    list.push_back(json);
  }
  return list;
}

/// Short enough for a box; the arrows show the links.
std::string operands_label(Operands operands, const char* separator) {
  constexpr std::array kKinds{"in", "out", "tmp"};
  std::vector<std::string> words;
  std::vector<int> peers;
  for (const tutti_operand_t& operand : operands) {
    if (operand.kind == TUTTI_OPERAND_LINK) {
      peers.push_back(operand.index);
    } else {
      words.push_back(fmt::format("{}{}", kKinds.at(operand.kind), operand.index));
    }
  }
  if (peers.size() == 1) words.push_back(fmt::format("r{}", peers.front()));
  if (peers.size() > 1) words.push_back(fmt::format("{} ranks", peers.size()));
  return join(words, separator);
}

class PlanDrawing {
 public:
  explicit PlanDrawing(const std::vector<Plan>& plans) {
    for (std::size_t rank = 0; rank < plans.size(); ++rank) add_rank(plans[rank].get(), static_cast<int>(rank));
    rank_columns_.push_back(columns_);
    for (const auto& [link, ends] : links_) {
      for (std::size_t i = 0; i < std::min(ends.senders.size(), ends.receivers.size()); ++i) {
        arrows_.push_back({ends.senders[i], ends.receivers[i], std::get<2>(link)});
      }
    }
    settle_rows();
  }

  [[nodiscard]] std::string svg(const std::string& title) const {
    int rows = 1;
    for (const Box& box : boxes_) rows = std::max(rows, box.row + 1);
    const int height = kPlanTop + rows * kRowHeight;
    std::string text = fmt::format(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' font-size='11'>\n"
        "<rect width='100%' height='100%' fill='white'/>\n<text x='8' y='20' font-size='15'>{}</text>\n",
        std::max(columns_ * kColumnWidth, 640), height, escape_xml(title));
    for (std::size_t wire = 0; wire < kWireNames.size(); ++wire) {
      text += fmt::format("<text x='{}' y='38' fill='{}'>&#8212; {}</text>\n", 8 + 80 * wire, kWireColours[wire],
                          kWireNames[wire]);
    }
    for (std::size_t rank = 0; rank + 1 < rank_columns_.size(); ++rank) {
      const int left = rank_columns_[rank] * kColumnWidth;
      text += fmt::format(
          "<rect x='{}' y='48' width='{}' height='{}' fill='#f2f2f2'/><text x='{}' y='66' font-size='13'>rank "
          "{}</text>\n",
          left + 2, rank_columns_[rank + 1] * kColumnWidth - left - 4, height - 52, left + 8, rank);
    }
    for (const Arrow& arrow : arrows_) text += arrow_svg(arrow);
    for (const Box& box : boxes_) text += box_svg(box);
    return text + "</svg>\n";
  }

 private:
  struct Box {
    const tutti_step_t* step;
    int column;
    int row;

    [[nodiscard]] int centre() const { return column * kColumnWidth + kColumnWidth / 2; }
    [[nodiscard]] int top() const { return kPlanTop + row * kRowHeight; }
  };
  struct Arrow {
    std::size_t from;
    std::size_t to;
    int wire;
  };
  struct Ends {
    std::vector<std::size_t> senders;
    std::vector<std::size_t> receivers;
  };

  void add_rank(const tutti_plan_t* plan, int rank) {
    rank_columns_.push_back(columns_);
    const std::uint32_t channels = tutti_plan_channel_count(plan);
    for (std::uint32_t channel = 0; channel < channels; ++channel, ++columns_) {
      for (int index = 0; const tutti_step_t* step = tutti_plan_step(plan, channel, index); ++index) {
        for (const tutti_operand_t& from : sources_of(*step)) {
          if (from.kind == TUTTI_OPERAND_LINK)
            links_[{from.index, rank, from.wire, from.tag}].receivers.push_back(boxes_.size());
        }
        for (const tutti_operand_t& to : destinations_of(*step)) {
          if (to.kind == TUTTI_OPERAND_LINK) links_[{rank, to.index, to.wire, to.tag}].senders.push_back(boxes_.size());
        }
        boxes_.push_back({step, columns_, index});
      }
    }
    if (channels == 0) ++columns_;
  }

  /// Puts each step below those that it waits for. The passes are bounded, since a faulty plan may hold a cycle.
  void settle_rows() {
    bool moved = true;
    const auto put_below = [&](std::size_t upper, std::size_t lower) {
      if (boxes_[lower].row > boxes_[upper].row) return;
      boxes_[lower].row = boxes_[upper].row + 1;
      moved = true;
    };
    for (std::size_t pass = 0; moved && pass < boxes_.size(); ++pass) {
      moved = false;
      for (const Arrow& arrow : arrows_) put_below(arrow.from, arrow.to);
      for (std::size_t i = 1; i < boxes_.size(); ++i) {
        if (boxes_[i].column == boxes_[i - 1].column) put_below(i - 1, i);
      }
    }
  }

  [[nodiscard]] std::string arrow_svg(const Arrow& arrow) const {
    const Box& from = boxes_[arrow.from];
    const Box& to = boxes_[arrow.to];
    return fmt::format(
        "<path d='M{0} {1}L{2} {3}' stroke='{4}' opacity='0.7'/><circle cx='{2}' cy='{3}' r='3' fill='{4}'/>\n",
        from.centre(), from.top() + kBoxHeight, to.centre(), to.top() - 2, kWireColours.at(arrow.wire));
  }

  [[nodiscard]] static std::string box_svg(const Box& box) {
    return fmt::format(
        "<g text-anchor='middle'><title>{}</title><rect x='{}' y='{}' width='{}' height='{}' rx='4' fill='white' "
        "stroke='#555'/>"
        "<text x='{}' y='{}'>{} &#8594; {}</text><text x='{}' y='{}' fill='#666'>part {}</text></g>\n",
        escape_xml(step_text(*box.step)), box.centre() - kBoxWidth / 2, box.top(), kBoxWidth, kBoxHeight, box.centre(),
        box.top() + 13, operands_label(sources_of(*box.step), "+"), operands_label(destinations_of(*box.step), ","),
        box.centre(), box.top() + 25, box.step->part);
  }

  std::vector<Box> boxes_;
  std::vector<Arrow> arrows_;
  std::map<std::tuple<int, int, int, int>, Ends> links_;  ///< By sender, receiver, wire and tag.
  std::vector<int> rank_columns_;
  int columns_ = 0;
};

}  // namespace

bool has_wrong_plan(const tutti_candidate_t& candidate) {
  return candidate.declined != nullptr &&
         std::string_view{candidate.declined}.starts_with("its plan fails verification");
}

std::string plan_text(const tutti_plan_t* plan) {
  std::string text;
  for (std::uint32_t channel = 0; channel < tutti_plan_channel_count(plan); ++channel) {
    text += fmt::format("  channel {}\n", channel);
    for (std::uint32_t index = 0; const tutti_step_t* step = tutti_plan_step(plan, channel, index); ++index) {
      text += fmt::format("    step {}, {}\n", index, step_text(*step));
    }
  }
  return text;
}

Json plan_json(const tutti_plan_t* plan) {
  Json channels = Json::array();
  for (std::uint32_t channel = 0; channel < tutti_plan_channel_count(plan); ++channel) {
    Json steps = Json::array();
    for (std::uint32_t index = 0; const tutti_step_t* step = tutti_plan_step(plan, channel, index); ++index) {
      steps.push_back({{"part", step->part},
                       {"run", step->run},
                       {"width", step->width},
                       {"sources", operands_json(sources_of(*step))},
                       {"destinations", operands_json(destinations_of(*step))}});
    }
    channels.push_back(steps);
  }
  const tutti_shape_t& shape = *tutti_plan_shape(plan);
  return {{"parts", shape.parts}, {"longest_run", shape.longest_run}, {"channels", channels}};
}

std::string plan_svg(const std::vector<Plan>& plans, const std::string& title) { return PlanDrawing{plans}.svg(title); }

}  // namespace tutti::tools
