package tutti

// #include <tutti/tutti.h>
import "C"

// Registration is memory of any allocator that peers may read and write in place. Calls do not name it: the library
// finds it by address.
type Registration struct {
	comm *Comm
	raw  *C.tutti_registration_t
}

// RegisterBuffer registers a Buffer from Pointer or Alloc, which may be part of an allocation, and must stay allocated
// until Close. It needs no other rank. Memory that cannot be shared is accepted, and calls stage it.
func (c *Comm) RegisterBuffer(buffer AnyBuffer) (*Registration, error) {
	memory := buffer.untyped()
	if memory.goMemory {
		return nil, invalid("a Go slice cannot be registered, since C may not keep its address; use Pointer or Alloc")
	}
	var raw *C.tutti_registration_t
	err := c.ask(func() status { return C.tutti_buffer_register(c.raw, memory.data, memory.bytes(), &raw) })
	if err != nil {
		return nil, err
	}
	return &Registration{comm: c, raw: raw}, nil
}

// Close waits for this rank's calls on the memory. Peers then touch it no more.
func (r *Registration) Close() error {
	r.comm.calls.Lock()
	defer r.comm.calls.Unlock()
	raw := r.raw
	r.raw = nil
	if r.comm.raw == nil {
		return nil // It went with the communicator.
	}
	return try(func() status { return C.tutti_buffer_deregister(raw) })
}
