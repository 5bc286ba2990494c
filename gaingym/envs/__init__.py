"""One batched core, and the thin faces that Gymnasium and Stable-Baselines3 see."""
