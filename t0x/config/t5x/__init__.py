"""gin files that were written for T5X, translated into t0x's own settings. T5X itself is never imported."""
