"""The files of microscopes and photon counters, each through its own library."""
