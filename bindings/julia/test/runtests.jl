using Test, Tutti
using Sockets: @ip_str, TCPSocket, getsockname

const RANKS = 3

# Real ranks as tasks of one thread, which works only if every wait lets the others run. Calls that block their thread
# need `threads=true`. Gives each rank's result, since a test set does not follow tasks.
function on_ranks(body; threads=false, config...)
    id, joined = Tutti.unique_id(), Threads.Atomic{Int}(0)
    rank(me) = Comm(id, me, RANKS; timeout=60, config...) do comm
        # A failure that one rank provokes must not end another's creation.
        Threads.atomic_add!(joined, 1)
        timedwait(() -> joined[] == RANKS, 60; pollint=0.001)
        body(comm)
    end
    return [fetch(task) for task in [threads ? Threads.@spawn(rank(me)) : @async(rank(me)) for me in 0:RANKS-1]]
end

function failure_of(body)
    try
        body()
    catch failure
        return failure
    end
end

@testset "Tutti" begin
    @testset "collectives with equal blocks give every rank its result" begin
        results = on_ranks() do comm
            mine, at_root = 10 * comm.rank .+ [0, 1, 2], comm.rank == 1
            sums, part, all, share, swapped = zeros(Int, 3), [0], zeros(Int, 3), [0], zeros(Int, 3)
            top, gathered, told, halves = zeros(Int, 3), zeros(Int, 3), copy(mine), Float16[1]
            allreduce!(comm, mine, sums, +)
            reducescatter!(comm, mine, part, +)
            allgather!(comm, view(mine, 1:1), all)
            scatter!(comm, at_root ? mine : nothing, share; root=1)
            alltoall!(comm, mine, swapped)
            reduce!(comm, mine, at_root ? top : nothing, max; root=1)
            gather!(comm, mine[3:3], gathered; root=1)
            bcast!(comm, told; root=2)
            allreduce!(comm, halves, +; prescale=2)
            barrier(comm)
            Any[sums, part, all, share, swapped, top, gathered, told, halves]
        end
        for me in 0:2
            @test results[me+1] == Any[
                [30, 33, 36], [30 + 3me], [0, 10, 20], [10 + me], [me, 10 + me, 20 + me],
                me == 1 ? [20, 21, 22] : [0, 0, 0], me == 1 ? [2, 12, 22] : [0, 0, 0], [20, 21, 22], Float16[6],
            ]
        end
    end

    @testset "collectives with uneven blocks follow counts and offsets" begin
        results = on_ranks() do comm
            me, counts = comm.rank, [0, 1, 2]
            gathered, sums, got, room = fill(-1, 4), zeros(Int, me), fill(-1, 3me), fill(-1, 6)
            recv_counts, recv_offsets = zeros(UInt64, 3), zeros(UInt64, 3)
            allgatherv!(comm, fill(me, me), gathered, counts; offsets=[0, 3, 0])
            reducescatterv!(comm, [1, 2, 3], sums, counts, +)
            alltoallv!(comm, fill(me, 3), counts, got, fill(me, 3))
            alltoallv_dynamic!(comm, fill(me, 3), UInt64[0, 1, 2], room, recv_counts, recv_offsets)
            Any[gathered, sums, got, room[1:3me], recv_counts, recv_offsets]
        end
        for (me, sums, got) in ((0, Int[], Int[]), (1, [3], [0, 1, 2]), (2, [6, 9], [0, 0, 1, 1, 2, 2]))
            @test results[me+1] == Any[[2, 2, -1, 1], sums, got, got, [me, me, me], [0, me, 2me]]
        end
    end

    @testset "the hinted algorithm is the one that runs" begin
        for algorithm in ("ring", "tree", "direct")
            results = on_ranks() do comm
                values = fill(2, 1000)
                allreduce!(comm, values, +; algorithm)
                values == fill(6, 1000) && startswith(Tutti.lastcall(comm).algorithm, algorithm * "/")
            end
            @test all(results)
        end
    end

    @testset "groups and requests keep their buffers through a collection" begin
        results = on_ranks() do comm
            got, sum = zeros(Int, 300_000), [0]
            exchange = Tutti.group(; async=true) do group
                send(comm, fill(comm.rank + 1, length(got)), (comm.rank + 1) % RANKS; group)
                recv!(comm, got, (comm.rank + 2) % RANKS; group)
            end
            reduction = allreduce!(comm, [comm.rank], sum, +; async=true)
            comm.rank == 0 && GC.gc()  # The others have not started, so nothing has been sent.
            wait(exchange)
            wait(reduction)
            Tutti.isdone(exchange) && all(==((comm.rank + 2) % RANKS + 1), got) && sum == [3]
        end
        @test all(results)
    end

    @testset "bad calls are refused, and a mismatch names both counts" begin
        Comm() do comm
            @test_throws DimensionMismatch allgather!(comm, [1], [0, 0])
            @test_throws DimensionMismatch allgatherv!(comm, [1], [0], [1]; offsets=[1])
            @test_throws ArgumentError allreduce!(comm, view(zeros(Int, 4), 1:2:4), +)
            @test_throws ArgumentError allreduce!(comm, [1], -)
            @test_throws "absent" collective!(comm, "absent", [1], [1], 1)
            Tutti.abort(comm)
            @test Tutti.status(comm).kind == :aborted
            close(comm)
            @test_throws "closed" barrier(comm)
        end
        for failure in on_ranks(comm -> failure_of(() -> allreduce!(comm, zeros(Int, comm.rank == 1 ? 77 : 99), +)))
            @test failure.kind == :mismatch
            @test occursin("77", failure.message) && occursin("99", failure.message)
        end
    end

    @testset "windows and split communicators carry calls" begin
        results = Threads.nthreads() < RANKS ? nothing : on_ranks(; threads=true) do comm
            summed = Tutti.allocate(Int, 5000) do memory
                fill!(memory, comm.rank)
                Tutti.Window(window -> allreduce!(comm, memory, +; windows=(window, window)), comm, memory)
                all(==(3), memory)
            end
            pair, members = split(comm, comm.rank == 1 ? nothing : 0; key=-comm.rank), [-1, -1]
            isnothing(pair) || (allgather!(pair, [comm.rank], members); close(pair))
            (summed, members)
        end
        @test results == [(true, [2, 0]), (true, [-1, -1]), (true, [2, 0])] skip = isnothing(results)
    end

    @testset "calls mix registered and unregistered buffers" begin
        results = on_ranks() do comm
            values = fill(comm.rank, 5000)
            part = view(values, 1001:5000)
            # Rank 1 registers nothing, so this would hang if registering were collective.
            comm.rank == 1 ? allreduce!(comm, part, +) : Tutti.Registration(_ -> allreduce!(comm, part, +), comm, part)
            allreduce!(comm, values, +)
            values == [fill(3, 1000); fill(9, 4000)]
        end
        @test all(results)
    end

    @testset "a registered buffer lives until its registration is closed" begin
        @noinline function register_and_forget(comm)
            values = zeros(Int, 5000)
            return Tutti.Registration(comm, values), WeakRef(values)
        end
        is_alive(reference) = (GC.gc(); !isnothing(reference.value))
        comm = Comm()
        (closed, released), (open, kept) = register_and_forget(comm), register_and_forget(comm)
        close(closed)
        @test !is_alive(released) && is_alive(kept)
        close(comm)
        @test !is_alive(kept)
        @test isnothing(close(open))
        @test_throws "closed" Tutti.Registration(comm, [1])
    end

    @testset "newcomers join by an id and through the lobby" begin
        # A bound socket keeps the kernel from giving the port away, and still lets the library listen there.
        reserved = TCPSocket()
        bind(reserved, ip"127.0.0.1", 0)
        settings = ["TUTTI_LOBBY" => "127.0.0.1:$(getsockname(reserved)[2])", "TUTTI_TOKEN" => "Julia's test"]
        function sum_ranks(comm)
            total = [comm.rank]
            allreduce!(comm, total, +)
            return comm.rank, Tutti.info(comm).newcomers, total[1]
        end
        function take_in_last(comm)
            deadline = time() + 60
            while fetch(Tutti.newcomers(comm; async=true)) == 0 && time() < deadline end
            return Tutti.closing(sum_ranks, Tutti.grow(comm, Tutti.newcomers(comm)))
        end
        id = Tutti.unique_id()
        by_id = Threads.@spawn Comm(take_in_last, id, 1, 2; timeout=60, settings)
        by_lobby = Threads.@spawn Comm(sum_ranks; timeout=60, settings=[settings; "TUTTI_NEWCOMER" => "on"])
        # Not on the main thread, which runs the event loop that the others wait on.
        member = Threads.@spawn Comm(; timeout=60, settings) do comm
            Tutti.closing(take_in_last, Tutti.grow(comm, 1; id))
        end
        @test fetch.([member, by_id, by_lobby]) == [(rank, 1, 3) for rank in 0:2]
        close(reserved)
        @test_throws "count is 0" Comm(comm -> Tutti.grow(comm, 0))
    end

    @testset "tokens reach their experts and return" begin
        params = (; experts=RANKS, top_k=2, width=4, max_tokens=1)
        results = on_ranks() do comm
            me = comm.rank
            rows, counts, handle, sums = zeros(Float32, 4, 4), Int32[0], zeros(Int32, 256), zeros(Float32, 4)
            # Only the request refers to the inputs.
            dispatch(second; options...) = collective!(
                comm, "experts_dispatch", (; tokens=fill(me + 1f0, 4), choices=[0, second], weights=nothing),
                (; rows, counts, handle); params, options...,
            )
            request = dispatch((me + 1) % RANKS; async=true)
            GC.gc(false)
            wait(request)
            firsts = rows[1, 1:counts[1]]
            inputs = Dict("rows" => rows, "handle" => handle, "row_weights" => fill(10f0^me, 4))
            combine(inputs, outputs; options...) =
                collective!(comm, "experts_combine", inputs, outputs; params, options...)
            refusal = failure_of(() -> combine(Dict(inputs..., "sums" => sums), Dict()))
            Tutti.group(group -> combine(inputs, (; sums); group))
            failure = failure_of(() -> (barrier(comm); dispatch(77)))
            Any[firsts, sums, refusal.kind, occursin("sums", refusal.message), failure.kind]
        end
        for (result, firsts, sum) in zip(results, [[1, 2, 3, 3], [1], [2]], [11, 202, 6])
            @test result == Any[firsts, fill(sum, 4), :invalid_argument, true, :invalid_data]
        end
    end

    @testset "a module's reduction serves as an op" begin
        bits(score) = reinterpret(UInt32, Float32(score))
        results = on_ranks(; modules=[ENV["TEST_REDUCTIONS"]]) do comm
            first, second = [(1, -2), (3, -4), (2, -1)][comm.rank+1]
            best = UInt32[bits(first), comm.rank, bits(second), comm.rank]
            allreduce!(comm, best, Tutti.reduction(comm, "arg_max"))
            best, occursin("arg_max", failure_of(() -> Tutti.reduction(comm, :median)).message)
        end
        @test results == fill(([bits(3), 1, bits(-1), 2], true), RANKS)
    end

    @testset "ranks recover from an abort" begin
        results = on_ranks(; threads=true) do comm
            Tutti.abort(comm)
            all = zeros(Int, RANKS)
            Tutti.closing(child -> allgather!(child, [comm.rank], all), Tutti.recover(comm))
            all
        end
        @test results == fill([0, 1, 2], RANKS)
    end

    @testset "a rank that is always late is named" begin
        results = on_ranks() do comm
            for _ in 1:32
                comm.rank == 1 && sleep(0.02)
                barrier(comm)
            end
            worst = Tutti.stragglers(comm; timeout=20)[1]
            barrier(comm)
            (worst.rank, worst.job_rank, worst.process_id, 0.001 < worst.late_by < 10, worst.lost_share > 0)
        end
        @test results == fill((1, 1, getpid(), true, true), RANKS)
    end

    @testset "device pointers work on a stream" begin
        usable = Threads.nthreads() >= RANKS && haskey(ENV, "TUTTI_CUDA_DRIVER")
        results = !usable ? nothing : on_ranks(; threads=true, home=0) do comm
            Tutti.allocate(Int, RANKS; home=0) do on_gpu
                back = zeros(Int, RANKS)
                allgather!(comm, [comm.rank + 1], on_gpu)
                allreduce!(comm, on_gpu, +; stream=0, enqueue=true)
                allreduce!(comm, on_gpu, back, max; stream=0)
                back
            end
        end
        @test results == fill([3, 6, 9], RANKS) skip = !usable
    end
end
