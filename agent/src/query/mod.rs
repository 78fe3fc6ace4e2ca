//! Single queries of an SMA, the SA, a PMA or ibacm.
