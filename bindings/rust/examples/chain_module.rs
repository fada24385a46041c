//! A module in Rust: an all-reduce that folds along a chain of ranks and passes the result back.
//! Check it with `tutti verify target/debug/examples/libchain_module.so`.
use std::ffi::CStr;
use tutti::module::{Estimate, Facts, Module, Operand, Plan, Refusal, Topology, Variant};

pub struct Chain;

impl Module for Chain {
    const NAME: &'static CStr = c"chain";
    const VARIANTS: &'static [Variant] = &[Variant::new(c"there_and_back", c"all_reduce")];

    fn estimate(&self, _variant: usize, topology: &Topology, call: &Facts) -> Result<Estimate, Refusal> {
        let links = topology.order().len() - 1;
        if links == 0 {
            return Err(c"a chain needs two ranks");
        }
        let mut estimate = Estimate { messages: 2.0, ..Estimate::default() };
        estimate.shape.max_links = 2;
        // A tile goes there and back before the next one starts, so nothing overlaps.
        estimate.hops[topology.outer_class()] = 2.0 * links as f64;
        estimate.bytes[topology.outer_class()] = 2.0 * links as f64 * call.block_bytes() as f64;
        Ok(estimate)
    }

    fn plan(&self, _variant: usize, topology: &Topology, plan: &mut Plan) -> Result<(), Refusal> {
        let place = topology.position()[plan.rank as usize] as usize;
        let link_at = |place: usize| topology.order().get(place).map(|&rank| Operand::link(rank));
        let (before, after) = (place.checked_sub(1).and_then(link_at), link_at(place + 1));
        let so_far = before.map(|link| link.weight(place as u32));
        let sources: Vec<_> = so_far.into_iter().chain([Operand::input(0)]).collect();
        let results: Vec<_> = before.into_iter().chain([Operand::output(0)]).collect();

        plan.channel();
        if let Some(after) = after {
            plan.step(0, &sources, &[after]);
            plan.step(0, &[after], &results);
        } else {
            plan.step(0, &sources, &results);
        }
        Ok(())
    }
}

tutti::export_module!(Chain);
