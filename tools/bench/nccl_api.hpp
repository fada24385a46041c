#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "bench/team.hpp"

namespace tutti::tools {

struct NcclId {
  std::array<char, 128> bytes;
};

/// NCCL's documented interface, with handles as `void*` and enums as `int`.
struct NcclFunctions {
  int (*get_version)(int*);
  const char* (*get_error_string)(int);
  const char* (*get_last_error)(void*);
  int (*get_unique_id)(NcclId*);
  int (*comm_init_rank)(void**, int, NcclId, int);
  int (*comm_destroy)(void*);
  int (*comm_abort)(void*);
  int (*comm_get_async_error)(void*, int*);
  int (*group_start)();
  int (*group_end)();
  int (*all_reduce)(const void*, void*, std::size_t, int, int, void*, void*);
  int (*reduce)(const void*, void*, std::size_t, int, int, int, void*, void*);
  int (*reduce_scatter)(const void*, void*, std::size_t, int, int, void*, void*);
  int (*all_gather)(const void*, void*, std::size_t, int, void*, void*);
  int (*broadcast)(const void*, void*, std::size_t, int, int, void*, void*);
  int (*send)(const void*, std::size_t, int, int, void*, void*);
  int (*recv)(void*, std::size_t, int, int, void*, void*);
  // Older releases lack these.
  int (*all_to_all)(const void*, void*, std::size_t, int, void*, void*);
  int (*gather)(const void*, void*, std::size_t, int, int, void*, void*);
  int (*scatter)(const void*, void*, std::size_t, int, int, void*, void*);
  int (*mem_alloc)(void**, std::size_t);
  int (*mem_free)(void*);
  int (*window_register)(void*, void*, std::size_t, void**, int);
  int (*window_deregister)(void*, void*);
  int (*comm_register)(void*, void*, std::size_t, void**);
  int (*comm_deregister)(void*, void*);
  int (*create_pre_mul_sum)(int*, void*, int, int, void*);
  int (*destroy_op)(int, void*);
};

/// Filled by load_nccl().
inline NcclFunctions nccl{};

inline constexpr int kNcclBytes = 1;
inline constexpr int kNcclSymmetricWindow = 1;
inline constexpr int kNcclScalarOnHost = 1;
inline constexpr int kNcclLacks = -1;
// By Tutti's values.
inline constexpr std::array kNcclTypes{0, 1, kNcclLacks, kNcclLacks, 2, 3, 4, 5, 6, 9, 7, 8, 10, 11};
inline constexpr std::array kNcclOps{0, 1, 3, 2, 4, kNcclLacks, kNcclLacks, kNcclLacks};

/// Loads a libnccl, once in a process, and returns its version. It must come before all that uses NCCL.
std::string load_nccl(const std::string& path);

[[nodiscard]] std::string nccl_error(int result);
void check_nccl(int result, const char* action);
/// Collective.
[[nodiscard]] void* create_nccl_comm(Team& team);

}  // namespace tutti::tools
