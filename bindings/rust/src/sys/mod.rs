//! The C API as it is. The headers document it.
#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{c_char, c_void};

macro_rules! zero_by_default {
    ($name:ident $(, $size:ident)?) => {
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are numbers, raw pointers and optional functions.
                let zeroed: Self = unsafe { std::mem::zeroed() };
                $(let zeroed = Self { $size: std::mem::size_of::<Self>() as u32, ..zeroed };)?
                zeroed
            }
        }
    };
}

#[rustfmt::skip]
mod device;
#[rustfmt::skip]
mod module;
#[rustfmt::skip]
mod tutti;

pub use self::device::*;
pub use self::module::*;
pub use self::tutti::*;
