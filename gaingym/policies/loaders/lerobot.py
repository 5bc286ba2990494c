"""A LeRobot checkpoint. `deployment/lerobot.py` adds the settings that only its dataset records."""

from gaingym.envs.core import Core
from gaingym.policies.forms import Range
from gaingym.policies.lerobot.checkpoint import Checkpoint, require_lerobot
from gaingym.policies.lerobot.fit import check_fit
from gaingym.policies.lerobot.keys import ACTION
from gaingym.policies.spec import LoadOptions, PolicySpec, stored_fields
from gaingym.policies.trained import TrainedPolicy
from gaingym.tasks.loading import task_name

DESCRIPTION = "a LeRobot checkpoint (a folder with config.json), or the training run that holds it"
ORDER = 20


def recognises(source: str) -> bool:
    return Checkpoint.find(source) is not None


def read_spec(source: str, options: LoadOptions) -> PolicySpec:
    """Reads the checkpoint's configuration. The network is built only by `load`."""
    require_lerobot(source)
    checkpoint = Checkpoint.find(source)
    assert checkpoint is not None

    def load(span: Range, core: Core | None) -> TrainedPolicy:
        from gaingym.policies.lerobot.policy import Loaded

        task = ""
        if core is not None:
            check_fit(checkpoint, core)
            task = task_name(core.settings.task)
        return TrainedPolicy(Loaded(checkpoint, task).as_policy(), *checkpoint.widened(span))

    stored = stored_fields(checkpoint.settings or checkpoint.execution)
    return PolicySpec(
        source=source,
        load=load,
        name=f"lerobot-{checkpoint.config['type']}",
        command_size=checkpoint.features[ACTION][0],
        checkpoint=checkpoint,
        **stored,
    )
