"""Several observations of one scene, or one on a finer grid."""
