package tutti_test

import (
	"net"
	"os"
	"sync"
	"testing"
	"time"

	. "tutti"
)

func (r rank) sumsRanksOfFive() {
	defer r.Close()
	sum := []int{r.Rank()}
	r.gives(AllReduce(Slice(sum), Slice(sum), Sum), sum, []int{10})
	info, err := r.Info()
	r.must(err)
	r.equal([]int{info.Rank, info.Size, info.Newcomers}, []int{r.me, 5, 1})
}

func (r rank) takesInLast() {
	defer r.Close()
	waiting := new(int32)
	for begun := time.Now(); *waiting == 0 && time.Since(begun) < 30*time.Second; {
		request, err := r.StartNewcomers(waiting)
		r.must(err)
		r.must(request.Wait(background))
	}
	count, err := r.Newcomers(background)
	r.must(err)
	all, err := r.Grow(background, nil, count, Config{})
	r.must(err)
	rank{all, r.t, r.me}.sumsRanksOfFive()
}

// An accepted connection keeps the kernel from giving the port away, and still lets the library listen there.
func reserveAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	keep := func(end net.Conn, err error) {
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { end.Close() })
	}
	keep(net.Dial("tcp", listener.Addr().String()))
	keep(listener.Accept())
	return listener.Addr().String()
}

func TestNewcomersJoinByAnIDAndThroughTheLobby(t *testing.T) {
	t.Setenv("TUTTI_LOBBY", reserveAddress(t))
	t.Setenv("TUTTI_TOKEN", "the secret of Go's test")
	id, err := NewID(Config{})
	if err != nil {
		t.Fatal(err)
	}
	var newcomers sync.WaitGroup
	newcomers.Add(2)
	go func() {
		defer newcomers.Done()
		comm, err := New(background, id, ranks, ranks+1, Config{Timeout: 30 * time.Second})
		r := rank{comm, t, ranks}
		r.must(err)
		r.takesInLast()
	}()
	go func() {
		defer newcomers.Done()
		comm, err := FromEnv(background, Config{Timeout: 30 * time.Second, Settings: map[string]string{"TUTTI_NEWCOMER": "on"}})
		r := rank{comm, t, ranks + 1}
		r.must(err)
		r.sumsRanksOfFive()
	}()
	onRanks(t, Host, func(r rank) {
		_, err := r.Grow(background, nil, 1<<32+1, Config{})
		r.fails(err, ErrInvalidArgument, "count")
		grown, err := r.Grow(background, map[int]*ID{1: &id}[r.me], 1, Config{})
		r.must(err)
		rank{grown, t, r.me}.takesInLast()
	})
	newcomers.Wait()
}

func TestRanksRecoverFromAnAbort(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		r.Abort()
		child, err := r.Recover(Config{})
		r.must(err)
		defer child.Close()
		all := make([]int, ranks)
		rank{child, t, r.me}.gives(AllGather(Slice([]int{r.me}), Slice(all)), all, []int{0, 1, 2})
	})
}

func TestARankThatIsAlwaysLateIsNamed(t *testing.T) {
	onRanks(t, Host, func(r rank) {
		for call := 0; call < 32; call++ {
			if r.me == 1 {
				time.Sleep(20 * time.Millisecond)
			}
			r.must(r.Run(background, Barrier()))
		}
		found, err := r.Stragglers(20 * time.Second)
		r.must(err)
		if len(found) == 0 || found[0].LateBy < time.Millisecond || found[0].LostShare <= 0 {
			t.Errorf("rank %d found %v", r.me, found)
		} else {
			r.equal([]int{found[0].Rank, found[0].JobRank, found[0].ProcessID}, []int{1, 1, os.Getpid()})
		}
		r.must(r.Run(background, Barrier()))
	})
}
