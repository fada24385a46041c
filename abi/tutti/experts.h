/** @file
 *  Expert dispatch and combine: the two collectives of the bundled module `experts`, for tutti_call_with().
 *
 *  Both take the parameters `experts` (in all; a multiple of the ranks), `top_k`, `width` (elements in a token) and
 *  `max_tokens` (the most that any rank has). Rank r holds the `experts / ranks` experts from `r * experts / ranks` on.
 *  Below, T is this rank's number of tokens, C the rows that its buffers hold, and brackets mark optional buffers.
 *
 *  @par experts_dispatch
 *  Makes a *row* for each choice of a local expert. Rows are packed by expert, then by the token's rank, the token and
 *  the choice.
 *  | Buffer | Is | Type | Elements | |
 *  |---|---|---|---|---|
 *  | `tokens` | read | bf16, f16, f32 or f8e4m3 | T * width | |
 *  | `choices` | read | i32 or i64 | T * top_k | Each token's experts; -1 is a dropped choice |
 *  | [`weights`] | read | f32 | T * top_k | One for each choice |
 *  | [`scales`] | read | f32 | T * width / 128 | With fp8 tokens |
 *  | `rows` | written | as `tokens`, or f8e4m3 for bf16 | C * width | |
 *  | `counts` | written | i32 | experts / ranks | Each local expert's rows |
 *  | `handle` | written | i32 | tutti_experts_handle_count() | For combine; opaque |
 *  | [`row_weights`] | written | f32 | C | With `weights` |
 *  | [`row_scales`] | written | f32 | C * width / 128 | With fp8 rows. An element times its scale is its value |
 *
 *  @par experts_combine
 *  Gives each token the sum of its rows, each times its weight.
 *  | Buffer | Is | Type | Elements | |
 *  |---|---|---|---|---|
 *  | `rows` | read | bf16, f16 or f32 | C * width | In dispatch's order |
 *  | `handle` | read | i32 | tutti_experts_handle_count() | Of one dispatch on all ranks, by the same variant |
 *  | [`row_weights`] | read | f32 | C | Without them, all are 1 |
 *  | [`row_values`] | read | f32 | C | Numbers that return as they are, such as the weights' gradients |
 *  | `sums` | written | as `rows` | T * width | |
 *  | [`values`] | written | f32 | T * top_k | With `row_values`: that of each choice's row, or 0 |
 *
 *  A wrong expert, or a handle that no dispatch or another one wrote, fails the communicator with
 *  #TUTTI_ERROR_INVALID_DATA, and more rows than C with #TUTTI_ERROR_CAPACITY. A handle that was changed in part may go
 *  unnoticed, but overruns nothing. docs/experts.md has the arithmetic.
 *  @since 0.2 */
#ifndef TUTTI_EXPERTS_H
#define TUTTI_EXPERTS_H

#include <tutti/tutti.h>

/** Limits of the parameters. A token's bytes must also be a multiple of 16. */
enum tutti_experts_limit {
  TUTTI_MAX_EXPERTS = 2048,           /**< `experts` */
  TUTTI_MAX_TOP_K = 32,               /**< `top_k` */
  TUTTI_MAX_EXPERT_WIDTH = 65536,     /**< `width` */
  TUTTI_MAX_EXPERT_CHOICES = 1 << 30, /**< `ranks * max_tokens * top_k` */
  TUTTI_EXPERT_SCALE_WIDTH = 128      /**< Elements that share an fp8 scale. With fp8, `width` is a multiple of it. */
};

/** The elements that `handle` needs. Programs compile this in, so no release needs more. */
static inline uint64_t tutti_experts_handle_count(uint64_t ranks, uint64_t max_tokens, uint64_t top_k) {
  return 64 + (16 * ranks) + ((ranks + 2) * max_tokens * top_k);
}

#endif
