"""Drawing. A process has one OpenGL back end, so each test runs in its own process."""

import json
import os
import shutil
import subprocess
import sys
from ctypes.util import find_library

import pytest

PREAMBLE = "import json, gymnasium, gaingym, numpy as np\n"
NO_EGL_DRIVER = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent"}
PROBE = "import mujoco; mujoco.GLContext(8, 8).make_current()"


def python(program, backend, before=(), **variables):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    env |= {"MUJOCO_GL": backend} if backend else {}
    env |= variables
    command = [*before, sys.executable, "-c", program]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def answer(done):
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def draw():
    for backend in ("egl", "osmesa", "cgl"):
        if python(PROBE, backend).returncode == 0:
            return lambda program: answer(python(PREAMBLE + program, None))
    pytest.skip("no OpenGL back end")


def test_another_thread_and_another_renderer_leave_the_frames_alone(draw):
    before, in_thread, after = draw("""
import contextlib, mujoco
from concurrent.futures import ThreadPoolExecutor
env = gymnasium.make("gaingym/Pick-v0", cameras=["front"])
brightness = lambda: env.reset(seed=0)[0]["pixels"]["front"].mean()
before, in_thread = brightness(), ThreadPoolExecutor(1).submit(brightness).result()
brightness()
# Without a context of its own, this renderer would take any that is current.
with contextlib.suppress(mujoco.FatalError):
    mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>")).close()
print(json.dumps([before, in_thread, brightness()]))
""")
    assert before == in_thread == after > 100


def test_a_back_end_that_does_not_exist_is_bad_input():
    done = python("import gaingym.cli as c; exit(c.main(['predict', '--help']))", "nonsense")
    assert done.returncode == 2
    assert done.stderr.startswith("gaingym: error: invalid value for environment variable")


def test_a_process_forked_after_drawing_is_refused_instead_of_hanging(draw):
    message = draw("""
import os
env = gymnasium.make("gaingym/Reach-v0", cameras=["front"])
env.reset()
if os.fork() == 0:
    try:
        env.reset()
    except gaingym.errors.GaingymError as error:
        print(json.dumps(str(error)), flush=True)
    os._exit(0)
os.wait()
""")
    assert 'context="spawn"' in message


def test_frames_show_each_tasks_markers_and_the_gust_and_leave_the_physics_alone(draw):
    seen = draw("""
def shown(frame):
    r, g, b = frame.astype(int).transpose(2, 0, 1)
    colours = {
        "object": (r > 2 * g) & (r > 2 * b),
        "goal": (g > 1.4 * r) & (g > 1.4 * b),
        "path": (g > 2.5 * r) & (abs(g - b) < 0.15 * g),
        "gust": (b > 2 * g) & (r > 1.3 * g),
    }
    return {name for name, pixels in colours.items() if pixels.sum() > 20}

seen = {}
for task, arm, gust in [
    ("Slalom", "planar2", 2), ("Slalom", "spatial7", 0), ("Push", "planar2", 0),
    ("Reach", "spatial7", 0), ("Track", "mass", 0),
]:
    env, blind = (
        gymnasium.make(f"gaingym/{task}-v0", arm=arm, gust=gust, render_mode=mode)
        for mode in ("rgb_array", None)
    )
    env.reset(seed=0), blind.reset(seed=0)
    frames, action = [env.render()], np.full(env.action_space.shape, 0.3)
    for _ in range(4):
        assert (env.step(action)[0] == blind.step(action)[0]).all()
        frames.append(env.render())
    assert frames[0].shape == (480, 640, 3) and frames[0].dtype == np.uint8
    assert (frames[0] != frames[-1]).any()
    seen[f"{task} {arm}"] = sorted(set().union(*map(shown, frames)))
    env.close()
print(json.dumps(seen))
""")
    assert seen == {
        "Slalom planar2": ["goal", "gust", "object", "path"],
        "Slalom spatial7": ["goal", "object", "path"],
        "Push planar2": ["goal", "object"],
        "Reach spatial7": ["goal", "path"],
        "Track mass": ["goal"],
    }


def test_two_cameras_do_not_disturb_each_other_and_need_no_closing(draw):
    assert (
        draw("""
envs = [gymnasium.make("gaingym/Slalom-v0", render_mode="rgb_array") for _ in range(3)]
frames = []
for env in envs:
    env.reset(seed=0)
    frames.append(env.render())
envs[0].close()
frames += [envs[2].render(), envs[1].render(), envs[0].render()]
print(json.dumps([bool((frame == frames[0]).all()) for frame in frames]))
""")
        == [True] * 6
    )


@pytest.mark.gym_api
def test_record_video_writes_a_frame_a_step_at_the_control_rate(draw, tmp_path):
    pytest.importorskip("moviepy")
    imageio = pytest.importorskip("imageio.v2")
    draw(f"""
env = gymnasium.make("gaingym/Track-v0", steps=6, control_hz=10, render_mode="rgb_array")
env = gymnasium.wrappers.RecordVideo(env, {str(tmp_path)!r})
env.reset(seed=0)
for _ in range(6):
    env.step(np.full(2, 0.05))
env.close()
print("null")
""")
    (clip,) = tmp_path.glob("*.mp4")
    with imageio.get_reader(clip) as reader:
        assert reader.get_meta_data()["fps"] == 10
        assert reader.count_frames() == 7


@pytest.mark.gym_api
def test_batches_draw_each_simulation(draw):
    pytest.importorskip("stable_baselines3")
    assert draw("""
env = gaingym.sb3.make_vec_env("gaingym/Reach-v0", 2, seed=0, render_mode="rgb_array")
env.reset()
frames = env.get_images()
assert (frames[0] != frames[1]).any()
if not gymnasium.__version__.startswith("0."):
    vector = gymnasium.make_vec("gaingym/Reach-v0", 2, render_mode="rgb_array")
    vector.reset(seed=0)
    assert np.array_equal(vector.render(), frames)
    vector.close()
print(json.dumps(env.render().shape))
""") == [960, 640, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize(
    ("backend", "remedy"),
    [
        (None, "apt install libegl1"),
        ("egl", "MUJOCO_GL=egl"),
        ("disable", "Unset"),
        ("glfw", "Unset"),
    ],
)
def test_without_a_back_end_only_drawing_fails_and_it_names_the_remedy(backend, remedy):
    program = """
import gaingym.envs.opengl
gaingym.envs.opengl.find_library = lambda name: None
messages = []
for mode in ("rgb_array", "human"):
    env = gymnasium.make("gaingym/Slalom-v0", render_mode=mode)
    try:
        env.reset()
        env.step(np.zeros(2))
        env.render()
    except gaingym.errors.MissingDependencyError as error:
        messages.append(str(error))
    env.close()
print(json.dumps(messages))
"""
    offscreen, window = answer(python(PREAMBLE + program, backend, **NO_EGL_DRIVER))
    assert remedy in offscreen
    assert "\n" not in offscreen
    assert "no display" in window


@pytest.mark.parametrize(
    ("backend", "variables", "used"),
    [
        (None, {}, "egl"),
        (None, {"DISPLAY": ":987"}, "egl"),
        (None, NO_EGL_DRIVER, "osmesa"),
        ("osmesa", {}, "osmesa"),
    ],
)
def test_a_server_draws_with_the_back_end_that_is_stated_or_works(backend, variables, used):
    if not (find_library("EGL") and find_library("OSMesa")):
        pytest.skip("needs both EGL and OSMesa")
    program = """
import mujoco, os
env = gymnasium.make("gaingym/Pick-v0", cameras="front")
colours = len(np.unique(env.reset(seed=0)[0]["pixels"]["front"]))
print(json.dumps([os.environ["PYOPENGL_PLATFORM"], colours > 20]))
"""
    assert answer(python(PREAMBLE + program, backend, **variables)) == [used, True]


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="no virtual display")
def test_a_window_follows_the_arm_and_python_exits_cleanly_with_one_left_open():
    display = ("xvfb-run", "--auto-servernum")
    if python(PROBE, "glfw", display).returncode:
        pytest.skip("no OpenGL on the virtual display")
    program = """
env = gymnasium.make("gaingym/Slalom-v0", render_mode="human")
obs, _ = env.reset(seed=0)
for _ in range(5):
    obs = env.step(env.unwrapped.expert(obs))[0]
drawn = env.unwrapped._camera.drawing.data.qpos.tolist()
assert env.render() is None
env.close()
env.reset()
print(json.dumps(drawn == obs[:2].tolist()))
"""
    assert answer(python(PREAMBLE + program, "glfw", display))


def test_cameras_see_the_scene_and_no_aid_alone_or_in_a_batch(draw):
    seen = draw("""
import copy
from gaingym.envs.core import Core

def where_red(image):
    r, g, b = image.astype(int).transpose(2, 0, 1)
    return np.argwhere((r > 2 * g) & (r > 2 * b)).mean(axis=0)

settings = {"cameras": ["front", "wrist"], "image_size": (48, 64), "gust": 3.0}
env = gymnasium.make("gaingym/Pick-v0", render_mode="rgb_array", width=100, height=60, **settings)
batch = Core("pick", 8, **settings)
batch.reset(4, np.arange(8))
starts = batch.present(batch.obs, batch.state)["pixels"]["front"]
columns = [where_red(image)[1] for image in starts]
seen = {"follows": np.corrcoef(columns, batch.state.object[:, 1])[0, 1]}
obs, _ = env.reset(seed=4)
for _ in range(3):
    action = env.unwrapped.expert(obs)
    obs = env.step(action)[0]
    batch.step(np.tile(env.unwrapped.to_command(action), (8, 1)))
together = batch.present(batch.obs, batch.state)["pixels"]
seen["same"] = all(np.array_equal(obs["pixels"][k], together[k][0]) for k in together)
seen["shapes"] = [env.render().shape, obs["pixels"]["wrist"].shape, obs in env.observation_space]
twin = copy.deepcopy(env)
batch.cameras.close()
seen["copied"] = np.array_equal(*(e.step(action)[0]["pixels"]["front"] for e in (env, twin)))
slalom = gymnasium.make("gaingym/Slalom-v0", cameras="front", image_size=200, gust=3.0)
slalom.reset(seed=0)
r, g, b = slalom.step(np.zeros(2))[0]["pixels"]["front"].astype(int).transpose(2, 0, 1)
aids = ((b > 2 * g) & (r > 1.3 * g)) | ((g > 2.5 * r) & (abs(g - b) < 0.15 * g))
seen["aids and posts"] = [int(aids.sum()), bool(((r > 2 * g) & (r > 2 * b)).any())]
print(json.dumps(seen))
""")
    assert seen.pop("follows") > 0.95
    shapes = [[60, 100, 3], [48, 64, 3], True]
    assert seen == {"same": True, "shapes": shapes, "copied": True, "aids and posts": [0, True]}


@pytest.mark.gym_api
def test_recorded_images_come_back_whole_from_both_formats(draw):
    pytest.importorskip("minari")
    assert (
        draw("""
import os, minari
from gaingym import data
from gaingym.retarget.retargeting import retarget
from gaingym.envs.setup import Setup
from gaingym.measure.recording import record

demos = record(Setup("pick", {"arm": "so101", "cameras": ["wrist"], "image_size": 40}), 2)
first, same = demos[0].images["wrist"], []
for format in ("minari", "lerobot"):
    data.write(demos, f"sets/{format}-v0", format)
    back = data.read(f"sets/{format}-v0")
    same.append(np.array_equal(back[0].images["wrist"][: len(first) - 1], first[:-1]))
    same.append(np.array_equal(back[1].observations, demos[1].observations))
os.environ["MINARI_DATASETS_PATH"] = "sets"
theirs = minari.load_dataset("minari-v0")
same.append(np.array_equal(theirs[0].observations["pixels"]["wrist"], first))
again = theirs.recover_environment().reset(seed=demos[0].stream[0])[0]
same.append(np.array_equal(again["pixels"]["wrist"], first[0]))
same.append(np.array_equal(retarget(back, kp=30).episodes[0].images["wrist"][0], first[0]))
print(json.dumps(same))
""")
        == [True] * 7
    )


@pytest.mark.imitation
def test_bc_learns_from_images_alone_and_is_saved(draw):
    seen = draw("""
from gaingym.envs.setup import Setup
from gaingym.learning import Job
from gaingym.measure.rollout import rollout
from gaingym.policies import TrainedPolicy
from gaingym_baselines import bc

setup = Setup("pick", {"cameras": ["front"], "image_size": 48, "max_episode_steps": 1})
job = Job(setup, demos=300)
TrainedPolicy(bc.train(job, batches=400), *job.span).save("policy.npz")
policy, core = TrainedPolicy.load("policy.npz"), setup.core()
fresh = rollout(setup, None, 99, 30)
obs = core.present(fresh.observations[:, 0], fresh.states[:, 0])
commands = policy(obs)
obs["environment_state"][:] = 0
# How the elbow should move depends on how far out the cube is, which only the image shows.
fit = np.corrcoef(commands[:, 3], fresh.commands[:, 0, 3])[0, 1]
ran = rollout(setup, policy, 99, 30).commands[:, 0]
same = np.array_equal(commands, policy(obs))
print(json.dumps([fit, same, np.allclose(ran, commands, atol=1e-5)]))
""")
    assert seen[0] > 0.5
    assert seen[1:] == [True, True]
