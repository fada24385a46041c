# Run with `tutti run -n 4 julia --project=bindings/julia bindings/julia/examples/allreduce.jl`.
using Tutti

Comm() do comm
    values = Float32[comm.rank + i for i in 0:999]
    allreduce!(comm, values, +)
    algorithm = Tutti.lastcall(comm).algorithm
    print("Julia rank $(comm.rank) of $(comm.size): last sum $(Int(values[end])), by $algorithm\n")
end
