//! This device in a fleet: the pack in force, and the shipper.

mod enrollment;
mod held;
mod in_force;
mod managed;
mod offer;
mod round;
mod shipper;

pub(crate) use enrollment::Progress;
pub(crate) use in_force::Fleet;
pub(crate) use managed::MANAGED_FOLDER;
pub(crate) use shipper::{Device, Shipper};
