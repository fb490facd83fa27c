"""NonMaxSuppression and regions of interest."""
