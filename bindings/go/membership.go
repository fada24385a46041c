package tutti

// #include <tutti/tutti.h>
import "C"

import (
	"context"
	"time"
	"unsafe"
)

// Recover agrees with the other survivors on who is lost, and makes a communicator of them in their old order. As in
// Shrink, only the timeout ends the wait.
func (c *Comm) Recover(config Config) (*Comm, error) {
	return c.derive(context.Background(), config, func(raw *C.tutti_comm_config_t, made **C.tutti_comm_t) status {
		return C.tutti_comm_recover(c.raw, raw, made)
	})
}

// Newcomers is collective: it tells all ranks alike how many newcomers wait in the job's lobby. It never waits for a
// newcomer.
func (c *Comm) Newcomers(ctx context.Context) (int, error) {
	var count C.int32_t
	err := c.blocking(ctx, func() error {
		return try(func() status { return C.tutti_comm_newcomers(c.raw, &count, nil) })
	})
	if err != nil {
		return 0, err
	}
	return int(count), nil
}

// StartNewcomers starts Newcomers, which then waits for no other rank either. The count is the library's until the
// request ends.
func (c *Comm) StartNewcomers(count *int32) (*Request, error) {
	if count == nil {
		return nil, invalid("StartNewcomers needs a place for the count")
	}
	return start([]*Comm{c}, []unsafe.Pointer{unsafe.Pointer(count)}, func(request **C.tutti_request_t) error {
		return c.ask(func() status { return C.tutti_comm_newcomers(c.raw, (*C.int32_t)(count), request) })
	})
}

// Grow is collective: it makes a communicator of these ranks and count newcomers after them. Those pass id to New; if
// every rank gives nil, they come from the lobby.
func (c *Comm) Grow(ctx context.Context, id *ID, count int, config Config) (*Comm, error) {
	var rawID *C.tutti_id_t
	if id != nil {
		own := *id // The caller's may lie beside Go pointers, which C must not be shown.
		rawID = own.raw()
	}
	return c.derive(ctx, config, func(raw *C.tutti_comm_config_t, made **C.tutti_comm_t) status {
		return C.tutti_comm_grow(c.raw, rawID, cInt(count), raw, made)
	})
}

// Straggler is a rank that is always late.
type Straggler struct {
	Rank      int           // In the communicator that was asked.
	JobRank   int           // In its first communicator, by which `tutti status` and errors name it.
	ProcessID int           // On its own machine.
	LateBy    time.Duration // How long a rank typically waits for it, each time.
	LostShare float64       // The part of their time that the ranks behind it lose, from 0 to 1.
}

// Stragglers names the ranks that are always late, the worst first. It is no collective, and never waits for a call.
// The other ranks' libraries have timeout to answer; zero means 5 seconds.
func (c *Comm) Stragglers(timeout time.Duration) ([]Straggler, error) {
	c.life.RLock()
	defer c.life.RUnlock()
	if c.raw == nil {
		return nil, errClosed
	}
	if timeout < 0 {
		return nil, invalid("the timeout is %v; pass a positive one, or zero for the default", timeout)
	}
	milliseconds := C.int32_t(0)
	if timeout > 0 {
		milliseconds = cInt(int((timeout-1)/time.Millisecond) + 1)
	}
	raw, count := make([]C.tutti_straggler_t, c.size), C.int32_t(0)
	raw[0].struct_size = C.sizeof_tutti_straggler_t
	err := try(func() status { return C.tutti_comm_stragglers(c.raw, milliseconds, &raw[0], cInt(c.size), &count) })
	if err != nil {
		return nil, err
	}
	var found []Straggler
	for _, one := range raw[:count] {
		lateBy := time.Duration(float64(one.late_milliseconds) * float64(time.Millisecond))
		found = append(found, Straggler{int(one.rank), int(one.job_rank), int(one.process_id), lateBy, float64(one.lost_share)})
	}
	return found, nil
}
