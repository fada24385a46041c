package tutti

// #include <tutti/tutti.h>
import "C"

// Info holds facts about a communicator.
type Info struct {
	Rank, Size, Channels, Machines         int
	Newcomers                              int // How many ranks, the highest, came in by the growth that made it.
	Home                                   Home
	DeviceBytes, HostBytes                 uint64 // Memory that this rank holds now, windows apart.
	NetworkBytesSent, NetworkBytesReceived uint64
	BuffersInPlace, BuffersStaged          uint64 // Of native calls: those that peers reached where they lay, and the rest.
}

// CallInfo says how a collective was run.
type CallInfo struct {
	Algorithm string // "module/variant"
	Kernel    string // The kernel's entry name; empty on the host.
	Channels  int
}

func (c *Comm) ask(call func() status) error { return c.locked(func() error { return try(call) }) }

// Info describes the communicator.
func (c *Comm) Info() (Info, error) {
	raw := C.tutti_comm_info_t{struct_size: C.sizeof_tutti_comm_info_t}
	err := c.ask(func() status { return C.tutti_comm_info(c.raw, &raw) })
	home := Host
	if raw.home == C.TUTTI_HOME_DEVICE {
		home = Device(int(raw.device))
	}
	return Info{
		Rank: int(raw.rank), Size: int(raw.size), Channels: int(raw.channels), Machines: int(raw.machine_count),
		Newcomers: int(raw.newcomers),
		Home:      home, DeviceBytes: uint64(raw.device_bytes), HostBytes: uint64(raw.host_bytes),
		NetworkBytesSent: uint64(raw.network_bytes_sent), NetworkBytesReceived: uint64(raw.network_bytes_received),
		BuffersInPlace: uint64(raw.buffers_in_place), BuffersStaged: uint64(raw.buffers_staged),
	}, err
}

// LastCall describes this rank's latest collective.
func (c *Comm) LastCall() (CallInfo, error) {
	raw := C.tutti_call_info_t{struct_size: C.sizeof_tutti_call_info_t}
	err := c.ask(func() status { return C.tutti_comm_last_call(c.raw, &raw) })
	return CallInfo{C.GoString(&raw.algorithm[0]), C.GoString(&raw.kernel[0]), int(raw.channels)}, err
}

// LostRanks lists the ranks that this one knows to be dead or unreachable.
func (c *Comm) LostRanks() ([]int, error) {
	raw, count := make([]C.int32_t, c.size), C.int32_t(0)
	err := c.ask(func() status { return C.tutti_comm_lost_ranks(c.raw, &raw[0], cInt(c.size), &count) })
	var lost []int
	for _, rank := range raw[:count] {
		lost = append(lost, int(rank))
	}
	return lost, err
}
