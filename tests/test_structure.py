"""Imports run one way, the Trainer is extended through its public side, and the API is documented."""

import ast
import inspect

import pytest
from transformers import Seq2SeqTrainer

import hf_semisup
from hf_semisup import SemiSupervisedTrainer
from tests.tiny import ROOT, public_api

LAYERS = """
errors files terminal languages hardware ranks versions methods options corpus models fast decoding pair objective
evaluation hub callbacks unsupported config optimizers sharding settings model_setup resuming results training_run
time_estimate trainer experiments cli __init__
"""


def test_imports_point_only_to_earlier_layers():
    order, found = LAYERS.split(), set()
    for path in (ROOT / "hf_semisup").rglob("*.py"):
        layer = path.relative_to(ROOT / "hf_semisup").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found |= {(layer, *(prefix + alias.name).split(".")[:2]) for alias in node.names}
    ours = [(layer, names[1]) for layer, *names in found if names[0] == "hf_semisup"]
    assert len(ours) > 50 and not [pair for pair in ours if order.index(pair[0]) < order.index(pair[1])]
    assert not [one for one in found if one[1] == "unittest"]


OVERRIDES = [
    name
    for name, one in vars(SemiSupervisedTrainer).items()
    if inspect.isfunction(one) and hasattr(Seq2SeqTrainer, name)
]


def test_at_most_three_private_methods_are_overridden():
    assert len([name for name in OVERRIDES if name.startswith("_") and name != "__init__"]) <= 3


@pytest.mark.parametrize("name", OVERRIDES)
def test_an_override_takes_what_its_parent_takes(name):
    ours, theirs = (inspect.signature(getattr(one, name)).parameters for one in (SemiSupervisedTrainer, Seq2SeqTrainer))
    named = [one for one in theirs.values() if one.kind is one.POSITIONAL_OR_KEYWORD]
    assert [(one.name, one.default) for one in named] == [(one.name, one.default) for one in ours.values()][
        : len(named)
    ]


def test_the_public_api_has_arguments_and_examples():
    assert {one.__name__ for one in public_api()} > {*hf_semisup.__all__, "translate", "train"}
    assert not [one for one in public_api() if "Args:" not in one.__doc__ or "Example:" not in one.__doc__]
