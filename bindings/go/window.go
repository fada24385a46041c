package tutti

// #include <tutti/tutti.h>
import "C"

import "context"

// Window is memory that peers read and write in place, during calls that name it with Call.Windows.
type Window struct {
	comm *Comm
	raw  *C.tutti_window_t
}

// Register is collective: every rank names the Buffer of a Memory, or a part of one.
func (c *Comm) Register(ctx context.Context, buffer AnyBuffer) (*Window, error) {
	memory := buffer.untyped()
	var raw *C.tutti_window_t
	err := c.blocking(ctx, func() error {
		return try(func() status { return C.tutti_window_register(c.raw, memory.data, memory.bytes(), &raw) })
	})
	if err != nil {
		return nil, err
	}
	return &Window{comm: c, raw: raw}, nil
}

// Close frees a window whose calls have completed. It needs no other rank.
func (w *Window) Close() error {
	w.comm.calls.Lock()
	defer w.comm.calls.Unlock()
	raw := w.raw
	w.raw = nil
	if w.comm.raw == nil {
		return nil // It went with the communicator.
	}
	return try(func() status { return C.tutti_window_deregister(raw) })
}
