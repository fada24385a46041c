# Run with `tutti run -n 4 julia --project=bindings/julia bindings/julia/examples/allreduce.jl`.
using Tutti

Comm() do comm
    values = fill(Float32(comm.rank + 1), 1024)
    allreduce!(comm, values, +; algorithm="ring", prefer=true)
    print("Julia rank $(comm.rank) of $(comm.size): sum $(Int(values[end])) by $(Tutti.lastcall(comm).algorithm)\n")
end
