//! The memory that the compiler, the loaded code and all calls share.

mod allocator;
mod allowance;
mod budget;
#[cfg(test)]
mod tests;

pub use allocator::return_freed_memory;
pub use allowance::{Allowance, CallMemory};
pub use budget::{Budget, Holder, Reservation};
