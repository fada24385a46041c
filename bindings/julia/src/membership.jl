# Jobs that last: recovery, growth and stragglers.

"Agrees with the other survivors on who is lost, and makes a communicator of them in their order. It blocks its thread."
function recover(comm::Comm; config...)
    return @lock comm.calls create((raw, made) -> Raw.tutti_comm_recover(comm, raw, made), 0; config...)
end

"""
    Tutti.newcomers(comm; async=false)

Collective: how many newcomers wait in the job's lobby, alike on all ranks. It never waits for a newcomer. With
`async=true` it returns at once, with a task whose `fetch` gives the count.
"""
function newcomers(comm::Comm; async::Bool=false)
    count, request = Int32[0], Ref(RawRequest(0))
    @lock comm.calls check(Raw.tutti_comm_newcomers(comm, count, request))
    outcome() = (finish(request[], [comm], Any[count]); Int(count[1]))
    return async ? Threads.@spawn(outcome()) : outcome()
end

"""
    Tutti.grow(comm, count; id=nothing, config...)

Collective: makes a communicator of these ranks and `count` newcomers after them. Those pass `id` to `Comm`; if no rank
gives one, they come from the lobby. It blocks its thread.
"""
function grow(comm::Comm, count::Integer; id::Union{Vector{UInt8},Nothing}=nothing, config...)
    isnothing(id) || require_length("the id", Span(id), sizeof(Raw.tutti_id_t))
    return @lock comm.calls GC.@preserve id create(0; config...) do raw, made
        Raw.tutti_comm_grow(comm, isnothing(id) ? C_NULL : pointer(id), count, raw, made)
    end
end

"""
    Tutti.stragglers(comm; timeout=5)

The ranks that are always late, the worst first, each as `(; rank, job_rank, process_id, late_by, lost_share)`. Times
are in seconds. It is no collective and waits for no call, but blocks its thread until the other ranks' libraries answer.
"""
function stragglers(comm::Comm; timeout=nothing)
    found, count = fill(Raw.tutti_straggler_t(), comm.size), Ref{Int32}(0)
    @lock comm.questions check(Raw.tutti_comm_stragglers(comm, raw_timeout(timeout), found, comm.size, count))
    return map(found[1:count[]]) do raw
        (; rank=Int(raw.rank), job_rank=Int(raw.job_rank), process_id=Int(raw.process_id),
            late_by=raw.late_milliseconds / 1000, raw.lost_share)
    end
end
