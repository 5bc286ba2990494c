"""One batched core, and the adapters that Gymnasium and Stable-Baselines3 see."""
