"""`hf-semisup translate`."""

import argparse
import sys
from pathlib import Path

from hf_semisup.corpus.lines import lines_of, open_text
from hf_semisup.errors import InputError
from hf_semisup.options import MAX_K


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "hf-semisup translate", description="Translate standard input. One line goes out for each line in."
    )
    parser.add_argument("model", metavar="MODEL", help="A folder such as OUT/forward, or a name on a hub.")
    parser.add_argument("--hub_dir", type=Path, help="The local hub that holds MODEL.")
    parser.add_argument("--revision", help="A tag such as v1, a branch or a commit in the local hub.")
    parser.add_argument("--num_beams", type=int, help="Default: the model's setting, or 4.")
    parser.add_argument("--max_new_tokens", type=int, help="Longest translation. Default: the model's setting.")
    parser.add_argument("--batch_size", type=int, help="Most sentences searched at once. Default: by their length.")
    parser.add_argument("--bf16", action="store_true", help="Compute in bfloat16, which changes a few translations.")
    parser.add_argument("--source_lang", help="For a multilingual model that was not trained here.")
    parser.add_argument("--target_lang", help="Likewise.")
    parser.add_argument("--prefix", help="Text before each input. Default: the one that the model was trained with.")
    parser.add_argument("--encoding", default="utf-8", help="Encoding of the input. The output is UTF-8.")
    parser.add_argument("--trust_remote_code", action="store_true", help="Run code that comes with the model.")
    args = parser.parse_args(arguments)
    for name, most in (("num_beams", MAX_K), ("max_new_tokens", 65_536), ("batch_size", 1_000_000)):
        if (value := getattr(args, name)) is not None and not 1 <= value <= most:
            raise InputError(f"--{name} is {value}. It must be from 1 to {most:,}.")
    if args.revision and not args.hub_dir:
        raise InputError("--revision needs --hub_dir.")

    import torch
    from transformers.utils.logging import disable_progress_bar

    from hf_semisup.hub.local import resolve
    from hf_semisup.models.direction import Direction
    from hf_semisup.search.translation import translate, translate_stream

    disable_progress_bar()
    folder = resolve(args.hub_dir, args.model, args.revision) if args.hub_dir else args.model
    direction = Direction.load(folder, args.source_lang, args.target_lang, args.prefix, args.trust_remote_code)
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    direction.model.to(device)
    generation = {name: value for name in ("num_beams", "max_new_tokens") if (value := getattr(args, name))}
    lines = lines_of(open_text(sys.stdin.fileno(), args.encoding), "standard input")
    windows = translate_stream(direction, lines, args.batch_size, **generation)
    if sys.stdin.isatty():
        windows = (translate(direction, [line], **generation) for line in lines)
    with torch.autocast(device.type, torch.bfloat16, enabled=args.bf16):
        for translations in windows:
            sys.stdout.buffer.write("".join(f"{text}\n" for text in translations).encode())
            sys.stdout.buffer.flush()
