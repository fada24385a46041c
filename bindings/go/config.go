package tutti

// #include <tutti/module.h>
import "C"

import (
	"time"
	"unsafe"
)

// Home is where a rank does its work. Buffers may live anywhere, whatever the home. The zero value is the host, or
// the parent's home in a child communicator; a goroutine has no CUDA context that could choose a GPU.
type Home struct {
	kind   C.tutti_home_t
	device C.int32_t
}

// Host is the CPU.
var Host = Home{kind: C.TUTTI_HOME_HOST}

// Device is the GPU with this CUDA ordinal.
func Device(ordinal int) Home { return Home{kind: C.TUTTI_HOME_DEVICE, device: cInt(ordinal)} }

// Config says how to create a communicator. The zero value gives the defaults.
type Config struct {
	Home        Home
	Timeout     time.Duration     // The longest time without progress; negative for none.
	MaxChannels uint32            // The most parallel channels that a call may use.
	Modules     []string          // Shared objects, or folders of them, beside the default modules.
	Settings    map[string]string // Overrides of environment variables, such as TUTTI_ALGORITHM.
}

// orHost keeps the home from depending on the thread that the goroutine happens to be on.
func (c Config) orHost() Config {
	if c.Home.kind == C.TUTTI_HOME_AUTO {
		c.Home = Host
	}
	return c
}

func (c Config) pass(flags C.uint32_t, call func(*C.tutti_comm_config_t) status) error {
	var memory arena
	defer memory.free()
	raw := C.tutti_comm_config_t{
		struct_size: C.sizeof_tutti_comm_config_t, flags: flags, home: c.Home.kind, device: c.Home.device,
		max_channels: C.uint32_t(c.MaxChannels),
		settings:     memory.params(c.Settings), setting_count: C.uint64_t(len(c.Settings)),
	}
	if c.Timeout < 0 {
		raw.timeout_ms = C.TUTTI_NO_TIMEOUT
	} else if c.Timeout > 0 {
		raw.timeout_ms = cInt(int((c.Timeout-1)/time.Millisecond) + 1)
	}
	if len(c.Modules) > 0 {
		var registry *C.tutti_registry_t
		if err := try(func() status { return C.tutti_registry_create(0, &registry) }); err != nil {
			return err
		}
		defer C.tutti_registry_destroy(registry)
		for _, path := range c.Modules {
			if err := try(func() status { return C.tutti_registry_add_path(registry, memory.text(path)) }); err != nil {
				return err
			}
		}
		raw.registry = registry
	}
	return try(func() status { return call(&raw) })
}

// ID names one meeting of ranks. It holds a secret: send it only to the job's ranks.
type ID [128]byte

func (id *ID) raw() *C.tutti_id_t { return (*C.tutti_id_t)(unsafe.Pointer(id)) }

// NewID opens a meeting point in this process, which must live until every rank has joined.
func NewID(config Config) (ID, error) {
	var id ID
	err := config.pass(0, func(raw *C.tutti_comm_config_t) status { return C.tutti_id_create_with(raw, id.raw()) })
	return id, err
}
