"""What each toolchain accepts: one data file per target, and the loader."""
