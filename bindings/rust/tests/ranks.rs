//! Real ranks, each on a thread.
use std::ffi::CStr;
use std::time::Duration;
use tutti::module::{Estimate, Facts, Module, Plan, Refusal, Topology, Variant};
use tutti::*;

#[path = "../examples/chain_module.rs"]
mod chain_module;
use chain_module::Chain;

const RANKS: usize = 3;

fn on_ranks_with(config: Config, body: impl Fn(&Comm, i32) -> Result<()> + Sync) {
    let config = config.timeout(Some(Duration::from_secs(30)));
    let id = Id::new(&config).unwrap();
    let (config, body, joined) = (&config, &body, &std::sync::Barrier::new(RANKS));
    std::thread::scope(|threads| {
        for rank in 0..RANKS {
            threads.spawn(move || {
                let comm = Comm::new(&id, rank, RANKS, config);
                joined.wait(); // Else a failure that one rank provokes could end another's creation.
                body(&comm.unwrap(), rank as i32).unwrap();
            });
        }
    });
}

fn on_ranks(body: impl Fn(&Comm, i32) -> Result<()> + Sync) {
    on_ranks_with(Config::new().home(Home::Host), body);
}

#[test]
fn collectives_with_equal_blocks_give_every_rank_its_result() {
    on_ranks(|comm, me| {
        let mine = [10 * me, 10 * me + 1, 10 * me + 2];
        let (mut one, mut three) = ([0], [0; 3]);
        comm.run(all_reduce(&mine, &mut three, Op::Sum))?;
        assert_eq!(three, [30, 33, 36]);
        comm.run(reduce(&mine, &mut three[..if me == 1 { 3 } else { 0 }], Op::Max, 1))?;
        assert_eq!(three, if me == 1 { [20, 21, 22] } else { [30, 33, 36] });
        comm.run(reduce_scatter(&mine, &mut one, Op::Sum))?;
        assert_eq!(one, [30 + 3 * me]);
        comm.run(all_gather(&mine[..1], &mut three))?;
        assert_eq!(three, [0, 10, 20]);
        comm.run(gather(&mine[2..], &mut three, 2))?;
        assert_eq!(three, if me == 2 { [2, 12, 22] } else { [0, 10, 20] });
        comm.run(scatter(&mine, &mut one, 2))?;
        assert_eq!(one, [20 + me]);
        comm.run(all_to_all(&mine, &mut three))?;
        assert_eq!(three, [me, 10 + me, 20 + me]);
        comm.run(broadcast(&mut three, 1))?;
        assert_eq!(three, [1, 11, 21]);
        let mut half = [F16(0x3c00)];
        comm.run(all_reduce_in_place(&mut half, Op::Sum).prescale(F16(0x4000)))?;
        assert_eq!(half, [F16(0x4600)], "3 x 1.0 x 2.0");
        comm.run(barrier())
    });
}

#[test]
fn collectives_with_uneven_blocks_follow_counts_and_offsets() {
    on_ranks(|comm, me| {
        let (counts, count) = ([0, 1, 2], me as usize);
        let mut gathered = [-1; 4];
        comm.run(all_gather_v(&vec![me; count], &mut gathered, Blocks::at(&counts, &[0, 3, 0])))?;
        assert_eq!(gathered, [2, 2, -1, 1]);

        let mut sums = vec![0; count];
        comm.run(reduce_scatter_v(&[1, 2, 3], Blocks::packed(&counts), &mut sums, Op::Sum))?;
        assert_eq!(sums, [&[][..], &[3], &[6, 9]][count]);

        let expected: Vec<_> = (0..3).flat_map(|from| vec![from; count]).collect();
        let mut got = vec![-1; 3 * count];
        comm.run(all_to_all_v(&[me; 3], Blocks::packed(&counts), &mut got, Blocks::packed(&[count; 3])))?;
        assert_eq!(got, expected);

        let (mut got, mut recv_counts, mut recv_offsets) = ([-1; 6], [9; 3], [9; 3]);
        let blocks = DynamicBlocks {
            send_counts: (&[0, 1, 2]).into(),
            send_offsets: None,
            recv_counts: (&mut recv_counts).into(),
            recv_offsets: (&mut recv_offsets).into(),
        };
        comm.run(all_to_all_v_dynamic(&[me; 3], &mut got, blocks))?;
        assert_eq!(got[..3 * count], expected);
        assert_eq!((recv_counts, recv_offsets), ([me as u64; 3], [0, me as u64, 2 * me as u64]));
        Ok(())
    });
}

#[test]
fn the_hinted_algorithm_is_the_one_that_runs() {
    on_ranks(|comm, _| {
        for name in ["ring", "tree", "direct"] {
            let mut values = vec![1.5f32; 1000];
            comm.run(all_reduce_in_place(&mut values, Op::Sum).algorithm(name))?;
            assert_eq!(values, [4.5; 1000]);
            assert_eq!(comm.last_call()?.algorithm.split('/').next(), Some(name));
        }
        let error = comm.run(barrier().algorithm("no_such_module")).unwrap_err();
        assert!(error.message().contains("no_such_module"), "{error}");
        Ok(())
    });
}

#[test]
fn groups_and_requests_complete_even_if_leaked() {
    on_ranks(|comm, me| {
        let (next, previous) = ((comm.rank() + 1) % RANKS, (comm.rank() + 2) % RANKS);
        let (mine, mut got, mut sums) = (vec![me; 300_000], vec![-1; 300_000], [me]);
        scope(|scope| {
            let mut group = Group::new()?;
            group.add(comm, send(&mine, next))?;
            group.add(comm, recv(&mut got, previous))?;
            let exchange = scope.submit(group)?;
            #[allow(clippy::forget_non_drop)]
            std::mem::forget(scope.start(comm, all_reduce_in_place(&mut sums, Op::Sum))?);
            while !exchange.is_done() {
                std::thread::sleep(Duration::from_millis(1));
            }
            exchange.wait()
        })?;
        assert!(got.iter().all(|&value| value == previous as i32));
        assert_eq!(sums, [3]);
        Ok(())
    });
}

#[test]
fn short_buffers_are_refused_and_a_mismatch_names_both_counts() {
    on_ranks(|comm, me| {
        let overflowing = Blocks::at(&[1, 1, 1], &[0, 1, usize::MAX]);
        for refused in [comm.run(all_gather(&[1], &mut [0; 2])), comm.run(all_gather_v(&[1], &mut [0; 3], overflowing))]
        {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
        let error = comm.run(all_reduce_in_place(&mut vec![0; if me == 1 { 77 } else { 99 }], Op::Sum)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
        assert!(error.message().contains("77") && error.message().contains("99"), "{error}");
        Ok(())
    });
}

#[test]
fn another_thread_can_abort_a_waiting_call() {
    let config = Config::new().home(Home::Host);
    let id = Id::new(&config).unwrap();
    let idle = std::thread::spawn(move || Comm::new(&id, 1, 2, &Config::new().home(Home::Host)).unwrap());
    let comm = Comm::new(&id, 0, 2, &config).unwrap();
    let (_idle, monitor) = (idle.join().unwrap(), comm.monitor().clone());
    let aborter = std::thread::spawn(move || monitor.abort());
    assert_eq!(comm.run(barrier()).unwrap_err().kind(), ErrorKind::Aborted);
    aborter.join().unwrap().unwrap();
    assert_eq!(comm.monitor().status().unwrap_err().kind(), ErrorKind::Aborted);
}

#[test]
fn windows_and_split_communicators_carry_calls() {
    on_ranks(|comm, me| {
        let mut memory = Memory::<i32>::host(5000)?;
        memory.as_mut_slice().unwrap().fill(me);
        let window = Window::register(comm, &memory)?;
        comm.run(all_reduce_in_place(&mut memory, Op::Sum).windows(&window, &window))?;
        assert_eq!(memory.as_slice().unwrap(), [3; 5000]);

        let pair = comm.split((me != 1).then_some(0), -me, &Config::new())?;
        assert_eq!(pair.is_some(), me != 1);
        if let Some(pair) = pair {
            let mut members = [0; 2];
            pair.run(all_gather(&[me], &mut members))?;
            assert_eq!(members, [2, 0]);
        }
        Ok(())
    });
}

#[test]
fn calls_mix_registered_and_unregistered_buffers() {
    on_ranks(|comm, me| {
        let mut values = vec![me; 5000];
        let too_long = unsafe { Registration::new(comm, values.as_mut_ptr(), usize::MAX) };
        assert_eq!(too_long.err().map(|error| error.kind()), Some(ErrorKind::InvalidArgument));

        // Rank 1 registers nothing, so this would hang if registering were collective.
        let part = values[1000..].as_mut_ptr();
        let registration = (me != 1).then(|| unsafe { Registration::new(comm, part, 4000) }).transpose()?;
        comm.run(all_reduce_in_place(&mut values[1000..], Op::Sum))?;
        drop(registration);
        comm.run(all_reduce_in_place(&mut values, Op::Sum))?;
        assert_eq!(values, [vec![3; 1000], vec![9; 4000]].concat());
        Ok(())
    });
}

/// Offers the chain as a new collective, and as one whose estimate panics.
struct Vendor;

impl Module for Vendor {
    const NAME: &'static CStr = c"vendor";
    const VARIANTS: &'static [Variant] = &[
        Variant { pattern: Some(c"all_reduce"), ..Variant::new(c"renamed", c"vendor_sum") },
        Variant::new(c"broken", c"all_reduce"),
    ];

    fn estimate(&self, variant: usize, topology: &Topology, call: &Facts) -> std::result::Result<Estimate, Refusal> {
        assert_eq!(variant, 0);
        call.param(c"licence").ok_or(c"it needs a licence")?;
        Chain.estimate(0, topology, call)
    }

    fn plan(&self, _: usize, topology: &Topology, plan: &mut Plan) -> std::result::Result<(), Refusal> {
        Chain.plan(0, topology, plan)
    }
}

#[test]
fn modules_written_in_rust_run_and_their_panics_are_refusals() {
    let mut registry = Registry::new().unwrap();
    registry.add(Chain).unwrap();
    registry.add(Vendor).unwrap();
    assert_eq!(registry.add(Chain).unwrap_err().kind(), ErrorKind::Module);
    on_ranks_with(Config::new().home(Home::Host).registry(&registry), |comm, me| {
        let mut means = vec![f64::from(3 * me); 100_000];
        comm.run(all_reduce_in_place(&mut means, Op::Avg).algorithm("chain"))?;
        assert!(means.iter().all(|&mean| (mean - 3.0).abs() < 1e-12));
        assert_eq!(comm.last_call()?.algorithm, "chain/there_and_back");

        let mut sum = [0];
        comm.run(unsafe { custom("vendor_sum", &[me], &mut sum, 1, Op::Sum, 0) }.param("licence", 7))?;
        assert_eq!(sum, [3]);
        let error = comm.run(all_reduce_in_place(&mut sum, Op::Sum).algorithm("vendor/broken")).unwrap_err();
        assert!(error.message().contains("panicked"), "{error}");
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or TUTTI_CUDA_DRIVER set to the fake driver"]
fn device_pointers_work_on_a_stream() {
    on_ranks_with(Config::new().home(Home::Device(0)), |comm, me| {
        let (mut on_gpu, mut back) = (Memory::<i32>::device(0, RANKS)?, [0; RANKS]);
        comm.run(all_gather(&[me + 1], &mut on_gpu))?;
        unsafe {
            let buffer = Output::from_raw(on_gpu.as_mut_ptr(), RANKS);
            comm.enqueue(all_reduce_in_place(buffer, Op::Sum), Stream::DEFAULT)?;
        }
        comm.run(all_reduce(&on_gpu, &mut back, Op::Max).on_stream(Stream::DEFAULT))?;
        assert_eq!(back, [3, 6, 9]);
        assert_ne!(comm.last_call()?.kernel, "");
        Ok(())
    });
}

#[test]
fn newcomers_join_by_an_id_and_through_the_lobby() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap();
    // An accepted connection keeps the kernel from giving the port away, and still lets the library listen there.
    let _ends = (std::net::TcpStream::connect(port).unwrap(), listener.accept().unwrap());
    drop(listener);
    let config = Config::new().home(Home::Host).timeout(Some(Duration::from_secs(30)));
    let config = config.setting("TUTTI_LOBBY", port).setting("TUTTI_TOKEN", "the secret of Rust's test");
    let id = Id::new(&config).unwrap();
    let sums_ranks = |comm: Comm, rank| {
        let mut sum = [0];
        comm.run(all_reduce(&[comm.rank() as i32], &mut sum, Op::Sum)).unwrap();
        assert_eq!((comm.rank(), comm.size(), comm.info().unwrap().newcomers, sum), (rank, 5, 1, [10]));
    };
    let takes_in_last = |comm: Comm| {
        let (mut count, start) = (0, std::time::Instant::now());
        while count == 0 && start.elapsed() < Duration::from_secs(30) {
            scope(|scope| scope.newcomers(&comm, &mut count)?.wait()).unwrap();
        }
        let all = comm.grow(None, comm.newcomers().unwrap(), &Config::new()).unwrap();
        sums_ranks(all, comm.rank());
    };
    std::thread::scope(|threads| {
        threads.spawn(|| takes_in_last(Comm::new(&id, RANKS, RANKS + 1, &config).unwrap()));
        threads.spawn(|| sums_ranks(Comm::from_env(&config.clone().setting("TUTTI_NEWCOMER", "on")).unwrap(), 4));
        on_ranks_with(config.clone(), |comm, me| {
            assert_eq!(comm.grow(None, usize::MAX, &Config::new()).err().unwrap().kind(), ErrorKind::InvalidArgument);
            takes_in_last(comm.grow((me == 1).then_some(&id), 1, &Config::new())?);
            Ok(())
        });
    });
}

#[test]
fn ranks_recover_from_an_abort() {
    on_ranks(|comm, me| {
        comm.monitor().abort()?;
        let (child, mut all) = (comm.recover(&Config::new())?, [0; RANKS]);
        child.run(all_gather(&[me], &mut all))?;
        assert_eq!((all, comm.lost_ranks()?), ([0, 1, 2], vec![]));
        Ok(())
    });
}

#[test]
fn a_rank_that_is_always_late_is_named() {
    // A job of its own. Else a rank could take the job rank of another test that runs in this process.
    let config = Config::new().home(Home::Host).setting("TUTTI_TOKEN", "the job with a late rank");
    on_ranks_with(config.setting("TUTTI_INTERFACE", "lo"), |comm, me| {
        assert_eq!(comm.monitor().stragglers(None)?, vec![]);
        for _ in 0..32 {
            std::thread::sleep(Duration::from_millis(if me == 1 { 20 } else { 0 }));
            comm.run(barrier())?;
        }
        let worst = comm.monitor().stragglers(Some(Duration::from_secs(20)))?[0];
        assert_eq!((worst.rank, worst.job_rank, worst.process_id), (1, 1, std::process::id()));
        assert!(worst.late_by > Duration::from_millis(1) && worst.lost_share > 0.0, "{worst:?}");
        comm.run(barrier())
    });
}

/// Each rank has one token, and sends it to the experts of rank 0 and of the next rank.
fn dispatch_and_combine(comm: &Comm, me: i32, second_choice: i32) -> Result<()> {
    fn sized(call: Call<'_, u8>) -> Call<'_, u8> {
        call.param("experts", RANKS).param("top_k", 2).param("width", 4).param("max_tokens", 1)
    }
    let (token, choices) = ([me as f32 + 1.0; 4], [0, second_choice]);
    let (mut rows, mut counts, mut handle) = ([0.0f32; 16], [0], vec![0; 256]);
    let buffers = [
        NamedBuffer::input("tokens", &token),
        NamedBuffer::input("choices", &choices),
        NamedBuffer::output("rows", &mut rows),
        NamedBuffer::output("counts", &mut counts),
        NamedBuffer::output("handle", &mut handle),
    ];
    scope(|scope| scope.start(comm, sized(call_with("experts_dispatch", buffers)))?.wait())?;
    let firsts: Vec<_> = rows.iter().step_by(4).take(counts[0] as usize).copied().collect();
    assert_eq!(firsts, [&[1.0, 2.0, 3.0, 3.0][..], &[1.0], &[2.0]][me as usize]);

    let (mut sums, weights) = ([0.0f32; 4], [10.0f32.powi(me); 4]);
    let combine = |sums| {
        let read = [("rows", &rows[..]), ("row_weights", &weights)].map(|(name, data)| NamedBuffer::input(name, data));
        sized(call_with("experts_combine", read.into_iter().chain([NamedBuffer::input("handle", &handle), sums])))
    };
    let refusal = comm.run(combine(NamedBuffer::input("sums", &token))).unwrap_err();
    assert!(refusal.kind() == ErrorKind::InvalidArgument && refusal.message().contains("sums"), "{refusal}");
    let mut group = Group::new()?;
    group.add(comm, combine(NamedBuffer::output("sums", &mut sums)))?;
    group.run()?;
    assert_eq!(sums, [[11.0, 202.0, 6.0][me as usize]; 4]);
    Ok(())
}

#[test]
fn tokens_reach_their_experts_and_a_wrong_expert_is_invalid_data() {
    on_ranks(|comm, me| dispatch_and_combine(comm, me, (me + 1) % 3));
    on_ranks(|comm, me| {
        let error = dispatch_and_combine(comm, me, 77).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData, "{error}");
        Ok(())
    });
}

#[test]
fn a_modules_reduction_serves_as_an_op() {
    let mut registry = Registry::new().unwrap();
    let path = std::env::var("TEST_REDUCTIONS").expect("TEST_REDUCTIONS names the module of examples/reductions");
    unsafe { registry.add_path(path) }.unwrap();
    on_ranks_with(Config::new().home(Home::Host).registry(&registry), |comm, me| {
        let argmax = comm.op("arg_max")?;
        let scores = [[1.0f32, -2.0, 0.0], [3.0, -4.0, 0.0], [2.0, -1.0, 0.0]][me as usize];
        let mine: Vec<u32> = scores.iter().flat_map(|score| [score.to_bits(), me as u32]).collect();
        let (mut all, mut own) = ([0; 6], [0; 2]);
        comm.run(argmax.all_reduce(&mine, &mut all))?;
        assert_eq!(all, [3.0f32.to_bits(), 1, (-1.0f32).to_bits(), 2, 0, 0]);
        comm.run(argmax.reduce_scatter(&mine, &mut own))?;
        assert_eq!(own, all[2 * me as usize..][..2]);
        assert!(comm.op("median").unwrap_err().message().contains("arg_max"));
        Ok(())
    });
}
