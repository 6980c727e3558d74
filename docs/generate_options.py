"""Prints docs/options.md from the fields that declare the options: python docs/generate_options.py > docs/options.md"""

from collections.abc import Iterable
from dataclasses import Field, fields
from typing import Any

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.options import RunOptions, SemiSupervisedOptions
from hf_semisup.unsupported import REFUSED


def table(declared: Iterable[Field[Any]]) -> str:
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for one in declared:
        default = "" if one.default in (None, "") else f"`{one.default}`"
        choices = ", ".join(f"`{choice}`" for choice in one.metadata.get("choices", ()))
        meaning = one.metadata["help"].replace("*", r"\*").replace("<", r"\<") + (choices and f" One of {choices}.")
        rows.append(f"| `{one.name}` | {default} | {meaning} |")
    return "\n".join(rows)


def page() -> str:
    changed = [one for one in fields(SemiSupervisedConfig) if one.name in vars(SemiSupervisedConfig)["__annotations__"]]
    refused = [f"| `{name}` | {reason} |" for name, reason in REFUSED.items()]
    parts = [
        "# Options",
        "Each is a `--flag` of `hf-semisup train`, `compare` and the recipes. All but those of the first table are also"
        "\nfields of `SemiSupervisedConfig`. `docs/generate_options.py` writes this page.",
        "## Files and models",
        table(fields(RunOptions)),
        "## Training",
        table(fields(SemiSupervisedOptions)),
        "## Trainer arguments with other defaults",
        "Any other argument of `Seq2SeqTrainingArguments` does what transformers says, unless it is refused.",
        table(changed),
        "## Trainer arguments that are refused",
        "\n".join(["| Argument | Why |", "|---|---|", *refused]),
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
