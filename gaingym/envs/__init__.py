"""The batched simulation core, and its adapters for Gymnasium and Stable-Baselines3."""
