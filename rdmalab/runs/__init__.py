"""Many scenarios at once: sweeps and the check matrix."""
