"""A function, class or object in the user's own code, named as `module:name`."""

from pathlib import Path

from gaingym.envs.core import Core
from gaingym.importing import import_named
from gaingym.policies import forms
from gaingym.policies.spec import LoadOptions, PolicySpec
from gaingym.policies.trained import TrainedPolicy

DESCRIPTION = "module:function or module:Class"
ORDER = 100  # after every kind of file, because a path may contain a colon too


def recognises(source: str) -> bool:
    return ":" in source and not Path(source).exists()


def read_spec(source: str, options: LoadOptions) -> PolicySpec:
    """Imports the module. Nothing is known of how the policy was trained."""
    policy = forms.made(import_named(source))

    def load(span: forms.Range, core: Core | None) -> TrainedPolicy:
        return TrainedPolicy(forms.adapt(policy, span, named=True), *span)

    return PolicySpec(source=source, load=load, output=forms.output_of(policy, named=True))
