package tutti

// #include <tutti/tutti.h>
import "C"

import (
	"context"
	"sort"
	"unsafe"
)

// Request is a call or group that is under way. It frees itself when it ends, whether or not anyone waits.
type Request struct {
	comms []*Comm
	done  chan struct{}
	err   error
}

func start(comms []*Comm, goMemory []unsafe.Pointer, issue func(**C.tutti_request_t) error) (*Request, error) {
	release := pin(goMemory)
	var raw *C.tutti_request_t
	if err := issue(&raw); err != nil {
		release()
		return nil, err
	}
	request := &Request{comms: comms, done: make(chan struct{})}
	go func() {
		request.err = await(raw)
		release()
		close(request.done)
	}()
	return request, nil
}

func finish(request *Request, err error) error {
	if err != nil {
		return err
	}
	<-request.done
	return request.err
}

// Done is closed once the request has ended and its buffers are the caller's again.
func (r *Request) Done() <-chan struct{} { return r.done }

// Wait gives the outcome. If ctx ends first, it aborts the communicators. Either way the buffers are then free.
func (r *Request) Wait(ctx context.Context) error {
	select {
	case <-r.done:
		return r.err
	default:
		return abortOnCancel(ctx, r.comms, func() error { return finish(r, nil) })
	}
}

// Group holds calls that start together. They may span communicators and streams. The zero value is empty, a group
// may be run many times, and Add must not be called from several goroutines at once.
type Group struct {
	calls  []Call
	owners []*Comm
}

// Add records a call.
func (g *Group) Add(comm *Comm, call Call) {
	g.calls, g.owners = append(g.calls, call), append(g.owners, comm)
}

// Run starts the calls and waits for all of them.
func (g *Group) Run(ctx context.Context) error {
	return abortOnCancel(ctx, g.comms(), func() error { return finish(g.Start()) })
}

// Start starts the calls, which progress by themselves.
func (g *Group) Start() (*Request, error) {
	var goMemory []unsafe.Pointer
	for _, call := range g.calls {
		goMemory = append(goMemory, goPointers(call.buffers, call.operands)...)
	}
	return start(g.comms(), goMemory, g.submit)
}

// Enqueue puts the calls on their streams, as Comm.Enqueue does.
func (g *Group) Enqueue() error {
	for _, call := range g.calls {
		if err := call.enqueueable(); err != nil {
			return err
		}
	}
	return g.submit(nil)
}

// comms lists each communicator once, in the order in which all groups lock them.
func (g *Group) comms() (comms []*Comm) {
	seen := map[*Comm]bool{}
	for _, comm := range g.owners {
		if !seen[comm] {
			seen[comm] = true
			comms = append(comms, comm)
		}
	}
	sort.Slice(comms, func(i, j int) bool { return comms[i].serial < comms[j].serial })
	return comms
}

func (g *Group) submit(request **C.tutti_request_t) error {
	for _, comm := range g.comms() {
		comm.calls.Lock()
		defer comm.calls.Unlock()
		if comm.raw == nil {
			return errClosed
		}
	}
	var group *C.tutti_group_t
	if err := try(func() status { return C.tutti_group_create(&group) }); err != nil {
		return err
	}
	for i, call := range g.calls {
		if err := call.issueOn(g.owners[i], group, nil); err != nil {
			C.tutti_group_discard(group)
			return err
		}
	}
	return try(func() status { return C.tutti_group_submit(group, request) })
}
