/// @file
/// The links of a ring, arranged so that it cannot deadlock.
#pragma once

#include "plan_writer.hpp"

namespace tutti::algos {

/// The links of one member of a ring, in the order of its steps.
///
/// A step takes its message only when it has room to pass the result on. On a single queue of depth one, every member
/// would fill its outgoing link and then wait for the next. So messages alternate between two tags.
class RingPass {
 public:
  RingPass(tutti_wire wire, int previous, int next) : wire_{wire}, previous_{previous}, next_{next} {}

  /// The destination of the next message that this rank sends.
  [[nodiscard]] tutti_operand_t send() { return Route{wire_, sent_++ % 2}.to(next_); }
  /// The source of the next one that it receives; `weight` is as in Route::from().
  [[nodiscard]] tutti_operand_t receive(int weight = 0) {
    return Route{wire_, received_++ % 2}.from(previous_, weight);
  }

 private:
  tutti_wire wire_;
  int previous_;
  int next_;
  int sent_ = 0;
  int received_ = 0;
};

}  // namespace tutti::algos
