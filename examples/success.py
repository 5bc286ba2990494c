"""How often a trained model succeeds. The other examples end with this."""

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from gaingym.measure.intervals import wilson


def report(model: BaseAlgorithm, env: VecEnv) -> None:
    """Run the first episode of each simulation in the fresh batch `env`, and print the result."""
    scaling = model.get_vec_normalize_env()
    obs, results = env.reset(), {}
    while len(results) < env.num_envs:
        inputs = scaling.normalize_obs(obs) if scaling else obs
        obs, _, dones, infos = env.step(model.predict(inputs, deterministic=True)[0])
        # Counting later episodes too would favour the short ones.
        for row in dones.nonzero()[0]:
            results.setdefault(row, infos[row]["is_success"])
    wins, runs = sum(results.values()), len(results)
    low, high = wilson(wins, runs)
    print(f"Success in {wins} of {runs} runs (95 % interval {low:.1%} to {high:.1%})")
