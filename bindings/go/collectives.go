package tutti

// #include <tutti/tutti.h>
import "C"

import "unsafe"

// Blocks says where each rank's block lies in a buffer, in elements. Nil Offsets mean packed in rank order.
type Blocks struct {
	Counts, Offsets []int
}

func (b Blocks) lieIn(name string, buffer span, ranks int) error {
	if len(b.Counts) != ranks || (b.Offsets != nil && len(b.Offsets) != ranks) {
		return invalid("the blocks of %s need an entry for each of %d ranks", name, ranks)
	}
	start := 0
	for rank, count := range b.Counts {
		if b.Offsets != nil {
			start = b.Offsets[rank]
		}
		if start < 0 || count < 0 || count > buffer.length-start {
			return invalid("block %d lies outside the %d elements of %s", rank, buffer.length, name)
		}
		start += count
	}
	return nil
}

// sizes gives C the entries, which it copies before it returns.
func sizes(entries []int) *C.size_t {
	if len(entries) == 0 {
		return nil
	}
	return (*C.size_t)(unsafe.Pointer(&entries[0]))
}

// shaped describes a call. The check of its buffers' lengths may be nil.
func shaped(check func(on target) error, issue func(on target) status, buffers ...span) Call {
	return Call{buffers: buffers, check: check, issue: issue}
}

// onRoot checks a buffer that only the root uses.
func onRoot(root int, check func(on target) error) func(on target) error {
	return func(on target) error {
		if on.rank != root {
			return nil
		}
		return check(on)
	}
}

// AllReduce gives every rank the element-wise reduction of all ranks' send, which may be recv.
func AllReduce[T Element](send, recv Buffer[T], op Op) Call {
	return shaped(func(target) error { return recv.holds("recv", 1, send.length) }, func(on target) status {
		return C.tutti_all_reduce(on.comm, send.data, recv.data, send.count(), dtypeOf(T(0)), C.tutti_op_t(op),
			on.options, on.request)
	}, send.span, recv.span)
}

// Reduce gives root the reduction. Other ranks' recv may be empty.
func Reduce[T Element](send, recv Buffer[T], op Op, root int) Call {
	check := onRoot(root, func(target) error { return recv.holds("recv", 1, send.length) })
	return shaped(check, func(on target) status {
		return C.tutti_reduce(on.comm, send.data, recv.data, send.count(), dtypeOf(T(0)), C.tutti_op_t(op), cInt(root),
			on.options, on.request)
	}, send.span, recv.span)
}

// ReduceScatter gives rank r the reduction of all ranks' block r.
func ReduceScatter[T Element](send, recv Buffer[T], op Op) Call {
	return shaped(func(on target) error { return send.holds("send", on.size, recv.length) }, func(on target) status {
		return C.tutti_reduce_scatter(on.comm, send.data, recv.data, recv.count(), dtypeOf(T(0)), C.tutti_op_t(op),
			on.options, on.request)
	}, send.span, recv.span)
}

// ReduceScatterV is as ReduceScatter, with blocks of different lengths. The counts are equal on all ranks.
func ReduceScatterV[T Element](send Buffer[T], blocks Blocks, recv Buffer[T], op Op) Call {
	return shaped(func(on target) error {
		if err := blocks.lieIn("send", send.span, on.size); err != nil {
			return err
		}
		return recv.holds("recv", 1, blocks.Counts[on.rank])
	}, func(on target) status {
		return C.tutti_reduce_scatter_v(on.comm, send.data, sizes(blocks.Counts), sizes(blocks.Offsets), recv.data,
			dtypeOf(T(0)), C.tutti_op_t(op), on.options, on.request)
	}, send.span, recv.span)
}

// AllGather gives every rank all ranks' send, in rank order.
func AllGather[T Element](send, recv Buffer[T]) Call {
	return shaped(func(on target) error { return recv.holds("recv", on.size, send.length) }, func(on target) status {
		return C.tutti_all_gather(on.comm, send.data, recv.data, send.count(), dtypeOf(T(0)), on.options, on.request)
	}, send.span, recv.span)
}

// AllGatherV is as AllGather, with blocks of different lengths. The counts are equal on all ranks.
func AllGatherV[T Element](send, recv Buffer[T], blocks Blocks) Call {
	return shaped(func(on target) error {
		if err := blocks.lieIn("recv", recv.span, on.size); err != nil {
			return err
		}
		return send.holds("send", 1, blocks.Counts[on.rank])
	}, func(on target) status {
		return C.tutti_all_gather_v(on.comm, send.data, recv.data, sizes(blocks.Counts), sizes(blocks.Offsets),
			dtypeOf(T(0)), on.options, on.request)
	}, send.span, recv.span)
}

// Broadcast gives every rank root's buffer.
func Broadcast[T Element](buffer Buffer[T], root int) Call {
	return shaped(nil, func(on target) status {
		return C.tutti_broadcast(on.comm, buffer.data, buffer.data, buffer.count(), dtypeOf(T(0)), cInt(root),
			on.options, on.request)
	}, buffer.span)
}

// Gather gives root all ranks' send. Other ranks' recv may be empty.
func Gather[T Element](send, recv Buffer[T], root int) Call {
	check := onRoot(root, func(on target) error { return recv.holds("recv", on.size, send.length) })
	return shaped(check, func(on target) status {
		return C.tutti_gather(on.comm, send.data, recv.data, send.count(), dtypeOf(T(0)), cInt(root), on.options,
			on.request)
	}, send.span, recv.span)
}

// Scatter gives rank r block r of root's send. Other ranks' send may be empty.
func Scatter[T Element](send, recv Buffer[T], root int) Call {
	check := onRoot(root, func(on target) error { return send.holds("send", on.size, recv.length) })
	return shaped(check, func(on target) status {
		return C.tutti_scatter(on.comm, send.data, recv.data, recv.count(), dtypeOf(T(0)), cInt(root), on.options,
			on.request)
	}, send.span, recv.span)
}

// AllToAll sends block r to rank r, and receives rank r's into block r.
func AllToAll[T Element](send, recv Buffer[T]) Call {
	return shaped(func(on target) error {
		count := send.length / on.size
		return firstError(send.holds("send", on.size, count), recv.holds("recv", on.size, count))
	}, func(on target) status {
		return C.tutti_all_to_all(on.comm, send.data, recv.data, send.count()/C.size_t(on.size), dtypeOf(T(0)),
			on.options, on.request)
	}, send.span, recv.span)
}

// AllToAllV is as AllToAll, with a length for each peer.
func AllToAllV[T Element](send Buffer[T], sendBlocks Blocks, recv Buffer[T], recvBlocks Blocks) Call {
	return shaped(func(on target) error {
		return firstError(sendBlocks.lieIn("send", send.span, on.size), recvBlocks.lieIn("recv", recv.span, on.size))
	}, func(on target) status {
		return C.tutti_all_to_all_v(on.comm, send.data, sizes(sendBlocks.Counts), sizes(sendBlocks.Offsets), recv.data,
			sizes(recvBlocks.Counts), sizes(recvBlocks.Offsets), dtypeOf(T(0)), on.options, on.request)
	}, send.span, recv.span)
}

// DynamicBlocks holds the tables of AllToAllVDynamic: an entry a rank, in memory that the rank's home can reach.
type DynamicBlocks struct {
	SendCounts, SendOffsets Buffer[uint64] // Read when the call runs. Without SendOffsets, the blocks are packed.
	RecvCounts, RecvOffsets Buffer[uint64] // Written.
}

// AllToAllVDynamic is an all-to-all-v whose receivers need not know the counts. Blocks arrive packed in rank order.
func AllToAllVDynamic[T Element](send, recv Buffer[T], b DynamicBlocks) Call {
	return shaped(func(on target) error {
		if b.SendOffsets.data != nil && b.SendOffsets.length != on.size {
			return b.SendOffsets.holds("SendOffsets", 1, on.size)
		}
		return firstError(b.SendCounts.holds("SendCounts", 1, on.size), b.RecvCounts.holds("RecvCounts", 1, on.size),
			b.RecvOffsets.holds("RecvOffsets", 1, on.size))
	}, func(on target) status {
		return C.tutti_all_to_all_v_dynamic(on.comm, send.data, send.count(), (*C.uint64_t)(b.SendCounts.data),
			(*C.uint64_t)(b.SendOffsets.data), recv.data, recv.count(), (*C.uint64_t)(b.RecvCounts.data),
			(*C.uint64_t)(b.RecvOffsets.data), dtypeOf(T(0)), on.options, on.request)
	}, send.span, recv.span, b.SendCounts.span, b.SendOffsets.span, b.RecvCounts.span, b.RecvOffsets.span)
}

// Barrier completes once every rank has started it.
func Barrier() Call {
	return shaped(nil, func(on target) status { return C.tutti_barrier(on.comm, on.options, on.request) })
}

// Custom is a collective that a module defines. The arguments mean what they do in its pattern, and the caller sees
// to it that the buffers are as long as that pattern needs for count.
func Custom[T Element](collective string, send, recv Buffer[T], count int, op Op, root int) Call {
	name := append([]byte(collective), 0)
	return shaped(nil, func(on target) status {
		return C.tutti_call(on.comm, (*C.char)(unsafe.Pointer(&name[0])), send.data, recv.data, C.size_t(count),
			dtypeOf(T(0)), C.tutti_op_t(op), cInt(root), on.options, on.request)
	}, send.span, recv.span)
}

// Send sends to peer. It may wait for the receive, so put exchanges in a Group or start them as requests.
func Send[T Element](buffer Buffer[T], peer int) Call {
	return shaped(nil, func(on target) status {
		return C.tutti_send(on.comm, buffer.data, buffer.count(), dtypeOf(T(0)), cInt(peer), on.options, on.request)
	}, buffer.span)
}

// Recv receives from peer.
func Recv[T Element](buffer Buffer[T], peer int) Call {
	return shaped(nil, func(on target) status {
		return C.tutti_recv(on.comm, buffer.data, buffer.count(), dtypeOf(T(0)), cInt(peer), on.options, on.request)
	}, buffer.span)
}
