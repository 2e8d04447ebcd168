"""Each equation once, in the stock ops of `xp`: for fallback, export and second order."""
