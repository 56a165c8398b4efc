"""Local polynomial smoothers: kernels, weights, binned sums and bandwidth choice."""
