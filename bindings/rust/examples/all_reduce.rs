//! Run with `tutti run -n 4 target/debug/examples/all_reduce`.
use tutti::{Comm, Config, Op};

fn main() -> tutti::Result<()> {
    let comm = Comm::from_env(&Config::new())?;
    let mut values: Vec<_> = (0..1000).map(|i| (comm.rank() + i) as f32).collect();
    comm.run(tutti::all_reduce_in_place(&mut values, Op::Sum))?;
    let algorithm = comm.last_call()?.algorithm;
    println!("Rust rank {} of {}: last sum {}, by {algorithm}", comm.rank(), comm.size(), values[999]);
    Ok(())
}
