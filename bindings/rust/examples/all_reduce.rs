//! Run with `tutti run -n 4 target/debug/examples/all_reduce`.
use tutti::{Comm, Config, Op};

fn main() -> tutti::Result<()> {
    let comm = Comm::from_env(&Config::new())?;
    let mut values = vec![comm.rank() as f32 + 1.0; 1024];
    comm.run(tutti::all_reduce_in_place(&mut values, Op::Sum).prefer("ring"))?;
    println!("Rust rank {} of {}: sum {} by {}", comm.rank(), comm.size(), values[1023], comm.last_call()?.algorithm);
    Ok(())
}
