package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	. "tutti"
)

const ranks = 3

var background = context.Background()

// rank is one real rank, on a goroutine of its own.
type rank struct {
	*Comm
	t  *testing.T
	me int
}

func (r rank) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Errorf("rank %d: %v", r.me, err)
		runtime.Goexit()
	}
}

func (r rank) equal(got, want any) {
	r.t.Helper()
	if !reflect.DeepEqual(got, want) {
		r.t.Errorf("rank %d got %v, not %v", r.me, got, want)
	}
}

func (r rank) gives(call Call, got, want any) {
	r.t.Helper()
	r.must(r.Run(background, call))
	r.equal(got, want)
}

func (r rank) fails(err, kind error, words ...string) {
	r.t.Helper()
	if !errors.Is(err, kind) {
		r.t.Errorf("rank %d got %v, not %v", r.me, err, kind)
		return
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			r.t.Errorf("rank %d: %q lacks %q", r.me, err, word)
		}
	}
}

func onRanks(t *testing.T, home Home, body func(r rank)) {
	config := Config{Home: home, Timeout: 30 * time.Second}
	id, err := NewID(config)
	if err != nil {
		t.Fatal(err)
	}
	var joined, running sync.WaitGroup
	joined.Add(ranks)
	for me := 0; me < ranks; me++ {
		running.Add(1)
		go func(me int) {
			defer running.Done()
			comm, err := New(background, id, me, ranks, config)
			joined.Done()
			joined.Wait() // Else a failure that one rank provokes could end another's creation.
			r := rank{comm, t, me}
			r.must(err)
			defer comm.Close()
			body(r)
		}(me)
	}
	running.Wait()
}

func repeat(value, count int) []int {
	values := make([]int, count)
	for i := range values {
		values[i] = value
	}
	return values
}

func TestCollectivesWithEqualBlocksGiveEveryRankItsResult(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		me := r.me
		mine, one, three := []int{10 * me, 10*me + 1, 10*me + 2}, make([]int, 1), make([]int, 3)
		r.gives(AllReduce(Slice(mine), Slice(three), Sum), three, []int{30, 33, 36})
		r.gives(ReduceScatter(Slice(mine), Slice(one), Sum), one, []int{30 + 3*me})
		r.gives(AllGather(Slice(mine[:1]), Slice(three)), three, []int{0, 10, 20})
		r.gives(Scatter(Slice(mine), Slice(one), 2), one, []int{20 + me})
		r.gives(AllToAll(Slice(mine), Slice(three)), three, []int{me, 10 + me, 20 + me})
		r.gives(Broadcast(Slice(three), 1), three, []int{1, 11, 21})
		if me == 1 {
			r.gives(Reduce(Slice(mine), Slice(three), Max, 1), three, []int{20, 21, 22})
			r.gives(Gather(Slice(mine[2:]), Slice(three), 1), three, []int{2, 12, 22})
		} else {
			r.must(r.Run(background, Reduce(Slice(mine), Buffer[int]{}, Max, 1)))
			r.must(r.Run(background, Gather(Slice(mine[2:]), Buffer[int]{}, 1)))
		}
		half, two := []Float16{0x3c00}, []Float16{0x4000}
		r.gives(AllReduce(Slice(half), Slice(half), Sum).Prescale(Slice(two)), half, []Float16{0x4600})
		r.must(r.Run(background, Barrier()))
	})
}

func TestCollectivesWithUnevenBlocksFollowCountsAndOffsets(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		me, counts := r.me, []int{0, 1, 2}
		gathered, sums, got := repeat(-1, 4), repeat(0, me), repeat(-1, 3*me)
		scattered := Blocks{Counts: counts, Offsets: []int{0, 3, 0}}
		r.gives(AllGatherV(Slice(repeat(me, me)), Slice(gathered), scattered), gathered, []int{2, 2, -1, 1})
		packed := Blocks{Counts: counts}
		r.gives(ReduceScatterV(Slice([]int{1, 2, 3}), packed, Slice(sums), Sum), sums, [][]int{{}, {3}, {6, 9}}[me])
		want := [][]int{{}, {0, 1, 2}, {0, 0, 1, 1, 2, 2}}[me]
		r.gives(AllToAllV(Slice(repeat(me, 3)), packed, Slice(got), Blocks{Counts: repeat(me, 3)}), got, want)

		room, recvCounts, recvOffsets, n := repeat(-1, 6), make([]uint64, 3), make([]uint64, 3), uint64(me)
		blocks := DynamicBlocks{
			SendCounts: Slice([]uint64{0, 1, 2}), RecvCounts: Slice(recvCounts), RecvOffsets: Slice(recvOffsets),
		}
		r.gives(AllToAllVDynamic(Slice(repeat(me, 3)), Slice(room), blocks), room[:3*me], want)
		r.equal([][]uint64{recvCounts, recvOffsets}, [][]uint64{{n, n, n}, {0, n, 2 * n}})
	})
}

func TestTheHintedAlgorithmIsTheOneThatRuns(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		for _, name := range []string{"ring", "tree", "direct"} {
			values := repeat(2, 1000)
			r.gives(AllReduce(Slice(values), Slice(values), Sum).Algorithm(name), values, repeat(6, 1000))
			call, err := r.LastCall()
			r.must(err)
			r.equal(strings.Split(call.Algorithm, "/")[0], name)
		}
	})
}

func TestGroupsAndRequestsKeepSlicesAliveThroughCollections(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		const transfers = 150 // More pointers than one goroutine pins.
		next, previous := (r.me+1)%ranks, (r.me+2)%ranks
		var group Group
		got := make([][]int, transfers)
		for i := range got {
			got[i] = make([]int, 500)
			group.Add(r.Comm, Send(Slice(repeat(1000*r.me+i, 500)), next))
			group.Add(r.Comm, Recv(Slice(got[i]), previous))
		}
		exchange, err := group.Start()
		r.must(err)
		sum := []int{0}
		reduction, err := r.Start(AllReduce(Slice([]int{r.me}), Slice(sum), Sum))
		r.must(err)
		runtime.GC()
		<-reduction.Done()
		r.must(reduction.Wait(background))
		r.must(exchange.Wait(background))
		r.equal(sum, []int{3})
		for i := range got {
			r.equal(got[i], repeat(1000*previous+i, 500))
		}
	})
}

func TestEachGoroutineGetsItsOwnErrorText(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		var callers sync.WaitGroup
		for caller := 0; caller < 200; caller++ {
			callers.Add(1)
			go func(name string) {
				defer callers.Done()
				runtime.Gosched()
				if err := r.Run(background, Barrier().Algorithm(name)); err == nil || !strings.Contains(err.Error(), name) {
					t.Errorf("%s got %v", name, err)
				}
			}(fmt.Sprintf("absent_%d_%d_", r.me, caller))
		}
		callers.Wait()
	})
}

func TestBadCallsAreRefusedAndAMismatchNamesBothCounts(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		one, two := Slice(repeat(0, 1)), Slice(repeat(0, 2))
		r.fails(r.Run(background, AllGather(one, two)), ErrInvalidArgument, "recv has 2")
		r.fails(r.Run(background, AllGatherV(one, two, Blocks{Counts: repeat(1, 3)})), ErrInvalidArgument, "block 2")
		r.fails(r.Run(background, Broadcast(one, 1<<32)), ErrInvalidArgument, "root")
		r.fails(r.Run(background, AllReduce(one, one, Sum).Prescale(Slice([]int8{1}))), ErrInvalidArgument, "prescale")
		r.fails(r.Enqueue(Broadcast(one, 0).OnStream(0)), ErrInvalidArgument, "slices")
	})
	onRanks(t, Host, func(r rank) {
		values := Slice(repeat(0, []int{99, 77, 99}[r.me]))
		r.fails(r.Run(background, AllReduce(values, values, Sum)), ErrMismatch, "77", "99")
		r.must(r.Close())
		r.fails(r.Run(background, Barrier()), ErrInvalidArgument, "closed")
	})
}

func TestAContextEndsWaitsForAbsentRanks(t *testing.T) {
	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(background, 50*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	onRanks(t, Host, func(r rank) {
		if r.me != 0 {
			r.fails(r.Run(background, Recv(Slice(repeat(0, 1)), 0)), ErrAborted)
			return
		}
		err := r.Run(soon(), Recv(Slice(repeat(0, 1)), 1))
		r.fails(err, context.DeadlineExceeded)
		r.fails(err, ErrAborted)
		r.fails(r.Err(), ErrAborted)

		id, err := NewID(Config{})
		r.must(err)
		_, err = New(soon(), id, 0, 2, Config{})
		r.fails(err, context.DeadlineExceeded)
	})
}

func TestWindowsAndSplitCommunicatorsCarryCalls(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		memory, err := Alloc[int](Host, 5000)
		r.must(err)
		defer memory.Close()
		copy(memory.Elements(), repeat(r.me, 5000))
		window, err := r.Register(background, memory.Buffer)
		r.must(err)
		defer window.Close()
		r.gives(AllReduce(memory.Buffer, memory.Buffer, Sum).Windows(window, window), memory.Elements(), repeat(3, 5000))

		pair, err := r.Split(background, []int{0, NoColor, 0}[r.me], -r.me, Config{})
		r.must(err)
		r.equal(pair == nil, r.me == 1)
		if pair != nil {
			defer pair.Close()
			members := make([]int, 2)
			r.must(pair.Run(background, AllGather(Slice([]int{r.me}), Slice(members))))
			r.equal(members, []int{2, 0})
		}
	})
}

func TestCallsMixRegisteredAndUnregisteredBuffers(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		_, err := r.RegisterBuffer(Slice(repeat(0, 10)))
		r.fails(err, ErrInvalidArgument, "Pointer or Alloc")

		memory, err := Alloc[int](Host, 5000)
		r.must(err)
		defer memory.Close()
		values := memory.Elements()
		copy(values, repeat(r.me, 5000))
		part := Pointer[int](unsafe.Pointer(&values[1000]), 4000)
		var first *Registration
		if r.me != 1 { // This would hang if registering were collective.
			first, err = r.RegisterBuffer(part)
			r.must(err)
		}
		r.gives(AllReduce(part, part, Sum), values, append(repeat(r.me, 1000), repeat(3, 4000)...))
		if first != nil {
			r.must(first.Close())
			r.must(first.Close())
		}
		second, err := r.RegisterBuffer(memory.Buffer)
		r.must(err)
		r.gives(AllReduce(memory.Buffer, memory.Buffer, Sum), values, append(repeat(3, 1000), repeat(9, 4000)...))

		r.must(r.Close())
		r.must(second.Close())
		_, err = r.RegisterBuffer(part)
		r.fails(err, ErrInvalidArgument, "closed")
	})
}

func TestDevicePointersWorkOnAStream(t *testing.T) {
	if os.Getenv("TUTTI_CUDA_DRIVER") == "" {
		t.Skip("set TUTTI_CUDA_DRIVER to libcuda.so.1 or to the fake driver")
	}
	onRanks(t, Device(0), func(r rank) {
		memory, err := Alloc[int](Device(0), ranks)
		r.must(err)
		defer memory.Close()
		onGPU, back := Pointer[int](memory.Address(), ranks), make([]int, ranks)
		r.must(r.Run(background, AllGather(Slice([]int{r.me + 1}), onGPU)))
		r.must(r.Enqueue(AllReduce(onGPU, onGPU, Sum).OnStream(0)))
		r.gives(AllReduce(onGPU, Slice(back), Max).OnStream(0), back, []int{3, 6, 9})
	})
}
