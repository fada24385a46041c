#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "tests/support/checker.hpp"

using namespace tutti::test;

namespace {

constexpr std::array kFloatTypes{TUTTI_F16, TUTTI_BF16, TUTTI_F32, TUTTI_F64, TUTTI_F8E4M3, TUTTI_F8E5M2};

Bytes all_reduce_bytes(Checker& checker, const Comm& comm, const Call& call, const Bytes& input) {
  set_activity(describe(call));
  tutti_options_t options = checker.options();
  options.flags = call.flags;
  options.algorithm = call.algorithm.empty() ? nullptr : call.algorithm.c_str();
  checker.send().store(input);
  expect_ok(tutti_all_reduce(comm, checker.send().data(), checker.recv().data(), input.size() / bytes_of(call.dtype),
                             call.dtype, call.op, &options, nullptr));
  return checker.recv().load<std::byte>(input.size());
}

/// Every element of this rank's input is `own`; every variant must give `wanted` in every element.
void check_constant(Checker& checker, const Comm& comm, Call call, double own, double wanted,
                    Where where = Where::current()) {
  call.count = 67;
  const std::size_t width = bytes_of(call.dtype);
  const Element element = encode(call.dtype, own);
  Bytes input(call.count * width);
  for (std::size_t i = 0; i < call.count; ++i) std::memcpy(&input[i * width], &element, width);
  for (const std::string& variant : checker.variants(call)) {
    call.algorithm = variant;
    const Bytes output = all_reduce_bytes(checker, comm, call, input);
    for (std::size_t i = 0; i < call.count; ++i) {
      Element bits = 0;
      std::memcpy(&bits, &output[i * width], width);
      const double got = decode(call.dtype, bits);
      if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
        fail(fmt::format("element {} is {}, not {}", i, got, wanted), where);
      }
    }
  }
}

Bytes inexact_floats(std::uint64_t seed, std::size_t count) {
  Random random{seed};
  Bytes bytes(4 * count);
  for (std::size_t i = 0; i < count; ++i) {
    const Element element = encode(TUTTI_F32, std::ldexp(static_cast<double>(random.bits()), -60 - random.below(12)));
    std::memcpy(&bytes[4 * i], &element, 4);
  }
  return bytes;
}

std::int64_t digest_of(const Bytes& bytes) {
  return static_cast<std::int64_t>(
      std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace

TEST_SUITE_BEGIN("arithmetic");

TEST_CASE("the reference knows the published encodings") {
  CHECK(encode(TUTTI_F16, 1) == 0x3C00);
  CHECK(encode(TUTTI_F16, 65520) == 0x7C00);
  CHECK(encode(TUTTI_F16, 0x1p-24) == 1);
  CHECK(encode(TUTTI_BF16, 257) == 0x4380);
  CHECK(encode(TUTTI_BF16, -259) == 0xC382);
  CHECK(encode(TUTTI_F8E4M3, 1000) == 0x7E);
  CHECK(encode(TUTTI_F8E5M2, 1e6) == 0x7B);
  for (const tutti_dtype_t dtype : {TUTTI_F8E4M3, TUTTI_F8E5M2}) {
    for (Element bits = 0; bits < 256; ++bits) {
      if (!std::isnan(decode(dtype, bits))) CHECK(encode(dtype, decode(dtype, bits)) == bits);
    }
  }
  CHECK(fold(TUTTI_I8, TUTTI_AVG, {0xF9, 0}) == 0xFD);
}

TEST_CASE("min and max give NaN whichever rank holds it") {
  run_ranks({4}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1024};
    for (int holder = 0; holder < rank.size; ++holder) {
      const double own = rank.index == holder ? std::nan("") : rank.index + 1;
      check_constant(checker, comm, {.op = TUTTI_MIN}, own, std::nan(""));
      for (const tutti_dtype_t dtype : kFloatTypes) {
        if (effort() != Effort::kFull && (dtype + holder) % 4 != 0) continue;
        check_constant(checker, comm, {.dtype = dtype, .op = holder % 2 == 0 ? TUTTI_MAX : TUTTI_MIN}, own,
                       std::nan(""));
      }
    }
  });
}

TEST_CASE("an average divides once and does not overflow on the way") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1024};
    const double own = std::array{7, 8, 10}.at(rank.index);
    check_constant(checker, comm, {.dtype = TUTTI_I32, .op = TUTTI_AVG}, own, 8);
    check_constant(checker, comm, {.dtype = TUTTI_I64, .op = TUTTI_AVG}, -own, -8);
    for (const tutti_dtype_t dtype : kFloatTypes) {
      const std::array top_exponents{15, 127, 127, 1023, 8, 15};
      const double large = std::ldexp(1, top_exponents.at(dtype - TUTTI_F16));
      check_constant(checker, comm, {.dtype = dtype, .op = TUTTI_AVG}, large, large);
    }
  });
}

TEST_CASE("sums wrap or saturate or overflow as their type says") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1024};
    check_constant(checker, comm, {.dtype = TUTTI_I8}, 100, -56);
    check_constant(checker, comm, {.dtype = TUTTI_F8E4M3}, 448, 448);
    check_constant(checker, comm, {.dtype = TUTTI_F8E5M2}, -57344, -57344);
    check_constant(checker, comm, {.dtype = TUTTI_F16}, 65504, std::numeric_limits<double>::infinity());
    check_constant(checker, comm, {.dtype = TUTTI_F16}, 0x1p-24, 0x1p-23);
    check_constant(checker, comm, {.dtype = TUTTI_F32}, 0x1p-149, 0x1p-148);
  });
}

TEST_CASE("a reproducible bf16 sum of 256 and seven ones is 264") {
  run_ranks({8}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 20};
    check_constant(checker, comm, {.dtype = TUTTI_BF16, .flags = TUTTI_REPRODUCIBLE}, rank.index == 0 ? 256 : 1, 264);
    for (const tutti_dtype_t dtype : kFloatTypes) {
      checker.check({.count = 9001, .dtype = dtype, .flags = TUTTI_REPRODUCIBLE, .prescale = dtype % 2 == 0});
    }
  });
}

TEST_CASE("reproducible arrays have the same bits whether reduced apart or joined") {
  run_ranks({5}, [](const Rank& rank) {
    const Bytes small = inexact_floats(rank.index, 13);
    const Bytes large = inexact_floats(100 + rank.index, scaled(20011, 300007, 300007));
    Bytes joined = small;
    joined.insert(joined.end(), large.begin(), large.end());
    const Comm comm{rank};
    Checker checker{rank, comm, joined.size()};
    const Call call{.flags = TUTTI_REPRODUCIBLE};
    Bytes apart = all_reduce_bytes(checker, comm, call, small);
    const Bytes rest = all_reduce_bytes(checker, comm, call, large);
    apart.insert(apart.end(), rest.begin(), rest.end());
    expect(digest_of(all_reduce_bytes(checker, comm, call, joined)) == digest_of(apart), "the same bits");
  });
}

TEST_CASE("inexact sums have the same bits on every rank and in every run") {
  run_ranks({5}, [](const Rank& rank) {
    const Bytes input = inexact_floats(rank.index, 10007);
    const Comm comm{rank};
    Checker checker{rank, comm, input.size()};
    Call call{.count = input.size() / 4};
    for (const std::string& variant : checker.variants(call)) {
      call.algorithm = variant;
      const std::int64_t digest = digest_of(all_reduce_bytes(checker, comm, call, input));
      Rank::shared(rank.index) = digest;
      rank.barrier();
      expect(Rank::shared(rank.next()) == digest, "the next rank's bits");
      rank.barrier();
      expect(digest_of(all_reduce_bytes(checker, comm, call, input)) == digest, "the same bits again");
    }
  });
}

TEST_SUITE_END();
