from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from gaingym.sb3 import make_vec_env

env = VecNormalize(make_vec_env("gaingym/Slalom-v0", 64, kp=100, kd=20, gust=1.0), gamma=0.97)
settings = {"n_steps": 64, "batch_size": 1024, "gamma": 0.97, "ent_coef": 0.03}
model = PPO("MlpPolicy", env, 1e-3, seed=0, verbose=1, **settings)
model.learn(1_000_000).save("ppo.zip")
env.save("vecnormalize.pkl")
