/** @file
 *  What host code hands to a kernel that uses <tutti/device.cuh>. A module gets these from its #tutti_services; a
 *  program gets them from the functions below, for kernels of its own. None of these structs ever grows.
 *
 *  They exist for communicators whose ranks are all GPUs of one island, and each launch their own kernels. On any
 *  other, the functions return #TUTTI_ERROR_UNSUPPORTED. What they give is for kernel ABI 2 in every release.
 *  @since 0.2 */
#ifndef TUTTI_DEVICE_H
#define TUTTI_DEVICE_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Limits of a mailbox. */
enum tutti_mailbox_limit {
  TUTTI_MAX_MAILBOX_LANES = 1024,   /**< Lanes. */
  TUTTI_MAX_MAILBOX_PACKETS = 32768 /**< Packets in a round, from one rank to another in one lane. */
};

/** Memory of which every rank has a part, and reaches all parts. It starts zeroed, and lives as long as the
 *  communicator and its graphs. Without peer access it is pinned host memory, and the log says so. */
typedef struct tutti_symmetric {
  void* base;      /**< Rank r's part is at `base + r * stride`, for this rank's GPU. */
  uint64_t stride; /**< In bytes; a multiple of 4,096. */
  void*
      multicast;  /**< Stands for every part in <tutti/multicast.cuh>. NULL unless tutti_services::multicast gave it. */
  uint64_t bytes; /**< Of a part, as asked for. */
} tutti_symmetric_t;

/** Symmetric memory for packets and barriers, with the counters that let graphs replay. It takes
 *  `32 * packets * lanes * ranks` bytes a rank. */
typedef struct tutti_mailbox {
  void* base;   /**< The library's. */
  void* states; /**< The library's. */
  /** Independent parts. A lane is used by one block at a time, and meets the same lane of its peers. */
  uint32_t lanes;
  uint32_t packets;   /**< The most in a round: what was asked for, rounded up to a power of two of at least 8. */
  uint32_t stride;    /**< The library's. */
  uint32_t ring_bits; /**< The library's. */
} tutti_mailbox_t;

/** A rank's buffer, as peers reach it. Only its owner knows where it is, so kernels tell each other. */
typedef struct tutti_peer_buffer {
  void* base;      /**< Of a window or symmetric memory, where rank r's part is at `base + r * stride`; or NULL. */
  uint64_t stride; /**< In bytes. */
  uint64_t offset; /**< Of the buffer, in this rank's part or from each of `addresses`. */
  /** For a registered buffer, in GPU memory: where each rank has mapped it, or zeros once it is deregistered. Else
   * NULL.
   */
  const uint64_t* addresses;
  uint64_t part_bytes; /**< Of a window: the length of its shortest part. */
} tutti_peer_buffer_t;

/** A call, as its kernel knows it: who runs it, how peers recognise it, and where it reports. */
typedef struct tutti_device_call {
  void* watch;        /**< The library's. */
  void* counter;      /**< The library's. */
  uint64_t id;        /**< Names the call in this rank's log. */
  uint64_t bytes;     /**< What a report says that the call waits for. */
  uint32_t signature; /**< Equal on ranks that made the same call. */
  uint32_t calls;     /**< 1. A kernel that runs several calls of a batch gets the first's, with their number here. */
  int32_t rank;       /**< This rank. */
  int32_t rank_count; /**< Ranks in all. */
  uint64_t flags;     /**< The library's. */
} tutti_device_call_t;

/** Gives the symmetric memory with this `key` and size, and makes it if no rank has asked for it yet. That waits for
 * the other ranks' libraries, but not for their callers, and is allowed during a capture. Any error but a refused
 * argument or #TUTTI_ERROR_UNSUPPORTED fails `comm`. */
TUTTI_API tutti_status_t tutti_comm_symmetric(tutti_comm_t* comm, uint32_t key, size_t bytes,
                                              tutti_symmetric_t* memory);

/** Likewise for the mailbox with this `key` and these sizes. The kernels of one rank that use it must not overlap. */
TUTTI_API tutti_status_t tutti_comm_mailbox(tutti_comm_t* comm, uint32_t key, uint32_t lanes, uint32_t packets,
                                            tutti_mailbox_t* mailbox);

/** Describes a program's own kernel, for any number of launches. Kernels that meet must have the same `name`: 1 to 63
 *  lower-case letters, digits and underscores, which errors quote. Their waits end on a failure or after the timeout,
 *  which tutti_comm_status() then reports. They have no place in the order of `comm`'s calls, and tutti_comm_flush()
 *  does not wait for them: they must have ended before `comm` is destroyed, which tutti_comm_abort() brings about. */
TUTTI_API tutti_status_t tutti_comm_device_call(tutti_comm_t* comm, const char* name, tutti_device_call_t* call);

#ifdef __cplusplus
}
#endif
#endif
