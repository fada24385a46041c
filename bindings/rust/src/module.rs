//! Write an algorithm in Rust. Its plans run on the host, on GPUs and across machines.
//!
//! Implement [`Module`], and then pass it to [`Registry::add`](crate::Registry::add) or build a `cdylib` with
//! [`export_module!`](crate::export_module). `<tutti/module.h>` explains blocks, parts, channels and steps.
use crate::sys;
use std::ffi::{c_char, c_void, CStr};
use std::panic::{catch_unwind, AssertUnwindSafe};

/// What the plans of all ranks have in common.
pub type Shape = sys::tutti_shape_t;

/// Static text that says why not.
pub type Refusal = &'static CStr;

/// An algorithm. `estimate` and `plan` depend on their arguments alone, so that all ranks choose alike. A panic in
/// either is a refusal.
pub trait Module: Send + Sync + 'static {
    /// Lower-case letters, digits and underscores.
    const NAME: &'static CStr;
    /// Ranks with different versions refuse each other.
    const VERSION: u32 = 0;
    /// What it offers. The `variant` arguments index this list.
    const VARIANTS: &'static [Variant];

    /// Prices a call or declines it.
    fn estimate(&self, variant: usize, topology: &Topology, call: &Facts) -> Result<Estimate, Refusal>;

    /// Writes the plan of `plan.rank`, which may be any rank.
    fn plan(&self, variant: usize, topology: &Topology, plan: &mut Plan) -> Result<(), Refusal>;
}

/// One way to run one collective.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// Lower-case letters, digits and underscores.
    pub name: &'static CStr,
    /// A standard collective, such as "all_reduce", or a new name for [`custom`](crate::custom).
    pub collective: &'static CStr,
    /// For a new collective: the standard one whose buffers and data flow it has.
    pub pattern: Option<&'static CStr>,
    /// It folds all ranks' inputs in one step, in rank order.
    pub reproducible: bool,
}

impl Variant {
    /// A variant of a standard collective.
    pub const fn new(name: &'static CStr, collective: &'static CStr) -> Self {
        Self { name, collective, pattern: None, reproducible: false }
    }
}

/// Where the ranks are. An island is a set of ranks with fast links among them.
pub struct Topology<'a>(&'a sys::tutti_topology_t);

impl Topology<'_> {
    fn per_rank(&self, table: *const i32) -> &[i32] {
        unsafe { std::slice::from_raw_parts(table, self.0.rank_count as usize) }
    }

    /// All ranks, near ones side by side.
    pub fn order(&self) -> &[i32] {
        self.per_rank(self.0.order)
    }

    /// Each rank's index in [`order`](Self::order).
    pub fn position(&self) -> &[i32] {
        self.per_rank(self.0.position)
    }

    /// Each rank's island.
    pub fn island_of(&self) -> &[i32] {
        self.per_rank(self.0.island_of)
    }

    /// Each rank's machine.
    pub fn machine_of(&self) -> &[i32] {
        self.per_rank(self.0.machine_of)
    }

    /// The slowest link class inside any island, as an index for [`Estimate`].
    pub fn inner_class(&self) -> usize {
        self.0.inner_class as usize
    }

    /// The slowest link class between any two ranks.
    pub fn outer_class(&self) -> usize {
        self.0.outer_class as usize
    }
}

/// What all ranks agree on about a call.
pub struct Facts<'a>(&'a sys::tutti_call_facts_t);

impl Facts<'_> {
    /// Bytes in a block.
    pub fn block_bytes(&self) -> u64 {
        self.0.count * u64::from(self.0.element_bytes)
    }

    /// The value of one of the caller's parameters.
    pub fn param(&self, key: &CStr) -> Option<&CStr> {
        let mut params = (0..self.0.param_count as usize).map(|index| unsafe { *self.0.params.add(index) });
        let found = params.find(|param| unsafe { CStr::from_ptr(param.key) } == key)?;
        Some(unsafe { CStr::from_ptr(found.value) })
    }

    /// The count, type, op, root and flags.
    pub fn raw(&self) -> &sys::tutti_call_facts_t {
        self.0
    }
}

/// What a call would cost. The core turns it into a time.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// Passed on to [`Module::plan`].
    pub shape: Shape,
    /// Links of each class on the longest chain of dependent steps.
    pub hops: [f64; sys::TUTTI_LINK_CLASS_SLOTS as usize],
    /// Most payload that one rank sends, or receives, over each class.
    pub bytes: [f64; sys::TUTTI_LINK_CLASS_SLOTS as usize],
    /// Most link operands that one rank's plan sends to, or receives from.
    pub messages: f64,
}

/// A source or destination of a step.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Operand(sys::tutti_operand_t);

impl Operand {
    fn new(kind: i32, index: i32) -> Self {
        Self(sys::tutti_operand_t { kind: kind as u8, index, ..Default::default() })
    }

    /// A part of a block of the input.
    pub fn input(block: i32) -> Self {
        Self::new(sys::TUTTI_OPERAND_INPUT, block)
    }

    /// A part of a block of the output.
    pub fn output(block: i32) -> Self {
        Self::new(sys::TUTTI_OPERAND_OUTPUT, block)
    }

    /// A scratch tile.
    pub fn scratch(slot: i32) -> Self {
        Self::new(sys::TUTTI_OPERAND_SCRATCH, slot)
    }

    /// The bulk link from or to `peer`.
    pub fn link(peer: i32) -> Self {
        Self::new(sys::TUTTI_OPERAND_LINK, peer)
    }

    /// Puts a link on another wire, such as [`sys::TUTTI_WIRE_FLAGGED`].
    pub fn wire(self, wire: i32) -> Self {
        Self(sys::tutti_operand_t { wire: wire as u8, ..self.0 })
    }

    /// Tells apart links between the same ranks.
    pub fn tag(self, tag: u16) -> Self {
        Self(sys::tutti_operand_t { tag, ..self.0 })
    }

    /// Says how many ranks' inputs a source holds. Averages need it.
    pub fn weight(self, weight: u32) -> Self {
        Self(sys::tutti_operand_t { weight, ..self.0 })
    }
}

/// Collects one rank's plan. A bad step is reported once the plan is complete.
pub struct Plan<'a> {
    /// Whose plan it is.
    pub rank: i32,
    /// The call's root, or 0.
    pub root: i32,
    /// What the estimate said.
    pub shape: &'a Shape,
    builder: *mut sys::tutti_plan_builder_t,
}

impl Plan<'_> {
    /// Starts a channel.
    pub fn channel(&mut self) {
        unsafe { (*self.builder).add_channel.expect("the library sets it")(self.builder) }
    }

    /// Appends a step, which folds `sources` in order and writes the result to all `destinations`.
    pub fn step(&mut self, part: u32, sources: &[Operand], destinations: &[Operand]) {
        self.step_for_block(0, part, sources, destinations);
    }

    /// As [`step`](Self::step), where blocks differ in length and no operand says whose block is carried.
    pub fn step_for_block(&mut self, block: i32, part: u32, sources: &[Operand], destinations: &[Operand]) {
        let step = sys::tutti_step_t {
            part,
            block,
            source_count: sources.len() as u32,
            destination_count: destinations.len() as u32,
            sources: sources.as_ptr().cast(),
            destinations: destinations.as_ptr().cast(),
            ..Default::default()
        };
        unsafe { (*self.builder).add_step.expect("the library sets it")(self.builder, &step) }
    }
}

fn refusal_of(body: impl FnOnce() -> Result<(), Refusal>) -> *const c_char {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(c"the module panicked"));
    outcome.err().map_or(std::ptr::null(), CStr::as_ptr)
}

unsafe extern "C" fn estimate<M: Module>(
    module: *mut c_void,
    variant: u32,
    topology: *const sys::tutti_topology_t,
    call: *const sys::tutti_call_facts_t,
    answer: *mut sys::tutti_estimate_t,
) {
    (*answer).declined = refusal_of(|| {
        let Estimate { shape, hops, bytes, messages } =
            (*module.cast::<M>()).estimate(variant as usize, &Topology(&*topology), &Facts(&*call))?;
        *answer = sys::tutti_estimate_t { shape, hops, bytes, messages, ..*answer };
        Ok(())
    });
}

unsafe extern "C" fn plan<M: Module>(
    module: *mut c_void,
    variant: u32,
    topology: *const sys::tutti_topology_t,
    shape: *const Shape,
    root: i32,
    rank: i32,
    builder: *mut sys::tutti_plan_builder_t,
) -> *const c_char {
    let mut plan = Plan { rank, root, shape: &*shape, builder };
    refusal_of(|| (*module.cast::<M>()).plan(variant as usize, &Topology(&*topology), &mut plan))
}

/// Builds the C table of a module, which lives as long as the process. Add kernels to it for hot cases, if any.
pub fn leak_table<M: Module>(module: M) -> &'static mut sys::tutti_module_t {
    let variants = M::VARIANTS.iter().map(|variant| sys::tutti_variant_t {
        flags: if variant.reproducible { sys::TUTTI_VARIANT_REPRODUCIBLE as u32 } else { 0 },
        name: variant.name.as_ptr(),
        collective: variant.collective.as_ptr(),
        pattern: variant.pattern.map_or(std::ptr::null(), CStr::as_ptr),
        ..Default::default()
    });
    Box::leak(Box::new(sys::tutti_module_t {
        abi_version: sys::TUTTI_MODULE_ABI as u32,
        version: M::VERSION,
        name: M::NAME.as_ptr(),
        user_data: Box::into_raw(Box::new(module)).cast(),
        variants: variants.collect::<Vec<_>>().leak().as_ptr(),
        variant_count: M::VARIANTS.len() as u32,
        estimate: Some(estimate::<M>),
        plan: Some(plan::<M>),
        ..Default::default()
    }))
}

/// Makes a `cdylib` a module that any program finds on `TUTTI_MODULE_PATH`.
#[macro_export]
macro_rules! export_module {
    ($module:expr) => {
        #[no_mangle]
        extern "C" fn tutti_module_entry(_abi_version: u32) -> *const $crate::sys::tutti_module_t {
            static TABLE: ::std::sync::OnceLock<usize> = ::std::sync::OnceLock::new();
            *TABLE.get_or_init(|| ::std::ptr::from_mut($crate::module::leak_table($module)) as usize) as *const _
        }
    };
}
