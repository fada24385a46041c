#include "tests/experts/pass.hpp"

#include <fmt/core.h>
#include <tutti/experts.h>

#include <cmath>
#include <functional>

namespace tutti::test {
namespace {

constexpr bool kInput = true;
constexpr bool kOutput = false;
constexpr std::size_t kGroup = TUTTI_EXPERT_SCALE_WIDTH;

Bytes join_rows(const std::vector<Origin>& origins, const std::function<Bytes(Origin)>& row_of) {
  Bytes all;
  for (const Origin& origin : origins) {
    const Bytes row = row_of(origin);
    all.insert(all.end(), row.begin(), row.end());
  }
  return all;
}

Bytes join_numbers(const std::vector<Origin>& origins, tutti_dtype_t type,
                   const std::function<double(Origin)>& number_of) {
  Bytes all;
  for (const Origin& origin : origins) append_element(all, type, number_of(origin));
  return all;
}

bool is_untouched(std::span<const std::byte> bytes) {
  return std::ranges::count(bytes, Arena::kUntouched) == std::ssize(bytes);
}

}  // namespace

tutti_status_t NamedCall::start(tutti_comm_t* comm, tutti_options_t options, tutti_request_t** request) const {
  std::vector<tutti_named_buffer_t> named;
  for (const auto& [name, buffer] : buffers) named.emplace_back(buffer).name = name.c_str();
  std::vector<tutti_param_t> pairs;
  pairs.reserve(params.size());
  for (const auto& [key, value] : params) pairs.push_back({key.c_str(), value.c_str()});
  options.params = pairs.data();
  options.param_count = pairs.size();
  options.algorithm = algorithm.empty() ? nullptr : algorithm.c_str();
  options.max_blocks = max_blocks;
  return tutti_call_with(comm, collective.c_str(), named.data(), named.size(), &options, request);
}

Pass::Pass(const Layer& layer, const Rank& rank, std::deque<Arena>& arenas)
    : layer_{layer},
      rank_{rank},
      arenas_{&arenas},
      random_{(layer.seed << 6U) + rank.index},
      routing_{layer, rank.size},
      choices_{routing_.choices(rank.index)},
      rows_{routing_.rows(rank.index)},
      capacity_{layer.fits_any ? static_cast<std::size_t>(rank.size) * layer.max_tokens * layer.top_k
                               : rows_.size() + layer.spare_rows} {
  for (std::size_t i = 0; i < choices_.size(); i += layer.top_k) tokens_.push_back(choices_[i]);
  dispatch = {.params = {{"experts", std::to_string(rank.size * layer.local_experts)},
                         {"top_k", std::to_string(layer.top_k)},
                         {"width", std::to_string(layer.width)},
                         {"max_tokens", std::to_string(layer.max_tokens)}},
              .algorithm = layer.algorithm,
              .max_blocks = layer.max_blocks};
  expect(tutti_experts_handle_count(8, 128, 4) == 5312, "the size of a handle that programs have compiled in");
  const std::size_t handle_count = tutti_experts_handle_count(rank.size, layer.max_tokens, layer.top_k);
  dispatch.buffers["handle"] = add("handle", TUTTI_I32, handle_count, {}, kOutput);
  fields_.at("handle").is_exact = false;
  combine = dispatch;
  add_dispatch();
  add_combine();
}

tutti_named_buffer_t Pass::add(const std::string& name, tutti_dtype_t type, std::size_t count, Bytes wanted,
                               bool is_input) {
  wanted.resize(count * bytes_of(type), Arena::kUntouched);
  Arena& arena = (*arenas_)[random_.below(arenas_->size())];
  const std::size_t shift = layer_.misaligned ? random_.below(16U) * (random_.one_in(2) ? 1 : bytes_of(type)) : 0;
  const std::size_t offset = arena.place(is_input ? wanted : Bytes(wanted.size(), Arena::kUntouched), shift);
  fields_[name] = {&arena, offset, std::move(wanted)};
  const bool is_null = count == 0 && random_.one_in(2);
  return {nullptr, is_null ? nullptr : arena.address(offset), count, type, is_input ? +TUTTI_READ_ONLY : 0U};
}

void Pass::add_dispatch() {
  dispatch.collective = "experts_dispatch";
  const auto give = [&](const char* name, tutti_dtype_t type, std::size_t count, Bytes wanted, bool is_input) {
    dispatch.buffers[name] = add(name, type, count, std::move(wanted), is_input);
  };
  const std::size_t width = layer_.width;
  const auto token = [&](Origin origin) { return routing_.token(origin); };
  const auto expert = [&](Origin origin) { return routing_.expert(origin); };
  give("tokens", layer_.token_type, tokens_.size() * width, join_rows(tokens_, token), kInput);
  give("choices", layer_.choice_type, choices_.size(), join_numbers(choices_, layer_.choice_type, expert), kInput);
  give("rows", layer_.row_type(), capacity_ * width, join_rows(rows_, token), kOutput);

  std::vector<int> counts(layer_.local_experts);
  for (const Origin& origin : rows_) ++counts[routing_.expert(origin) % layer_.local_experts];
  const auto count_bytes = std::as_bytes(std::span{counts});
  give("counts", TUTTI_I32, counts.size(), {count_bytes.begin(), count_bytes.end()}, kOutput);

  if (layer_.sends_weights) {
    const auto weight = [&](Origin origin) { return routing_.weight(origin); };
    give("weights", TUTTI_F32, choices_.size(), join_numbers(choices_, TUTTI_F32, weight), kInput);
    give("row_weights", TUTTI_F32, capacity_, join_numbers(rows_, TUTTI_F32, weight), kOutput);
  }
  if (layer_.row_type() != TUTTI_F8E4M3) return;
  const auto scales = [&](Origin origin) {
    Bytes row;
    for (const float scale : routing_.scales(origin)) append_element(row, TUTTI_F32, scale);
    return row;
  };
  give("row_scales", TUTTI_F32, capacity_ * width / kGroup, join_rows(rows_, scales), kOutput);
  if (layer_.quantises) {
    fields_.at("rows").is_exact = fields_.at("row_scales").is_exact = false;
  } else {
    give("scales", TUTTI_F32, tokens_.size() * width / kGroup, join_rows(tokens_, scales), kInput);
  }
}

void Pass::add_combine() {
  combine.collective = "experts_combine";
  const std::size_t width = layer_.width;
  const auto result = [&](Origin origin) { return routing_.result(origin); };
  const auto sum = [&](Origin origin) { return routing_.sum(origin.rank, origin.token); };
  const auto weight = [&](Origin origin) { return routing_.weight(origin); };
  const auto value = [&](Origin origin) { return routing_.expert(origin) < 0 ? 0 : routing_.value(origin); };
  auto& buffers = combine.buffers;
  buffers["handle"].flags = TUTTI_READ_ONLY;
  buffers["rows"] = add("results", layer_.sum_type, capacity_ * width, join_rows(rows_, result), kInput);
  buffers["sums"] = add("sums", layer_.sum_type, tokens_.size() * width, join_rows(tokens_, sum), kOutput);
  if (layer_.weighs_rows) {
    buffers["row_weights"] =
        add("result_weights", TUTTI_F32, capacity_, join_numbers(rows_, TUTTI_F32, weight), kInput);
  }
  if (layer_.returns_values) {
    buffers["row_values"] = add("row_values", TUTTI_F32, capacity_, join_numbers(rows_, TUTTI_F32, value), kInput);
    buffers["values"] = add("values", TUTTI_F32, choices_.size(), join_numbers(choices_, TUTTI_F32, value), kOutput);
  }
}

std::span<std::byte> Pass::image(const std::string& name) const {
  const Field& field = fields_.at(name);
  return {field.arena->image(field.offset), field.wanted.size()};
}

Bytes Pass::bytes(const std::string& name) const {
  const std::span<std::byte> found = image(name);
  return {found.begin(), found.end()};
}

void Pass::verify_guards(Where where) const {
  for (const auto& [name, field] : fields_) {
    const std::byte* const start = field.arena->image(field.offset);
    expect(is_untouched({start - Arena::kGuardBytes, start}) &&
               is_untouched({start + field.wanted.size(), Arena::kGuardBytes}),
           "untouched guards around " + name, where);
  }
}

void Pass::verify(Where where) const {
  set_activity(layer_.describe());
  verify_guards(where);
  for (const auto& [name, field] : fields_) {
    const std::span<std::byte> found = image(name);
    if (!field.is_exact || found.empty() || std::memcmp(found.data(), field.wanted.data(), found.size()) == 0) continue;
    const auto [got, wanted] = std::ranges::mismatch(found, field.wanted);
    fail(fmt::format("byte {} of {} in `{}` is {:02x}, not {:02x}; {} tokens, {} rows", got - found.begin(),
                     found.size(), name, static_cast<int>(*got), static_cast<int>(*wanted), tokens_.size(),
                     rows_.size()),
         where);
  }
  if (layer_.quantises) verify_quantised(where);
}

void Pass::verify_quantised(Where where) const {
  const std::size_t width = layer_.width;
  expect(is_untouched(image("rows").subspan(rows_.size() * width)) &&
             is_untouched(image("row_scales").subspan(rows_.size() * width / kGroup * sizeof(float))),
         "untouched rows and scales past the counts", where);
  const std::vector<double> found = decode_all(bytes("rows"), TUTTI_F8E4M3);
  const std::vector<double> scales = decode_all(bytes("row_scales"), TUTTI_F32);
  const auto token = [&](Origin origin) { return routing_.token(origin); };
  const std::vector<double> wanted = decode_all(join_rows(rows_, token), TUTTI_BF16);
  for (std::size_t first = 0; first < wanted.size(); first += kGroup) {
    double largest = 0;
    for (std::size_t i = first; i < first + kGroup; ++i) largest = std::max(largest, std::abs(wanted[i]));
    const double scale = scales[first / kGroup];
    if (largest > 0 && !(std::abs((scale * 448 / largest) - 1) < 1e-6))
      fail(fmt::format("scale {} is {}, for values up to {}", first / kGroup, scale, largest), where);
    for (std::size_t i = first; i < first + kGroup; ++i) {
      // Half a step of e4m3, in its normal range and below.
      const double error = 1.001 * std::max(std::abs(wanted[i]) * 0x1p-4, largest / 448 * 0x1p-10);
      if (!(std::abs((found[i] * scale) - wanted[i]) <= error))
        fail(fmt::format("fp8 element {} is {} x {}, not {}", i, found[i], scale, wanted[i]), where);
    }
  }
}

}  // namespace tutti::test
