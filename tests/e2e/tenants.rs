//! One tenant can neither take the host down with what it writes, nor keep another waiting.

mod crowds;
mod odd_objects;
mod turns;
