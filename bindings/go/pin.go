package tutti

/*
#include <stdint.h>
#include <stdlib.h>
#include <tutti/tutti.h>

extern void tuttiGoHold(void* memory, uintptr_t next);
extern void tuttiGoNotify(uintptr_t ended);

static inline void forward_notice(void* ended, tutti_status_t status) { tuttiGoNotify((uintptr_t)ended); }
static inline tutti_status_t notify_go(tutti_request_t* request, uintptr_t ended) {
  return tutti_request_notify(request, forward_notice, (void*)ended);
}
*/
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// pin lets C use Go memory until release is called. cgo allows that only while a C call that was given the pointer is
// under way, and runtime.Pinner needs Go 1.21. So a goroutine passes each pointer to C, which calls back, and waits in
// the innermost callback.
func pin(pointers []unsafe.Pointer) (release func()) {
	const deepestNesting = 256 // Bounds the use of a thread's C stack.
	held, released := make(chan struct{}), make(chan struct{})
	var hold func(rest []unsafe.Pointer)
	hold = func(rest []unsafe.Pointer) {
		if len(rest) == 0 {
			held <- struct{}{}
			<-released
			return
		}
		next := cgo.NewHandle(func() { hold(rest[1:]) })
		defer next.Delete()
		pointer := rest[0]
		C.tuttiGoHold(pointer, C.uintptr_t(next))
	}
	for len(pointers) > 0 {
		batch := pointers
		if len(batch) > deepestNesting {
			batch = batch[:deepestNesting]
		}
		go hold(batch)
		<-held
		pointers = pointers[len(batch):]
	}
	return func() { close(released) }
}

//export tuttiGoHold
func tuttiGoHold(_ unsafe.Pointer, next C.uintptr_t) { cgo.Handle(next).Value().(func())() }

//export tuttiGoNotify
func tuttiGoNotify(ended C.uintptr_t) { close(cgo.Handle(ended).Value().(chan struct{})) }

// await frees a request once it has ended, without holding a thread meanwhile.
func await(request *C.tutti_request_t) error {
	ended := make(chan struct{})
	handle := cgo.NewHandle(ended)
	defer handle.Delete()
	if C.notify_go(request, C.uintptr_t(handle)) == C.TUTTI_OK {
		<-ended
	}
	return try(func() status { return C.tutti_request_wait(request) })
}

// arena owns the C copies of what a struct of the C API points to; cgo forbids Go pointers there.
type arena []unsafe.Pointer

func (a *arena) keep(memory unsafe.Pointer) unsafe.Pointer {
	*a = append(*a, memory)
	return memory
}

func (a *arena) text(text string) *C.char { return (*C.char)(a.keep(unsafe.Pointer(C.CString(text)))) }

func (a *arena) params(pairs map[string]string) *C.tutti_param_t {
	if len(pairs) == 0 {
		return nil
	}
	first := (*C.tutti_param_t)(a.keep(C.calloc(C.size_t(len(pairs)), C.sizeof_tutti_param_t)))
	params := unsafe.Slice(first, len(pairs))[:0]
	for key, value := range pairs {
		params = append(params, C.tutti_param_t{key: a.text(key), value: a.text(value)})
	}
	return first
}

// buffers lists spans whose Go memory is pinned.
func (a *arena) buffers(spans []span) *C.tutti_buffer_t {
	if len(spans) == 0 {
		return nil
	}
	first := (*C.tutti_buffer_t)(a.keep(C.calloc(C.size_t(len(spans)), C.sizeof_tutti_buffer_t)))
	buffers := unsafe.Slice(first, len(spans))
	for i, s := range spans {
		*(*uintptr)(unsafe.Pointer(&buffers[i].data)) = uintptr(s.data)
		buffers[i].bytes = C.uint64_t(s.bytes())
	}
	return first
}

func (a *arena) free() {
	for _, memory := range *a {
		C.free(memory)
	}
}

func (a *arena) copyOf(data unsafe.Pointer, bytes int) unsafe.Pointer {
	return a.keep(C.CBytes(unsafe.Slice((*byte)(data), bytes)))
}
