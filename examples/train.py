from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from gaingym.sb3 import make_vec_env

env = make_vec_env("gaingym/Slalom-v0", n_envs=64, kp=100, kd=20, gust=1.0)
env = VecNormalize(env, gamma=0.97)
model = PPO("MlpPolicy", env, 1e-3, n_steps=64, batch_size=1024, gamma=0.97, seed=0, verbose=1)
model.learn(500_000).save("ppo.zip")
env.save("vecnormalize.pkl")
