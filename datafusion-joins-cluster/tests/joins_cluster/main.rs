//! Coordinators and workers in one process, talking over loopback. The tests with processes of their
//! own are the command line's.

mod buckets;
mod cluster;
mod conditions;
mod faults;
mod joins;
mod portability;
mod random;
mod replicas;
mod scans;
mod setup;
