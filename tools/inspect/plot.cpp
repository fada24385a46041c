#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "commands.hpp"
#include "common/json.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"
#include "inspect/printable.hpp"

namespace tutti::tools {
namespace {

constexpr int kPanelWidth = 480;
constexpr int kPanelHeight = 330;
constexpr double kLeft = 62;
constexpr double kRight = kPanelWidth - 22;
constexpr double kTop = 46;
constexpr double kBottom = kPanelHeight - 44;
constexpr std::array kCurveColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

struct Curve {
  std::string name;
  std::map<double, double> points;  ///< log2 of bytes, to log10 of microseconds.
};

struct Panel {
  std::string name;
  std::string machine;
  std::vector<Curve> curves;

  void add(const std::string& curve_name, double bytes, double microseconds) {
    if (microseconds <= 0) return;
    auto curve = std::find_if(curves.begin(), curves.end(), [&](auto& each) { return each.name == curve_name; });
    if (curve == curves.end()) curve = curves.insert(curve, {curve_name, {}});
    curve->points.try_emplace(std::log2(bytes), std::log10(microseconds));
  }
};

void add_results(std::vector<Panel>& panels, const Json& run) {
  const std::string machine = fmt::format("{} ranks as {} on {}", plain_text(run.at("ranks")),
                                          plain_text(run.at("launch")), plain_text(run.at("home")));
  for (const Json& result : run.at("results")) {
    const auto bytes = result.at("bytes").get<double>();
    if (bytes < 1 || bytes > 0x1p60 || result.value("time_us", 0.0) <= 0 || result.contains("matrix")) continue;
    const auto field = [&](const char* key) { return plain_text(result.at(key)); };
    const std::string name = fmt::format("{}, {}, {}, {}{}", field("collective"), field("dtype"), field("buffers"),
                                         field("mode"), result.value("in_place", false) ? ", in place" : "");
    auto panel = std::find_if(panels.begin(), panels.end(),
                              [&](auto& each) { return each.name == name && each.machine == machine; });
    if (panel == panels.end()) panel = panels.insert(panel, {name, machine, {}});
    panel->add(field("requested") == "auto" ? "Tutti" : field("requested"), bytes, result.at("time_us").get<double>());
    if (result.contains("peer")) {
      const Json& baseline = run.at("peer");
      panel->add(fmt::format("{} {}", plain_text(baseline.at("name")), plain_text(baseline.at("version"))), bytes,
                 result.at("peer").value("time_us", 0.0));
    }
    // Below a microsecond, the floor would only stretch the axis.
    if (const double floor = result.value("floor_us", 0.0); floor >= 1) panel->add("floor", bytes, floor);
  }
}

/// Maps whole powers onto a side of the panel.
struct Axis {
  double from;
  double to;
  int low = 1000;
  int high = -1000;

  void cover(double value) {
    low = std::min(low, static_cast<int>(std::floor(value)));
    high = std::max({high, static_cast<int>(std::ceil(value)), low + 1});
  }
  [[nodiscard]] double place(double value) const { return from + (to - from) * (value - low) / (high - low); }
};

std::string grid_svg(const Axis& sizes, const Axis& times) {
  std::string text;
  for (int power = sizes.low; power <= sizes.high; power += (sizes.high - sizes.low + 8) / 9) {
    text += fmt::format(
        "<path d='M{0:.1f} {1}V{2}' stroke='#ddd'/><text x='{0:.1f}' y='{3}' text-anchor='middle'>{4}</text>\n",
        sizes.place(power), kTop, kBottom, kBottom + 15, format_size(std::uint64_t{1} << power));
  }
  for (int power = times.low; power <= times.high; ++power) {
    text += fmt::format(
        "<path d='M{0} {1:.1f}H{2}' stroke='#ddd'/><text x='{3}' y='{1:.1f}' dy='4' text-anchor='end'>{4:g}</text>\n",
        kLeft, times.place(power), kRight, kLeft - 5, std::pow(10.0, power));
  }
  return text + fmt::format(
                    "<text x='{}' y='{}' text-anchor='middle'>bytes in each rank's buffer</text>\n"
                    "<text transform='translate(13 {}) rotate(-90)' text-anchor='middle'>microseconds a call</text>\n",
                    (kLeft + kRight) / 2, kBottom + 32, (kTop + kBottom) / 2);
}

std::string panel_svg(const Panel& panel) {
  Axis sizes{kLeft, kRight};
  Axis times{kBottom, kTop};
  for (const Curve& curve : panel.curves) {
    for (const auto& [size, time] : curve.points) {
      sizes.cover(size);
      times.cover(time);
    }
  }
  std::string text =
      fmt::format("<text x='{0}' y='20' font-size='14'>{1}</text><text x='{0}' y='36' fill='#555'>{2}</text>\n", kLeft,
                  escape_xml(printable(panel.name)), escape_xml(printable(panel.machine))) +
      grid_svg(sizes, times);
  for (std::size_t i = 0; i < panel.curves.size(); ++i) {
    const Curve& curve = panel.curves[i];
    const bool floor = curve.name == "floor";
    const char* colour = floor ? "#777" : kCurveColours[i % kCurveColours.size()];
    std::string points;
    for (const auto& [size, time] : curve.points) {
      points += fmt::format("{:.1f},{:.1f} ", sizes.place(size), times.place(time));
      if (!floor)
        text += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2.5' fill='{}'/>", sizes.place(size), times.place(time),
                            colour);
    }
    text += fmt::format(
        "<polyline points='{0}' fill='none' stroke='{1}' stroke-width='2'{2}/>\n"
        "<text x='{3}' y='{4}' fill='{1}' font-weight='bold'>{5}</text>\n",
        points, colour, floor ? " stroke-dasharray='5 4'" : "", kLeft + 8, kTop + 16 + 14 * static_cast<double>(i),
        escape_xml(printable(curve.name)));
  }
  return text;
}

}  // namespace

int plot_command(const PlotOptions& options) {
  std::vector<Panel> panels;
  for (const std::string& path : options.inputs) {
    try {
      add_results(panels, Json::parse(read_file(path, std::size_t{64} << 20)));
    } catch (const Json::exception& error) {
      throw Problem{"{} is not from tutti bench --json: {}", printable(path), printable(error.what())};
    }
  }
  if (panels.empty()) throw Problem{"the results hold no timed size to plot"};
  const std::size_t columns = std::min<std::size_t>(2, panels.size());
  std::string text = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' font-size='11'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n",
      columns * kPanelWidth, (panels.size() + columns - 1) / columns * kPanelHeight);
  for (std::size_t i = 0; i < panels.size(); ++i) {
    text += fmt::format("<g transform='translate({} {})'>\n{}</g>\n", i % columns * kPanelWidth,
                        i / columns * kPanelHeight, panel_svg(panels[i]));
  }
  write_file(options.output, text + "</svg>\n");
  return 0;
}

}  // namespace tutti::tools
