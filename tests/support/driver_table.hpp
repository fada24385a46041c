#pragma once

#include "device/driver.hpp"

struct CUgraphExec_st;

namespace tutti::device {

using GraphExec = CUgraphExec_st*;

// Functions that programs call, and the library does not.
// clang-format off
#define TEST_DRIVER_FUNCTIONS(X) \
  X(driver_get_version, cuDriverGetVersion, (int*))                                                                 \
  X(mem_alloc_managed, cuMemAllocManaged, (Address*, std::size_t, unsigned))                                        \
  X(memset_async, cuMemsetD8Async, (Address, unsigned char, std::size_t, Stream))                                   \
  X(stream_query, cuStreamQuery, (Stream))                                                                          \
  X(stream_begin_capture, cuStreamBeginCapture_v2, (Stream, int))                                                   \
  X(stream_end_capture, cuStreamEndCapture, (Stream, Graph*))                                                       \
  X(graph_instantiate, cuGraphInstantiateWithFlags, (GraphExec*, Graph, std::uint64_t))                             \
  X(graph_launch, cuGraphLaunch, (GraphExec, Stream))                                                               \
  X(graph_exec_destroy, cuGraphExecDestroy, (GraphExec))                                                            \
  X(graph_destroy, cuGraphDestroy, (Graph))
// clang-format on

struct TestDriver : Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a parameter list.
#define TEST_DRIVER_MEMBER(member, symbol, parameters) Result(*member) parameters = nullptr;
  TEST_DRIVER_FUNCTIONS(TEST_DRIVER_MEMBER)
#undef TEST_DRIVER_MEMBER
};

}  // namespace tutti::device
