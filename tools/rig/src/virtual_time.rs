//! The simulated fabric as a transport whose clock moves only when there is nothing to do.
